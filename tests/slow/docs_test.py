"""Runs the documented commands at `tiny` size. A `bash` block is run; an `sh` block needs a cluster or an install."""

import glob
import re
import shlex

import tfx_jax
from tests.support import ROOT, prose, python
from tfx_jax.cli import main, train

SMALL = [f"--config.{key}={value}" for key, value in (tfx_jax.size(1, 32, 2) | {"train.batch_size": 8}).items()]


def write_data(folder):
    sentences = [f"{prose(i, 1)} {i}" for i in range(80)]
    files = dict.fromkeys(["my_texts/a.txt", "other_code/a.txt", "input.txt"], prose(0, 2000))
    files |= dict.fromkeys(["train.en", "train.de"], "\n".join(sentences))
    files |= {f"{name}.{side}": "\n".join(sentences[:4]) for name in ("val", "test2016") for side in ("en", "de")}
    labelled = "text\tlabel\n" + "".join(f"{text}\t{i % 2}\n" for i, text in enumerate(sentences))
    files |= dict.fromkeys(["reviews.tsv", "train.tsv", "dev.tsv"], labelled)
    files |= {"cmn.txt": "".join(f"{text}\t{text.upper()}\n" for text in sentences), "dates.txt": "3 May 1999\n"}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def commands_of(page):
    text = (ROOT / page).read_text(encoding="utf-8").replace("\\\n", "")
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if kind == "python" and (named := re.match(r"# (\w+\.py)\n", block)):
            yield named[1], block
        for command in re.findall(r"python launch\.py (.*)", block) if kind == "bash" else []:
            if not re.search(r"hf:|tfds:|DATA|\.gz", command):  # tests/reference has the hub's models.
                yield None, re.sub(r'"\$\(echo (.*?)\)"', lambda found: glob.glob(found[1])[0], command)  # noqa: PTH207


def shortened(words):
    if words[0] == "sweep":
        later = ["--config.then.train.steps=2"] * ("my_experiment" in words[1])
        return [*words, "--config.train.steps=4", "--config.seeds=2", *later]
    if words[0].startswith("--config"):
        size = [] if re.search("init=|:tiny", " ".join(words)) else SMALL
        workdir = [] if "--workdir" in " ".join(words) else [f"--workdir={default_workdir(words)}"]
        return [*words, *size, *workdir, "--config.train.steps=2", "--config.decoding.max_new_tokens=4"]
    return words


def default_workdir(words):
    """The name that the command would have had without our overrides."""
    overrides = dict(word.removeprefix("--config.").split("=", 1) for word in words[1:])
    return train.default_workdir(words[0].removeprefix("--config="), overrides)


def follow(pages, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    write_data(folder)
    for page in pages:
        for file, text in commands_of(page):
            if file:
                (folder / file).write_text(text)
            else:
                main(shortened(shlex.split(text)))


def test_the_manuals_commands_run(tmp_path, monkeypatch):
    for name in ("gpt2", "bert", "transformer"):
        config = tfx_jax.override(tfx_jax.load_config(f"{name}:tiny"), {"train.steps": 2, "model.num_layers": 1})
        tfx_jax.train(config, tmp_path / f"runs/{name}-tiny")
    own = ("extending", "sweeps")
    follow(
        ["README.md", *sorted(page for page in ROOT.glob("docs/*.md") if page.stem not in own)], tmp_path, monkeypatch
    )
    assert (tmp_path / "exported/model.safetensors").exists()


def test_the_page_on_sweeps(tmp_path, monkeypatch):
    follow(["docs/sweeps.md"], tmp_path, monkeypatch)
    assert "rotary" in (tmp_path / "runs/rotary/report.html").read_text()


def test_the_page_on_extending_and_that_a_stored_model_imports_nothing_unasked(tmp_path, monkeypatch, capsys):
    follow(["docs/extending.md"], tmp_path, monkeypatch)
    assert re.search(r"^(intact|shuffled)", capsys.readouterr().out.splitlines()[-1])
    (run,) = tmp_path.glob("runs/mine/floater/stage2-seed0-*")
    for flags, status in (([], 2), (["--import=mine"], 0)):
        result = python("launch.py", "predict", f"--model={run}", "--text=a", *flags, PYTHONPATH=str(tmp_path))
        assert result.returncode == status and ("--import=mine" in result.stderr) == bool(status)
