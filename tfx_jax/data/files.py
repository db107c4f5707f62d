"""Finding the files that a spec names, and opening them as text."""

import contextlib
import glob
import gzip
import hashlib
import json
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from tfx_jax.data.cache import fingerprint_of, remembered
from tfx_jax.errors import UserError, require

LONGEST_RECORD = 100_000_000  # Characters in a line or a .json file. Plain text has no limit.
_TOO_LONG = f"is over the limit of {LONGEST_RECORD:,} characters for one record."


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
    """Of a file's bytes. A large file that has not been touched since it was last hashed is not read again."""

    def compute() -> str:
        with _open(path, "rb", unzip=False) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    stat = path.stat()
    # No program can set the change time, but a second write within its resolution would not move it.
    if stat.st_size < 2**23 or time.time() - stat.st_ctime < 3:
        return compute()
    key = fingerprint_of(path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return str(remembered(key, compute))


def lines_of(file: IO[str], path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_RECORD + 1), ""), 1):
        if len(line) > LONGEST_RECORD:
            raise UserError(f"{path}:{number}: {_TOO_LONG} Put each record on a line of its own, or use a .txt file.")
        yield line


def read_whole(path: Path, encoding: str) -> str:
    with open_text(path, encoding) as file:
        text = file.read(LONGEST_RECORD + 1)
    require(len(text) <= LONGEST_RECORD, f"{path}: {_TOO_LONG} Split it, or save it as .jsonl with an object a line.")
    return text


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        advice = "Each line must hold one whole object." if line else "Mend it there."
        raise UserError(
            f"{path}:{line or error.lineno}: not JSON ({error.msg}, column {error.colno}). {advice}"
        ) from None


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Any line ending reads as "\\n", and a UTF-8 byte-order mark is dropped."""
    try:
        with _open(path, "rt", encoding="utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding) as file:
            yield file
    except UnicodeError:
        with _open(path, "rt", encoding=encoding, errors="surrogateescape") as file:
            line = 1
            with contextlib.suppress(UnicodeError):
                while (block := file.read(2**20)) and not (bad := re.search("[\udc80-\udcff]", block)):
                    line += block.count("\n")
                line += block.count("\n", 0, bad.start()) if block and bad else 0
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
