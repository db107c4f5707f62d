"""Documents of any size, in pieces that can be tokenized side by side."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from tfx_jax.data.files import open_text

_BLOCK, _PIECE = 2**22, 2**14  # In characters.
# Where a text can be cut without changing its tokens, safest first.
_SEAMS = (re.compile(r"(?<=[^\W_])(?= )"), re.compile(r"(?<=\S)(?=\n)"))


@dataclasses.dataclass(frozen=True)
class LongText:
    """A file that is left on disk. It has the few operations of `str` that a corpus needs."""

    path: Path
    encoding: str
    head: str  # Its first block, which stands for it where texts are compared.
    start: int = 0
    stop: int | None = None
    prefix: str = ""

    def blocks(self) -> Iterator[str]:
        yield self.prefix
        with open_text(self.path, self.encoding) as file:
            position = 0
            while (self.stop is None or position < self.stop) and (block := file.read(_BLOCK)):
                yield block[max(self.start - position, 0) : None if self.stop is None else self.stop - position]
                position += len(block)

    @functools.cached_property
    def _length(self) -> int:
        return sum(map(len, self.blocks()))

    def __len__(self) -> int:
        return self._length

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, part: slice) -> "LongText":
        return dataclasses.replace(self, start=part.start or 0, stop=part.stop)

    def __radd__(self, prefix: str) -> "LongText":
        return dataclasses.replace(self, prefix=prefix)

    def __str__(self) -> str:
        return self.head


def read_document(path: Path, encoding: str) -> str | LongText:
    with open_text(path, encoding) as file:
        head = file.read(_BLOCK)
        return LongText(path, encoding, head) if file.read(1) else head


def pieces(text: str | LongText) -> Iterator[tuple[str, bool]]:
    """Each piece, and whether it is the last."""
    rest = ""
    for block in [text] if isinstance(text, str) else text.blocks():
        rest, start = rest + block, 0
        while len(rest) - start > 2 * _PIECE:
            seams = (seam.search(rest, start + _PIECE, start + 2 * _PIECE) for seam in _SEAMS)
            end = next((match.start() for match in seams if match), start + 2 * _PIECE)
            yield rest[start:end], False
            start = end
        rest = rest[start:]
    yield rest, True
