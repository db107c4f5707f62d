"""Tokenized text on disk, memory-mapped. Building it takes the same memory whatever the corpus's size."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

from tfx_jax.console import counter
from tfx_jax.data.cache import cached, fingerprint_of, remembered
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.prefetch import prefetched
from tfx_jax.data.shards import Shards, mapped, read_bin
from tfx_jax.data.text import pieces
from tfx_jax.data.tokenizer import Ids, Tokenizer
from tfx_jax.errors import require

_SENTENCE_END = re.compile(r"""[.!?]+["')\]”’]*(?=\s)|[。！？．]+[”’」』）]*|\S(?=[^\S\n]*\n\s*\n)""")
_CHARACTERS_AT_ONCE, _PIECES_AT_ONCE = 2**20, 2**13
_TOKENS_IN_SHARD = 2**27


@dataclass(frozen=True)
class Documents:
    """One column of a corpus. In `tokens`, end-of-text follows each document."""

    key: str  # For caching what is derived from them.
    tokens: Shards
    offsets: Int[np.ndarray, " documents+1"]
    num_bytes: int  # Of the text, as UTF-8; 0 if it came as tokens.
    # These two are empty unless boundaries were asked for.
    starts_word: Shards
    sentence_starts: Int[np.ndarray, " sentences"]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Ids:
        return self.tokens[self.offsets.item(index) : self.offsets.item(index + 1) - 1]

    @property
    def lengths(self) -> Int[np.ndarray, " documents"]:
        return np.diff(self.offsets) - 1


def tokenize(corpus: Corpus, tokenizer: Tokenizer, column: int = 0, boundaries: bool = False) -> Documents:
    key = fingerprint_of(corpus.fingerprint, tokenizer.json, column, boundaries)
    if corpus.token_files:
        require(not boundaries, f"{corpus}: holds token ids, and this objective needs the text, to find its sentences.")
        return _from_token_files(corpus, tokenizer, key)
    dtype = np.uint16 if tokenizer.vocab_size <= 2**16 else np.uint32

    def encode(group: list[_Piece]) -> tuple[list[_Piece], list[tokenizers.Encoding]]:
        def those(continued: bool) -> Iterator[tokenizers.Encoding]:
            texts = [piece.text for piece in group if (piece.before is not None) == continued]
            return iter(tokenizer.encode_all(texts, offsets=boundaries, continued=continued))

        first, later = those(continued=False), those(continued=True)
        return group, [next(first if piece.before is None else later) for piece in group]

    def build(folder: Path) -> None:
        def append(name: str, values: Any, dtype: Any) -> None:
            with (folder / name).open("ab") as file:
                file.write(np.asarray(values, dtype).tobytes())

        written = num_bytes = 0
        append("offsets", [0], np.int64)
        append("sentences", [], np.int64)
        with counter(f"Tokenizing {corpus}", "tokens") as count:
            # The library's threads work on one group while this one reads the next and writes the last.
            for group, encodings in prefetched(encode, _groups(corpus, column), ahead=1):
                ids = [e.ids + [tokenizer.eos] * piece.last for piece, e in zip(group, encodings, strict=True)]
                ends, shard = written + np.cumsum(list(map(len, ids))), f"{written // _TOKENS_IN_SHARD:06}"
                append(f"tokens-{shard}", np.fromiter(itertools.chain.from_iterable(ids), dtype), dtype)
                append("offsets", ends[[piece.last for piece in group]], np.int64)
                if boundaries:
                    words, sentences = np.concatenate(list(map(_boundaries, group, encodings)), axis=1)
                    append(f"words-{shard}", words, bool)
                    append("sentences", written + np.flatnonzero(sentences), np.int64)
                written, num_bytes = int(ends[-1]), num_bytes + sum(len(piece.text.encode()) for piece in group)
                count(written)
        (folder / "bytes.json").write_text(str(num_bytes))

    folder = cached("tokens", key, build)
    return Documents(
        key=key,
        tokens=Shards([mapped(path, dtype) for path in sorted(folder.glob("tokens-*"))]),
        offsets=mapped(folder / "offsets", np.int64),
        num_bytes=json.loads((folder / "bytes.json").read_text()),
        starts_word=Shards([mapped(path, bool) for path in sorted(folder.glob("words-*"))]),
        sentence_starts=mapped(folder / "sentences", np.int64),
    )


def _from_token_files(corpus: Corpus, tokenizer: Tokenizer, key: str) -> Documents:
    """They are used where they lie, as one document."""
    tokens = Shards([read_bin(path) for path in corpus.token_files])
    highest = remembered(key, lambda: [array.max(initial=0) for array in tokens.arrays])
    for path, token in zip(corpus.token_files, highest, strict=True):
        require(
            token < tokenizer.vocab_size,
            f"{path}: has the id {token}, but data.tokenizer has {tokenizer.vocab_size} tokens. Name its own.",
        )
    cut = corpus.cut(len(tokens))
    tokens = tokens.within(*{"all": (0, len(tokens)), "kept": (0, cut), "held out": (cut, len(tokens))}[corpus.part])
    tokens = tokens.within(*corpus.half_of(len(tokens)))
    return Documents(key, tokens, np.array([0, len(tokens) + 1]), 0, Shards([]), np.zeros(0, int))


class _Piece(NamedTuple):
    text: str
    last: bool  # Of its document.
    before: str | None  # The end of the piece before it in its document.


def _groups(corpus: Corpus, column: int) -> Iterator[list[_Piece]]:
    """Enough text at a time to keep every core busy."""
    group, size = [], 0
    for record in corpus:
        before = None
        for text, last in pieces(record.values[column]):
            group.append(_Piece(text, last, before))
            size, before = size + len(text), text[-16:]
            if size >= _CHARACTERS_AT_ONCE or len(group) >= _PIECES_AT_ONCE:
                yield group
                group, size = [], 0
    if group:
        yield group


def _boundaries(piece: _Piece, encoding: tokenizers.Encoding) -> np.ndarray:
    """For each token, whether it starts a word and whether it starts a sentence."""
    before = piece.before or ""
    ends = [0] * (piece.before is None) + [m.end() - len(before) for m in _SENTENCE_END.finditer(before + piece.text)]
    sentences = np.searchsorted([end for end in ends if end >= 0], [end for _, end in encoding.offsets])
    starts = np.diff(np.array(encoding.word_ids, int), prepend=-1) != 0, np.diff(sentences, prepend=0) > 0
    return np.pad(starts, ((0, 0), (0, int(piece.last))))
