"""Finding the files that a spec names, and opening them as text."""

import contextlib
import glob
import gzip
import hashlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from tfx_jax.errors import UserError, require


class Record(NamedTuple):
    """One document, row, sentence or question."""

    values: tuple[Any, ...]
    place: str  # "file:line", for messages.


def find(spec: str) -> list[Path]:
    """The files of a path, folder or glob, in a fixed order. Hidden files in a folder are passed over."""
    path = Path(spec).expanduser()
    if path.is_file():
        return [path]
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    paths = sorted(Path(name) for name in glob.glob(pattern, recursive=True) if Path(name).is_file())  # noqa: PTH207
    require(paths, f"{spec}: no such file, or nothing in it. Give a file, folder or glob; we are in {Path.cwd()}.")
    return paths


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix.lstrip(".")


def digest(path: Path) -> str:
    with _open(path, "rb", unzip=False) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Any line ending reads as "\\n", and a UTF-8 byte-order mark is dropped."""
    try:
        with _open(path, "rt", encoding="utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding) as file:
            yield file
    except UnicodeError:
        with _open(path, "rt", encoding="latin-1") as file:
            raw = (line.encode("latin-1") for line in file)
            line = next((n for n, b in enumerate(raw, 1) if "\ufffd" in b.decode(encoding, "replace")), 1)
        raise UserError(
            f"{path}:{line}: this is not {encoding} text. Save the file as UTF-8, or name its encoding in "
            "data.encoding (--encoding outside training), such as cp1252, gb18030 or utf-16."
        ) from None


@contextlib.contextmanager
def _open(path: Path, mode: str, unzip: bool = True, **options: Any) -> Iterator[IO[Any]]:
    opener: Any = gzip.open if unzip and path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({error}). Check that it is whole and readable.") from None
