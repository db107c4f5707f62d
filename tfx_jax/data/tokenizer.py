"""A `tokenizers` tokenizer, with what objectives need to know about it. Its tokenizer.json says everything."""

import functools
import itertools
import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Bool, Int

from tfx_jax.errors import UserError

Ids = Int[np.ndarray, " n"]
Template = list[tuple[int | None, int, int]]  # Each part is a text's number or None, a token, and a type.

# The names under which the published tokenizers keep each role.
_END = ("<|endoftext|>", "</s>", "[SEP]", "<|end_of_text|>", "<eos>")
_MASK = ("<mask>", "[MASK]")
_PAD = ("<pad>", "[PAD]")
_UNKNOWN = ("<unk>", "[UNK]")
_OPENING = ("<s>", "[CLS]", "<|begin_of_text|>", "<bos>")


class Framed(NamedTuple):
    tokens: Ids
    type_ids: Ids
    starts: list[int]  # Where each text begins in `tokens`.


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        backend.no_padding()
        backend.no_truncation()
        self.backend = backend
        self.vocab_size = max(backend.get_vocab().values()) + 1
        self.specials = {t.content: i for i, t in backend.get_added_tokens_decoder().items() if t.special}
        self.end, self.mask, self.pad, self.opening = (
            next((self.specials[name] for name in names if name in self.specials), None)
            for names in (_END, _MASK, _PAD, _OPENING)
        )
        names = itertools.takewhile(self.specials.__contains__, (f"<extra_id_{i}>" for i in itertools.count()))
        self.sentinels = np.array([self.specials[name] for name in names], np.int32)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self.json == other.json

    def __hash__(self) -> int:
        return hash(self.json)

    @classmethod
    def from_json(cls, text: str, origin: object) -> "Tokenizer":
        try:
            return cls(tokenizers.Tokenizer.from_str(text))
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{origin}: not a tokenizer.json ({error}).") from None

    @functools.cached_property
    def json(self) -> str:
        return self.backend.to_str()

    @property
    def eos(self) -> int:
        """Ends a text, and separates texts."""
        assert self.end is not None
        return self.end

    @property
    def mask_text(self) -> str:
        return next(name for name in _MASK if name in self.specials)

    @functools.cached_property
    def is_special(self) -> Bool[np.ndarray, " v"]:
        return np.isin(np.arange(self.vocab_size), list(self.specials.values()))

    @functools.cached_property
    def ordinary_ids(self) -> Ids:
        return np.flatnonzero(~self.is_special)

    def encode(self, text: str, *, specials: bool = False) -> list[int]:
        return self.encode_all([text], specials=specials)[0].ids

    def encode_all(
        self, texts: list[str], *, specials: bool = False, offsets: bool = False, continued: bool = False
    ) -> list[tokenizers.Encoding]:
        """Adds no tokens. Unless `specials` is set, the text of a special token is ordinary text.

        Texts that are `continued` follow another, so they do not get the space that Llama 2 puts before a whole one.
        """
        backend = self.backend if specials else self._continuing if continued else self._plain
        return (backend.encode_batch if offsets else backend.encode_batch_fast)(texts, add_special_tokens=False)

    def decode(self, ids: Iterable[int]) -> str:
        """Shows masks and sentinels, but not the unknown token or those that only frame a text."""
        hidden = (self.end, self.pad, self.opening, *map(self.specials.get, _UNKNOWN))
        return self.show([i for i in ids if i not in hidden])

    def show(self, ids: Iterable[int]) -> str:
        return self.backend.decode([int(i) for i in ids], skip_special_tokens=False)

    def spell(self, ids: Iterable[int]) -> list[str]:
        """Each token's text. A character that spans several tokens is shown at the last, after an ellipsis for each."""
        pieces, waiting = [], []
        for token in ids:
            waiting.append(token)
            unfinished = (text := self.show(waiting)).endswith("\ufffd") and len(waiting) < 8
            pieces.append("…" if unfinished else text)
            waiting = waiting if unfinished else []
        return pieces

    def frame(self, *texts: Ids | list[int]) -> Framed:
        """One or two texts with the special tokens that the model expects: `[CLS] a [SEP] b [SEP]`, `a </s>`..."""
        template, starts, position = self._templates[len(texts) - 1], [], 0
        tokens, type_ids = np.empty((2, sum(map(len, texts)) + len(template) - len(texts)), np.int32)
        for text, token, type_id in template:
            if text is None:
                tokens[position], type_ids[position] = token, type_id
                position += 1
            else:
                starts.append(position)
                part = slice(position, position := position + len(texts[text]))
                tokens[part], type_ids[part] = texts[text], type_id
        return Framed(tokens, type_ids, starts)

    def framed(self, text: Ids | list[int]) -> Ids:
        """The tokens of `frame(text)`, at a third of its cost."""
        before, after = self._edges
        return np.concatenate((before, text, after), dtype=np.int32, casting="unsafe")

    def as_prompt(self, ids: list[int]) -> list[int]:
        """What a language model reads. It needs at least one token."""
        return self._prompt_opening + ids or [self.eos]

    def frame_size(self, num_texts: int = 1) -> int:
        return len(self._templates[num_texts - 1]) - num_texts

    def with_frames(self, templates: list[Template] | None = None) -> "Tokenizer":
        """A copy whose tokenizer.json frames texts as `frame` does, or by the given templates."""
        backend, templates = tokenizers.Tokenizer.from_str(self.json), templates or self._templates
        name = backend.id_to_token
        single, pair = (
            [f"{name(token) if text is None else '$' + 'AB'[text]}:{type_id}" for text, token, type_id in template]
            for template in templates
        )
        specials = sorted({(name(token), token) for text, token, _ in templates[1] if text is None})
        backend.post_processor = tokenizers.processors.TemplateProcessing(single, pair, specials)
        return Tokenizer(backend)

    @functools.cached_property
    def _prompt_opening(self) -> list[int]:
        """What a language model such as Llama expects before any text."""
        probe = self.backend.encode("a")
        return [] if probe.sequence_ids[-1] is None else probe.ids[: probe.sequence_ids.index(0)]

    @functools.cached_property
    def _edges(self) -> list[Ids]:
        empty = self.frame([])
        return np.split(empty.tokens, empty.starts)

    @functools.cached_property
    def _templates(self) -> list[Template]:
        """For one text and for two, read off the tokenizer's own output."""
        templates = []
        for probe in (self.backend.encode("a"), self.backend.encode("a", "a")):
            parts = list(zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True))
            parts = [part for i, part in enumerate(parts) if part[0] is None or i == 0 or parts[i - 1][0] != part[0]]
            if parts[-1][0] is not None:  # A language model's tokenizer ends nothing by itself.
                parts = [
                    p for part in parts for p in ([part] if part[0] is None else [part, (None, self.eos, part[2])])
                ]
            templates.append(parts)
        return templates

    @functools.cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        description = json.loads(self.json)
        if description["model"].get("type") == "Unigram":  # It would find special tokens among its own pieces.
            for piece in description["model"]["vocab"]:
                piece[0] = f" {piece[0]} " if piece[0] in self.specials else piece[0]
        plain = tokenizers.Tokenizer.from_str(json.dumps(description))
        plain.encode_special_tokens = True
        return plain

    @functools.cached_property
    def _continuing(self) -> tokenizers.Tokenizer:
        description = self.json.replace('"prepend":"▁"', '"prepend":""')
        description = description.replace('"prepend_scheme":"first"', '"prepend_scheme":"never"')
        return self._plain if description == self.json else Tokenizer.from_json(description, "A tokenizer")._plain
