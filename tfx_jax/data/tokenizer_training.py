"""Making the tokenizer that `data.tokenizer` names. All but WordPiece can write any text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, trainers

from tfx_jax.console import say
from tfx_jax.data import hub
from tfx_jax.data.cache import cached, fingerprint_of
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.text import pieces
from tfx_jax.data.tokenizer import Template, Tokenizer
from tfx_jax.errors import UserError, require

_MOST_CHARACTERS = 50_000_000  # Of each corpus. More text changes a vocabulary very little.
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(128, 256)]
_ASCII = [chr(code) for code in range(128)]


class Needs(NamedTuple):
    """The special tokens that an objective uses, besides end-of-text."""

    opening: bool = False  # A first token that stands for the whole text.
    mask: bool = False
    sentinels: int = 0

    def names(self, bert_style: bool) -> list[str]:
        sentinels = [f"<extra_id_{i}>" for i in range(self.sentinels)]
        if bert_style:
            return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sentinels]
        if self.opening or self.mask:
            return ["<s>", "<pad>", "</s>", "<mask>", *sentinels]
        return ["<pad>", "</s>", *sentinels] if sentinels else ["<|endoftext|>"]


def make_tokenizer(spec: str, corpora: list[Corpus], needs: Needs, lowercase: bool = False) -> Tokenizer:
    match = re.fullmatch(r"(bytes|chars)|(bpe|wordpiece|unigram):(\d+)", spec)
    if not match:
        require(
            spec.startswith("hf:") or Path(spec).exists(),
            f"data.tokenizer is {spec!r}. Use bytes, chars, bpe:N, wordpiece:N, unigram:N, hf:ID or the path of a "
            "tokenizer.json.",
        )
        return equipped(hub.read_tokenizer(hub.folder_of(spec)), needs)
    kind, size = match[1] or match[2], int(match[3] or 0)
    specials = needs.names(bert_style=kind == "wordpiece")
    least = len(specials) + {"bpe": 256, "unigram": 258}.get(kind, 1)
    require(match[1] or size >= least, f"data.tokenizer={spec} has no room for its basic tokens. Use {least} or more.")

    def train(folder: Path) -> None:
        if match[2]:
            say(f"Training the tokenizer ({spec}).")
        trainer = {"bytes": _bpe, "bpe": _bpe, "chars": _chars, "wordpiece": _wordpiece, "unigram": _unigram}[kind]
        # Read here, because an error inside the library's threads would lose its message.
        sample = [] if kind == "bytes" else [t.lower() if lowercase else t for c in corpora for t in _sample(c)]
        backend = trainer(sample, size, specials)
        if lowercase:
            steps = [backend.normalizer] if backend.normalizer else []
            backend.normalizer = normalizers.Sequence([*steps, normalizers.Lowercase()])
        backend.add_special_tokens([_special(name) for name in specials])
        (folder / "tokenizer.json").write_text(equipped(Tokenizer(backend), needs).json, encoding="utf-8")

    key = fingerprint_of(spec, needs, lowercase, [corpus.fingerprint for corpus in corpora])
    return hub.read_tokenizer(cached("tokenizers", key, train))


def _sample(corpus: Corpus) -> Iterator[str]:
    """The corpus's first texts, without labels."""
    seen = 0
    for record in corpus:
        for value in record.values[: {"labelled": -1, "tagged": 1, "question": 2}.get(corpus.layout)]:
            for piece, _ in pieces(" ".join(value) if isinstance(value, tuple) else value):
                yield piece
                if (seen := seen + len(piece)) > _MOST_CHARACTERS:
                    return


