"""The source of a user's classes, so that a sweep notices when it changes."""

import ast
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfx_jax.run_config import RunConfig


def own_code(stages: list[RunConfig]) -> list[str]:
    """The files or notebook cells that hold the classes and their bases, and the user's files that those import."""
    sources, imported = [], dict[str, str]()
    for cfg in stages:
        for kind in (cfg.model.positions.scheme, cfg.model.attention.module, cfg.objective.kind):
            for base in kind.__mro__ if not kind.__module__.startswith("tfx_jax.") else ():
                if base is kind or _is_the_users(base.__module__):
                    methods = [inspect.unwrap(value) for value in vars(base).values() if inspect.isfunction(value)]
                    texts = [_text(method.__code__.co_filename) for method in methods]
                    sources += [*texts, repr({k: v for k, v in vars(base).items() if isinstance(v, int | float)})]
                    for text in texts:
                        _add_imports(text, sys.modules[base.__module__], imported)
    return [*sources, *imported.values()]


def _add_imports(text: str, module: Any, found: dict[str, str]) -> None:
    for name in _imports(text, module.__package__ or ""):
        if name not in found and name in sys.modules and _is_the_users(name):
            found[name] = _text(getattr(sys.modules[name], "__file__", None) or "")
            _add_imports(found[name], sys.modules[name], found)


def _imports(text: str, package: str) -> Iterator[str]:
    """Every name that could be a module."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _is_the_users(module: str) -> bool:
    file, top = getattr(sys.modules[module], "__file__", None) or "", module.partition(".")[0]
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not installed and top not in ("tfx_jax", *sys.stdlib_module_names)


def _text(file: str) -> str:
    return "".join(linecache.getlines(file))
