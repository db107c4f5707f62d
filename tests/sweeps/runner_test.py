import dataclasses
import json
import linecache
import shutil

import jax
import pytest

import tfx_jax
from tests.support import assert_trees_close, corpus_of, prose, read_metrics, read_summary, sweep_of
from tfx_jax.sweeps import jobs
from tfx_jax.sweeps.arms import fair_metric, make_arms
from tfx_jax.sweeps.runner import dry_run
from tfx_jax.training import program

ARMS = {"plain": {}, "crippled": {"optimizer.learning_rate": 1e-9}, "wild": {"optimizer.learning_rate": 1e30}}
QUICK = {"train.steps": 12, "optimizer.learning_rate": 0.02, "model.dropout": 0.1}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return corpus_of(tmp_path_factory.mktemp("data"), [prose(seed, 12) for seed in range(20)]).spec


@pytest.fixture(scope="module")
def swept(texts, tmp_path_factory):
    experiment, workdir, traced = sweep_of("gpt2", texts, ARMS, QUICK, seeds=3), tmp_path_factory.mktemp("sweep"), []
    make_step = program.make_step

    def counting(*arguments):
        step = make_step(*arguments)
        return lambda *given: traced.append(1) or step(*given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "make_step", counting)
        return experiment, workdir, tfx_jax.sweep(experiment, workdir), len(traced)


def trained(monkeypatch):
    titles, attempt = [], jobs._attempt
    monkeypatch.setattr(jobs, "_attempt", lambda *a: titles.extend(job.title for job in a[0]) or attempt(*a))
    return titles


def test_a_crippled_arm_is_worse_a_diverged_one_stops_nothing_and_all_compile_once(swept):
    _, workdir, results, compilations = swept
    assert [(row["verdict"], row["seeds"], row["diverged"]) for row in results.rows] == [
        ("baseline", 3, 0), ("worse", 3, 0), ("unclear", 0, 3)
    ]  # fmt: skip
    summaries = [read_summary(workdir / run) for run in results.runs["plain"]]
    assert results.rows[0]["mean"] == pytest.approx(sum(summary["test"]["loss"] for summary in summaries) / 3)
    assert summaries[0]["test"]["loss"] != summaries[0]["valid"]["loss"]
    assert compilations == 1 and "3 diverged" in (workdir / "results.md").read_text()


def test_only_what_is_new_or_changed_runs_and_another_commit_is_flagged(swept, tmp_path, monkeypatch):
    experiment, workdir, results, _ = swept
    moved, titles = shutil.copytree(workdir, tmp_path / "moved"), trained(monkeypatch)
    record = moved / results.runs["plain"][0] / "config.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"commit": "0123456789"}))
    more = dataclasses.replace(experiment, seeds=4, arms={"plain": {}, "crippled": {"optimizer.learning_rate": 1e-8}})
    assert [run["status"] for run in dry_run(more, moved)] == ["finished"] * 3 + ["pending"] * 5 and not titles
    notes = tfx_jax.sweep(more, moved).notes
    assert titles == ["plain, seed 3, rate 0.02", *(f"crippled, seed {seed}, rate 1e-08" for seed in range(4))]
    assert "plain reuses runs from another commit (01234567)." in notes


