"""One long array of tokens in several memory-mapped files: ours, nanoGPT's or llm.c's."""

import bisect
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from tfx_jax.errors import require

_LLM_C_TYPES = {20240520: np.uint16, 20240801: np.uint32}  # By the magic number that opens its header.
_LLM_C_HEADER = 1024


class Shards:
    """Gives slices, as one array would."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.arrays, self._starts = arrays, [0, *itertools.accumulate(map(len, arrays))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, part: slice) -> np.ndarray:
        if part.stop <= self._starts[1]:
            return self.arrays[0][part]
        first = min(bisect.bisect(self._starts, part.start), len(self.arrays)) - 1
        if part.stop <= self._starts[first + 1]:
            return self.arrays[first][part.start - self._starts[first] : part.stop - self._starts[first]]
        return np.concatenate(self.within(part.start, part.stop).arrays)

    def within(self, start: int, stop: int) -> "Shards":
        """A slice that stays on disk."""
        places = zip(self.arrays, self._starts, strict=False)
        return Shards([array[max(start - at, 0) : max(stop - at, 0)] for array, at in places])


def mapped(path: Path, dtype: Any, offset: int = 0) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r", offset)) if path.stat().st_size > offset else np.zeros(0, dtype)


def read_bin(path: Path) -> np.ndarray:
    """nanoGPT writes bare uint16 ids. llm.c puts a header before them."""
    size, header = path.stat().st_size, np.fromfile(path, np.int32, 3)
    if len(header) == 3 and (dtype := _LLM_C_TYPES.get(int(header[0]))):
        whole = size == _LLM_C_HEADER + int(header[2]) * np.dtype(dtype).itemsize
        require(whole, f"{path}: its header promises {header[2]} tokens, but it has {size} bytes. Copy it again.")
        return mapped(path, dtype, _LLM_C_HEADER)
    require(
        size and size % 2 == 0 and path.suffix != ".gz", f"{path}: is not a whole, uncompressed file of uint16 ids."
    )
    return mapped(path, np.uint16)
