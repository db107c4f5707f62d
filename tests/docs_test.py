import re
import runpy

import pytest

import tfx_jax
from tests.support import ROOT
from tfx_jax.config import flatten
from tfx_jax.run_config import RunConfig
from tfx_jax.sweeps.arms import stages_of


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python docs/write_reference.py."


def test_every_key_in_a_documented_command_exists():
    pages = "".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    used = set(re.findall(r"--config\.([a-z][a-z0-9_.]*)=", pages))
    assert used and used <= {*flatten(RunConfig()), "seeds"}


@pytest.mark.parametrize("scale", ["tiny", "cpu", "paper"])
def test_every_arm_of_every_ready_experiment_is_a_valid_config(scale):
    others = {"fast_recipe": {"paper": "cpu"}, "carried_recipe": {"cpu": "masked", "paper": "translation"}}
    for name in (path.stem for path in ROOT.glob("experiments/*.py") if "def get_config" in path.read_text()):
        experiment = tfx_jax.load_experiment(f"{name}:{others.get(name, {}).get(scale, scale)}")
        stages = [repr(stages_of(experiment, arm, "data")) for arm in experiment.arms]
        assert len(set(stages)) == len(stages) > 1 and experiment.seeds >= 3, name
