"""Tokenized text on disk, memory-mapped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tokenizers
from jaxtyping import Int, UInt8

from tfx_jax.console import say_once
from tfx_jax.data.cache import cached
from tfx_jax.data.corpus import Corpus, fingerprint_of
from tfx_jax.data.tokenizer import Ids, Tokenizer, pieces

STARTS_WORD, STARTS_SENTENCE = 1, 2
_SENTENCE_END = re.compile(r"""[.!?]+["')\]”’]*(?=\s)|[。！？．]+[”’」』）]*|\S(?=[^\S\n]*\n\s*\n)""")
_CHARACTERS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Documents:
    """One column of a corpus. In `tokens`, end-of-text follows each document."""

    tokens: Ids
    offsets: Int[np.ndarray, "documents+1"]
    num_bytes: int  # Of the text, as UTF-8.
    marks: UInt8[np.ndarray, "n"]  # STARTS_WORD and STARTS_SENTENCE for each token, if they were asked for.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Ids:
        return self.tokens[self.offsets[index] : self.offsets[index + 1] - 1]

    @property
    def lengths(self) -> Int[np.ndarray, "documents"]:
        return np.diff(self.offsets) - 1


def tokenize(corpus: Corpus, tokenizer: Tokenizer, column: int = 0, marks: bool = False) -> Documents:
    dtype = np.uint16 if tokenizer.vocab_size <= 2**16 else np.uint32

    def build(folder: Path) -> None:
        say_once(f"Tokenizing {corpus}.")
        offsets, written, num_bytes = [0], 0, 0
        with (folder / "tokens").open("wb") as tokens_file, (folder / "marks").open("wb") as marks_file:
            for group in _groups(corpus, column, marks):
                encodings = tokenizer.encode_all([piece.text for piece in group], offsets=marks)
                ids: list[int] = []
                for piece, encoding in zip(group, encodings, strict=True):
                    ids += encoding.ids + [tokenizer.eos] * piece.last
                    num_bytes += len(piece.text.encode())
                    if piece.last:
                        offsets.append(written + len(ids))
                    if marks:
                        marks_file.write(_marks(piece, encoding).tobytes() + bytes(piece.last))
                tokens_file.write(np.array(ids, dtype).tobytes())
                written += len(ids)
        np.savez(folder / "index.npz", offsets=offsets, num_bytes=num_bytes)

    folder = cached("tokens", fingerprint_of(corpus.fingerprint, tokenizer.json, column, marks), build)
    with np.load(folder / "index.npz") as index:
        return Documents(
            tokens=np.asarray(np.memmap(folder / "tokens", dtype, "r")),
            offsets=index["offsets"],
            num_bytes=int(index["num_bytes"]),
            marks=np.asarray(np.memmap(folder / "marks", np.uint8, "r")) if marks else np.zeros(0, np.uint8),
        )


@dataclass(frozen=True, slots=True)
class _Piece:
    text: str
    last: bool  # Of its document.
    sentence_ends: Int[np.ndarray, "n"] | None  # In characters of `text`.


def _groups(corpus: Corpus, column: int, marks: bool) -> Iterator[list[_Piece]]:
    """Enough text at a time to keep every core busy."""
    group, size = [], 0
    for record in corpus:
        text = record.values[column]
        ends = np.array([0, *(match.end() for match in _SENTENCE_END.finditer(text))]) if marks else None
        for start, piece in pieces(text):
            end = start + len(piece)
            own = None if ends is None else ends[ends.searchsorted(start) : ends.searchsorted(end)] - start
            group.append(_Piece(piece, end == len(text), own))
            size += len(piece) + 1
            if size >= _CHARACTERS_AT_ONCE:
                yield group
                group, size = [], 0
    yield group


def _marks(piece: _Piece, encoding: tokenizers.Encoding) -> UInt8[np.ndarray, "n"]:
    assert piece.sentence_ends is not None
    sentences = piece.sentence_ends.searchsorted([end for _, end in encoding.offsets])
    starts_word = np.diff(np.array(encoding.word_ids, int), prepend=-1) != 0
    return (STARTS_WORD * starts_word + STARTS_SENTENCE * (np.diff(sentences, prepend=0) > 0)).astype(np.uint8)
