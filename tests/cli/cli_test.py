import json

import pytest

import tfx_jax
from tests.support import ROOT, python, read_metrics
from tfx_jax.cli import main
from tfx_jax.cli.train import default_workdir
from tfx_jax.config import from_mapping
from tfx_jax.run_config import RunConfig


def run(capsys, *arguments):
    capsys.readouterr()
    main([str(argument) for argument in arguments])
    return capsys.readouterr().out


def run_json(capsys, *arguments):
    return [json.loads(line) for line in run(capsys, *arguments, "--json").splitlines()]


@pytest.mark.parametrize("name", ["gpt2", "gpt_fast", "t5", "bart", "bert", "albert", "roberta", "electra"])
def test_each_tiny_config_runs_as_it_is_and_its_loss_falls(name, tmp_path, capsys):
    (summary,) = run_json(capsys, f"--config={ROOT}/configs/{name}.py:tiny", f"--workdir={tmp_path}")
    assert {"steps", "tokens", "parameters", "devices", "compile_seconds", "train_seconds"} < set(summary)
    assert summary["tokens_per_s"] == summary["tokens"] / summary["train_seconds"]
    losses = [row["train/loss"] for row in read_metrics(tmp_path) if "train/loss" in row]
    assert sum(losses[-3:]) / 3 < losses[0] - 0.5


def test_a_translator_from_training_to_a_file_of_translations(tmp_path, capsys):
    printed = run(capsys, "--config=transformer:tiny", f"--workdir={tmp_path}")
    assert "Sample for" in printed and "bleu" in printed
    (tmp_path / "in.txt").write_text("\ufeff3 May 1999\r\n\r\nJuly 14, 2021", encoding="utf-8")
    model = f"--model={tmp_path}"
    assert run(capsys, "generate", model, f"--input={tmp_path}/in.txt", "--beams=3") == "1999-05-03\n\n2021-07-14\n"
    assert run(capsys, "generate", model, "--prompt=1/2/2003") == "2003-02-01\n"
    assert run_json(capsys, "generate", model, "--prompt=1/2/2003") == [{"prompt": "1/2/2003", "text": "2003-02-01"}]
    (tmp_path / "test.tsv").write_text("3 May 1999\t1999-05-03\n1/2/2003\twrong\nignored\trow\n")
    (scores,) = run_json(capsys, "evaluate", model, f"--data={tmp_path}/test.tsv", "--limit=2")
    assert (scores["examples"], scores["exact_match"]) == (2, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=gpt2:tiny --config.model.widht=8", "Did you mean model.width?"),
        ("--config=gpt2:tiny --config.learning_rate=1", "Did you mean optimizer.learning_rate?"),
        ("--config=gpt2:tiny --config.model.width=65", "not divisible by model.num_heads (2)"),
        ("--config=gpt2:tiny --config.model.dropout=1.5", "model.dropout is 1.5, but must be at least 0 and below 1"),
        ("--config=gpt2:tiny --config.train.steps=2.5", "must be a whole number"),
        ("--config=gpt2:tiny --config.optimizer.name=sgd", "Choose from: adamw"),
        ("--config=gpt2:tiny --config.data.train=nowhere.txt", "nowhere.txt: no such file"),
        ("--config=gpt2:tiny --config.data.tokenizer=bpe", "Use bytes, chars, bpe:N"),
        ("--config=gpt2:tiny --config.model.norm.kind=batch", "leak the future"),
        ("--config=gpt2:tiny --config.objective.name=masked", "both sides"),
        ("--config=gpt2:tiny --config.train.best_metric=bleu", "has: loss, perplexity"),
        ("--config=bert:tiny --config.objective.name=span", "cannot write a text"),
        ("--config=roberta:tiny --config.model.norm.kind=batch", "cannot go with train.accumulation"),
        ("--config=finetune:tag --config.init=x --config.model.width=8", "takes that from x"),
        ("--config=gpt2:huge", "Choose from: tiny, small"),
        ("--config=gpt_small:big", "has no variants"),
        ("--config=gpt2", "--config.data.train="),
        ("--config=nothing.py", "no such config"),
        ("generate --model=nowhere --prompt=a", "nowhere: is not a model"),
        ("generate --prompt=a", "required: --model"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line_and_writes_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    printed = capsys.readouterr()
    assert message in printed.err.splitlines()[-1] and not printed.out and not any(tmp_path.iterdir())


def test_a_batch_that_the_devices_do_not_divide():
    result = python("launch.py", "--config=gpt2:tiny", devices=3)
    assert result.returncode == 2 and "Use a multiple of 3, such as 18" in result.stderr


def test_help_lists_the_verbs_without_loading_jax():
    result = python("-X", "importtime", "launch.py", "--help")
    assert all(verb in result.stdout for verb in ("train", "generate", "predict", "evaluate", "export"))
    assert "jaxlib" not in result.stderr


def test_default_workdirs_tell_experiments_apart_and_ignore_what_may_change():
    assert (
        str(default_workdir("configs/gpt2.py:tiny", {"seed": "1", "parallel.mode": "pmap"})) == "runs/gpt2-tiny-seed=1"
    )
    assert default_workdir("a", {"data.train": "x/a.txt"}) != default_workdir("a", {"data.train": "y/a.txt"})


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.py")), ids=lambda path: path.stem)
def test_every_variant_is_valid_and_differs_from_the_others(path):
    with pytest.raises(tfx_jax.UserError) as refusal:
        tfx_jax.load_config(f"{path}:unknown")
    variants = str(refusal.value).partition("Choose from: ")[2].rstrip(".").split(", ")
    configs = [from_mapping(RunConfig, tfx_jax.load_config(f"{path}:{name}".rstrip(":"))) for name in variants]
    assert len(set(configs)) == len(variants)
