"""Which data a run reads, and how."""

import codecs
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ml_collections import ConfigDict

from tfx_jax.config import Count, Positive, Share, from_mapping
from tfx_jax.errors import UserError, require


@dataclass(frozen=True, kw_only=True)
class ReadingConfig:
    columns: tuple[str, ...] = ()  # By name or 0-based number, label or target last. Empty looks for the usual names.
    header: bool | None = None  # Whether a table's first row names its columns. None decides from that row.
    encoding: str = "utf-8"
    prefix: str = ""  # Put before each source text, as in T5.

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UserError(f"data.encoding {self.encoding!r} is unknown. Try utf-8, cp1252 or gb18030.") from None


@dataclass(frozen=True, kw_only=True)
class Ingredient(ReadingConfig):
    """One entry of a mixture."""

    spec: str
    weight: Positive = 1.0  # Its share of the rows, relative to the others.
    objective: str | None = None  # None is the run's.


@dataclass(frozen=True, kw_only=True)
class DataConfig(ReadingConfig):
    train: Any = None  # A file, folder, glob or `source,target`; in a config file, also a mixture.
    valid: Any = None  # None holds out a fixed part of `train`.
    test: Any = None  # Scored once, at the end.
    holdout: Share = 0.05  # The share of `train` to hold out.
    split_valid: bool = False  # Without `test`, keeps half of the validation data back as that. Sweeps set it.
    tokenizer: str = "bpe:8192"  # `bytes`, `chars`, `bpe:N`, `wordpiece:N`, `unigram:N`, `hf:ID` or a tokenizer.json.
    lowercase: bool = False  # For a tokenizer that the run trains.
    length: Count = 128  # Tokens in a row.
    source_length: Count | None = None  # Tokens in a row of an encoder-decoder's source. None follows `length`.
    test_length: Count | None = None  # Tokens in a row of `test`, to see a model outgrow its training length.
    # How BLEU cuts words. None follows the references' script. `split` is for tokenised text.
    bleu_words: Literal["13a", "zh", "intl", "char", "split"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.holdout < 1, "data.holdout must be below 1, or nothing is left to train on.")
        for split in ("train", "valid", "test"):
            object.__setattr__(self, split, _as_stored(getattr(self, split), split))
            self.ingredients(split)

    def ingredients(self, split: str) -> list[Ingredient]:
        value = getattr(self, split) or {}
        shared = dict(columns=self.columns, header=self.header, encoding=self.encoding, prefix=self.prefix)
        return [
            from_mapping(Ingredient, shared | entry | {"spec": spec}, f"data.{split}[{spec!r}].")
            for spec, entry in ({value: {}} if isinstance(value, str) else value).items()
        ]


def _as_stored(value: Any, split: str) -> str | dict[str, dict[str, Any]] | None:
    """The one form of a split that survives JSON unchanged."""
    if isinstance(value, Mapping | ConfigDict):
        entries = {spec: v if isinstance(v, Mapping | ConfigDict) else {"weight": v} for spec, v in value.items()}
        return {
            str(spec): {key: list(v) if isinstance(v, tuple) else v for key, v in entry.items()}
            for spec, entry in entries.items()
        }
    require(
        value is None or isinstance(value, str | os.PathLike),
        f"data.{split} is {value!r}, but must be a path, or a mapping of paths to weights.",
    )
    return None if value in (None, "", "None") else os.fspath(value)
