"""A workdir written by each released format must open and resume for good."""

import shutil

import numpy as np
import pytest

import tfx_jax
from tests.support import ROOT, read_metrics, read_summary


@pytest.mark.parametrize("fixture", sorted(ROOT.glob("tests/workdirs/format_*")), ids=lambda path: path.name)
def test_a_released_workdir_opens_scores_as_it_did_and_resumes(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)  # Its config names its data from there.
    workdir = shutil.copytree(fixture, tmp_path / "run")
    config, before = tfx_jax.load_config(workdir / "config.json"), read_summary(workdir)
    loss = tfx_jax.evaluate(tfx_jax.load(workdir), config["data"]["valid"], beams=1, max_new_tokens=1)["loss"]
    np.testing.assert_allclose(loss, before["valid"]["loss"], rtol=1e-5)

    config["train"]["steps"] += 10
    tfx_jax.train(config, workdir)
    assert read_metrics(workdir)[: len(read_metrics(fixture))] == read_metrics(fixture)
    assert read_summary(workdir)["valid"]["loss"] < loss
