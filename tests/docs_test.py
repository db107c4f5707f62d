import re
import runpy

from tests.support import ROOT
from tfx_jax.config import flatten
from tfx_jax.run_config import RunConfig


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python docs/write_reference.py."


def test_every_key_in_a_documented_command_exists():
    pages = "".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    used = set(re.findall(r"--config\.([a-z][\w.]*)=", pages))
    assert used and used <= set(flatten(RunConfig()))
