"""Users' own classes, which a config names as `package.module:Name`."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

import jax

from tfx_jax.config import OWN_NAME
from tfx_jax.errors import UserError, require

T = TypeVar("T")
_found: dict[str, Any] = {}


def component(name: str, built_in: Mapping[str, type[T]], base: type[T]) -> type[T]:
    if name in built_in:
        return built_in[name]
    if not (match := OWN_NAME.fullmatch(name)):
        raise UserError(f"There is no {name!r}. Choose from: {', '.join(built_in)}; or give yours as module:Name.")
    found: Any = getattr(import_module(match[1]), match[2], None)
    require(found is not None, f"{name}: the module {match[1]} has no {match[2]}.")
    require(
        isinstance(found, type) and issubclass(found, base), f"{name}: must be a subclass of tfx_jax.{base.__name__}."
    )
    if _found.setdefault(name, found) is not found:  # A notebook's cell was run again, and the name is all JAX sees.
        _found[name] = found
        jax.clear_caches()
    return found


def import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        where = "Put it in the current folder, or add its folder to PYTHONPATH."
        raise UserError(f"{name}: cannot be imported ({error}). {where}") from None


def check_allowed(modules: list[str], origin: object) -> None:
    """Opening a stored model must not run code, so it may name only modules that the user has imported."""
    for module in modules:
        require(
            module in sys.modules,
            f"{origin}: needs the module {module}, and importing that runs its code. If you trust it, add "
            f"--import={module}, or in Python import it first.",
        )