def equipped(tokenizer: Tokenizer, needs: Needs) -> Tokenizer:
    """With whichever special tokens it lacks added after its own."""
    lacking = {
        "</s>": tokenizer.end is None,
        "<s>": needs.opening and tokenizer.opening is None,
        "<mask>": needs.mask and tokenizer.mask is None,
        **{f"<extra_id_{i}>": True for i in range(len(tokenizer.sentinels), needs.sentinels)},
    }
    backend = tokenizer.backend
    backend.add_special_tokens([_special(name) for name, lacks in lacking.items() if lacks])
    tokenizer = Tokenizer(backend)
    if needs.opening and tokenizer.opening not in (None, backend.encode("a").ids[0]):
        single: Template = [(None, tokenizer.opening or 0, 0), (0, 0, 0), (None, tokenizer.eos, 0)]
        return tokenizer.with_frames([single, [*single, (1, 0, 1), (None, tokenizer.eos, 1)]])
    return tokenizer


def _special(name: str) -> AddedToken:
    # A mask or sentinel stands for a word together with the space before it.
    return AddedToken(name, special=True, normalized=False, lstrip=name == "<mask>" or "extra_id" in name)


def _bpe(texts: list[str], size: int, specials: list[str]) -> tokenizers.Tokenizer:
    """Byte-level BPE (Radford et al. 2019, section 2.2). With no room for merges, that is plain bytes."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options: dict[str, Any] = dict(
        vocab_size=size, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts, trainers.BpeTrainer(**options))
    return backend


def _chars(texts: list[str], size: int, specials: list[str]) -> tokenizers.Tokenizer:
    """A token for each character in the data. Any other character is spelled in bytes."""
    tokens = [*specials, *_BYTE_TOKENS, *sorted(set(_ASCII).union(*texts))]
    backend = tokenizers.Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, [], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return backend


def _wordpiece(texts: list[str], size: int, specials: list[str]) -> tokenizers.Tokenizer:
    """BERT's scheme, in which each Chinese character is a word."""
    backend = tokenizers.Tokenizer(models.WordPiece())
    backend.normalizer = normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()

    def words(text: str) -> list[str]:
        return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))]

    alphabet = sorted(set(_ASCII[33:127]).union(*texts))
    # The trainer breaks ties by id and numbers these in hash order, so they are given ids first.
    inner = [f"##{character}" for character in alphabet if words(f"a{character}") == [f"a{character}"]]
    options: dict[str, Any] = dict(vocab_size=size, special_tokens=specials + inner, initial_alphabet=_ASCII[33:127])
    backend.train_from_iterator(texts, trainers.WordPieceTrainer(**options, show_progress=False))
    description = json.loads(backend.to_str()) | {"added_tokens": []}
    return tokenizers.Tokenizer.from_str(json.dumps(description))


def _unigram(texts: list[str], size: int, specials: list[str]) -> tokenizers.Tokenizer:
    """Kudo 2018, as in T5. A character outside the vocabulary is spelled in bytes."""
    backend = tokenizers.Tokenizer(models.Unigram())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split("\n", "isolated"), pre_tokenizers.Metaspace(prepend_scheme="never")]
    )
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    fixed = [*specials, "<unk>", *_BYTE_TOKENS]
    alphabet = [character.replace(" ", "▁") for character in _ASCII]
    characters = len(set(_ASCII).union(*texts))
    if size < len(fixed) + characters:
        raise UserError(
            f"The data has {characters} distinct characters. Use unigram:{len(fixed) + characters} or more."
        )
    options: dict[str, Any] = dict(vocab_size=size - len(fixed), initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(texts, trainers.UnigramTrainer(**options))
    # Scores differ from run to run in their last digits, and the rarest characters' by hash order. Ours must not.
    scores = dict(json.loads(backend.to_str())["model"]["vocab"])
    floor = min(scores.values()) + 1e-4 * characters
    learned = sorted((piece, round(max(score, floor), 1)) for piece, score in scores.items())
    vocab = [(name, -100.0) for name in fixed] + [item for item in learned if item[0] not in fixed]
    backend.model = models.Unigram(vocab, fixed.index("<unk>"), byte_fallback=True)
    backend.add_special_tokens([_special("<unk>")])
    return backend
