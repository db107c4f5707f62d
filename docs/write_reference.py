"""Writes config_reference.md from the dataclasses and their comments: `python docs/write_reference.py`."""

import dataclasses
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from tfx_jax.config import OR_OWN, field_notes
from tfx_jax.run_config import RunConfig

PAGE = Path(__file__).with_name("config_reference.md")


def rows(config: Any, prefix: str = "") -> Iterator[str]:
    notes, hints = field_notes(type(config)), typing.get_type_hints(type(config))
    annotated = typing.get_type_hints(type(config), include_extras=True)
    for field in dataclasses.fields(config):
        value, hint = getattr(config, field.name), hints[field.name]
        if dataclasses.is_dataclass(value):
            yield from [f"\n## {field.name}\n\n| key | default | |\n| --- | --- | --- |"] * (not prefix)
            yield from rows(value, f"{prefix}{field.name}.")
        else:
            literals = [kind for kind in (hint, *typing.get_args(hint)) if typing.get_origin(kind) is Literal]
            choices = "".join(", ".join(f"`{name}`" for name in typing.get_args(kind)) + ". " for kind in literals)
            choices += f"{OR_OWN}. " * (OR_OWN in str(annotated[field.name]))
            yield f"| `{prefix}{field.name}` | `{value!r}` | {(choices + notes[field.name]).strip()} |"


def page() -> str:
    top = "# Config reference\n\nConfig files start from these defaults. `write_reference.py` writes this page.\n"
    return "\n".join([top, "| key | default | |\n| --- | --- | --- |", *rows(RunConfig())]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