def test_a_run_is_new_if_a_period_chooses_its_model_or_a_file_behind_its_class_changes(texts, tmp_path, monkeypatch):
    def name(changes):
        (arm,) = make_arms(sweep_of("gpt2", texts, {"arm": changes}), "")
        return jobs.Job(tmp_path, arm, 0, 0, 1.0, None).name

    assert name({}) == name({"train.eval_every": 2, "train.checkpoint_every": 2})
    for rule, period in (({"train.best_metric": "loss"}, "eval"), ({"train.average_last": 2}, "checkpoint")):
        assert name(rule) != name(rule | {f"train.{period}_every": 2})

    files = {
        "top": "from middle import Base\nclass Mine(Base): pass",
        "middle": "import tfx_jax\nfrom bottom import K\nclass Base(tfx_jax.Attention):\n def k(self): return K",
        "bottom": "K = 1",
    }
    for module, text in files.items():
        (tmp_path / f"{module}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    names = [name({"model.attention.kind": "top:Mine"}) for _ in range(2)]
    for module in ("middle", "bottom"):
        (tmp_path / f"{module}.py").write_text(files[module] + " + 1")
        linecache.clearcache()
        names.append(name({"model.attention.kind": "top:Mine"}))
    assert names[0] == names[1] and len(set(names)) == 3


def test_runs_that_train_in_one_program_give_what_they_would_alone(swept, tmp_path):
    experiment, workdir, alone, _ = swept
    together = tfx_jax.sweep(dataclasses.replace(experiment, together=9), tmp_path)
    assert [row["diverged"] for row in together.rows] == [0, 0, 3]
    for run in alone.runs["plain"] + alone.runs["crippled"][:1]:
        assert read_metrics(tmp_path / run) == [pytest.approx(row, rel=1e-4) for row in read_metrics(workdir / run)]
    tables = (tfx_jax.load(root / alone.runs["plain"][2]).params["backbone"]["tokens"] for root in (tmp_path, workdir))
    assert_trees_close(*tables, atol=1e-4)


def test_shards_share_out_the_runs_and_each_arm_gets_its_best_rate(swept, tmp_path, monkeypatch):
    arms = {"plain": {}, "timid": {"optimizer.learning_rate": 2e-5}}
    experiment, titles = dataclasses.replace(swept[0], arms=arms, seeds=2, rate_factors=(1, 1000)), trained(monkeypatch)
    assert [row["pending"] for row in tfx_jax.sweep(experiment, tmp_path, shard="1/2").rows] == [2, 0]
    rows = tfx_jax.sweep(experiment, tmp_path, shard="2/2").rows
    assert len(titles) == len(set(titles)) == 6
    assert [row["learning_rate"] for row in rows] == pytest.approx([0.02, 0.02]) and rows[1]["verdict"] == "unclear"


def test_a_crash_is_shown_and_tried_again(swept, tmp_path, monkeypatch):
    experiment = dataclasses.replace(swept[0], arms={"plain": {}}, seeds=1)
    with monkeypatch.context() as patch:
        patch.setattr(program.Program, "create", lambda *_: 1 / 0)
        results = tfx_jax.sweep(experiment, tmp_path)
    assert results.rows[0]["crashed"] == 1 and any("ZeroDivisionError" in note for note in results.notes)
    assert tfx_jax.sweep(experiment, tmp_path).rows[0]["seeds"] == 1


def test_a_budget_of_seconds_is_timed_once_and_sets_the_steps(swept, tmp_path):
    experiment = dataclasses.replace(swept[0], arms={"plain": {}}, seeds=1, budget="seconds", amount=0.2)
    (row,) = tfx_jax.sweep(experiment, tmp_path).rows
    (timing,) = tmp_path.glob("plain/speed-*.json")
    assert row["steps"] == round(0.2 * json.loads(timing.read_text())["steps_per_s"])
    assert tfx_jax.sweep(experiment, tmp_path).rows == [row]


def test_arms_are_matched_on_tokens_flops_and_parameters(texts):
    arms = {"plain": {}, "long": {"data.length": 64}, "deep": {"model.num_layers": 3}, "own": {"train.steps": 7}}
    experiment = sweep_of(
        "gpt2", texts, arms, {"train.steps": 1000, "model.width": 96, "data.train": "builtin:python-docs"}
    )
    assert [arm.steps for arm in make_arms(experiment, "")] == pytest.approx([1000, 500, 1000, 7], rel=0.02)
    plain, _, deep, _ = make_arms(dataclasses.replace(experiment, budget="flops"), "")
    assert deep.steps * deep.per_step["flops"] == pytest.approx(1000 * plain.per_step["flops"], rel=0.01)
    sized = dataclasses.replace(
        experiment, arms={k: arms[k] for k in ("plain", "deep")}, match_parameters="model.width"
    )
    plain, deep = make_arms(sized, "")
    assert deep.stages[0].model.width < 96 and deep.parameters == pytest.approx(plain.parameters, rel=0.1)


def test_tokenizers_are_compared_in_bits_per_byte(texts):
    arms = make_arms(sweep_of("gpt2", texts, {"bytes": {}, "merged": {"data.tokenizer": "bpe:280"}}), "")
    assert fair_metric("loss", arms) == "bits_per_byte"


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"model.widht": 8}, r"Arm 'odd': .*Did you mean model\.width"),
        ({"objective.name": "prefix_lm"}, r"differ in objective\.name, so their losses measure different things"),
        ({"data.holdout": 0.5}, "tested on different data"),
        ([{}, {"model.width": 8}], "cannot be set: .* from the stage before"),
        ([{}, {"data.train": "absent.txt"}], r"Arm 'odd': absent\.txt"),
    ],
)
def test_a_bad_or_unfair_arm_is_refused_before_anything_runs(arm, message, texts, tmp_path):
    with pytest.raises(tfx_jax.UserError, match=message):
        tfx_jax.sweep(sweep_of("gpt2", texts, {"plain": {}, "odd": arm}), tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_a_stage_starts_from_its_own_seeds_model(swept, tmp_path):
    experiment, workdir, first, _ = swept
    staged = dataclasses.replace(experiment, arms={"plain": [{}, {"optimizer.learning_rate": 1e-12}]}, seeds=2)
    for before, after in zip(first.runs["plain"], tfx_jax.sweep(staged, tmp_path).runs["plain"], strict=False):
        models = tfx_jax.load(workdir / before), tfx_jax.load(tmp_path / after)
        assert_trees_close(*(jax.device_get(model.params) for model in models))
