"""The vocabulary in which a family's table is written."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfx_jax.models.config import ModelConfig


class Tensor(NamedTuple):
    """One of their tensors and the one or more of ours that it holds. `{}` in a name stands for a layer's number.

    Their names that start with a dot are inside the base model, whose prefix varies with the head.
    """

    ours: tuple[str, ...]
    theirs: str
    to_ours: Callable[[np.ndarray], Iterable[np.ndarray]] = lambda array: [array]
    to_theirs: Callable[..., np.ndarray] = lambda array: array


def same(ours: str, theirs: str) -> list[Tensor]:
    return [Tensor((ours,), theirs)]


def embedding(ours: str, theirs: str) -> list[Tensor]:
    return same(f"{ours}/embedding", f"{theirs}.weight")


def norm(ours: str, theirs: str) -> list[Tensor]:
    return same(f"{ours}/scale", f"{theirs}.weight") + same(f"{ours}/bias", f"{theirs}.bias")


def linear(ours: str, theirs: str) -> list[Tensor]:
    kernel = Tensor((f"{ours}/kernel",), f"{theirs}.weight", lambda array: [array.T], np.transpose)
    return [kernel, *same(f"{ours}/bias", f"{theirs}.bias")]


def conv1d(theirs: str, *ours: str) -> list[Tensor]:
    """GPT-2's linear layer, which is not transposed, and may hold several of ours side by side."""
    return [
        Tensor(
            tuple(f"{name}/{our_leaf}" for name in ours),
            f"{theirs}.{their_leaf}",
            lambda array: np.split(array, len(ours), -1),
            lambda *parts: np.concatenate(parts, -1),
        )
        for our_leaf, their_leaf in (("kernel", "weight"), ("bias", "bias"))
    ]


def offset_positions(ours: str, theirs: str) -> list[Tensor]:
    """RoBERTa and BART count positions from 2. The two rows before are kept only to be written back."""

    def join(unread: np.ndarray | None, table: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros((2, table.shape[1]), table.dtype) if unread is None else unread, table])

    return [
        Tensor((f"{ours}/unread", f"{ours}/embedding"), f"{theirs}.weight", lambda array: np.split(array, [2]), join)
    ]


def attention(ours: str, theirs: str, names: str) -> list[Tensor]:
    """`names` are theirs for the query, key, value and output layers."""
    parts = zip(("query", "key", "value", "out"), names.split(), strict=True)
    return [tensor for our, their in parts for tensor in linear(f"{ours}/{our}", f"{theirs}.{their}")]


class Key(NamedTuple):
    """One of their config's keys, with the default that `transformers` gives it."""

    ours: str
    default: Any = None
    values: Mapping[Any, Any] | None = None  # Theirs -> ours, where they differ. The first that fits is exported.
    offset: int = 0  # Theirs minus ours.


ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "relu2": "squared_relu",
}


@dataclass(frozen=True, kw_only=True)
class Family:
    model_type: str
    preset: str
    switches: Mapping[str, Any] = field(default_factory=dict)  # Where the family differs from its preset.
    prefix: str
    unprefixed: tuple[str, ...] = ()  # Classes with a head that hold the base model's tensors directly.
    classes: Mapping[str, str]  # Their class -> our objective. The first that fits is exported.
    keys: Mapping[str, Key]
    fixed: Mapping[str, Any] = field(default_factory=dict)  # Options that we have only at this value.
    harmless: str = ""  # Keys that do not change what a trained model computes.
    tensors: Callable[[str, ModelConfig], list[Tensor]]  # For an objective.
    copies: Mapping[str, str] = field(default_factory=dict)  # A tied tensor -> the one that it equals.
    buffers: str = r".*\.position_ids"  # A pattern for stored constants.
    # Why it cannot hold a model that its keys could describe, if it cannot.
    objection: Callable[[ModelConfig], str | None] = lambda cfg: None
    # For what the tables cannot say: their config and tensor names -> the config that the tables expect.
    normalise: Callable[[dict[str, Any], set[str]], dict[str, Any]] = lambda config, names: config

    def table(self, objective: str, cfg: ModelConfig) -> list[Tensor]:
        layers = max(cfg.num_layers, cfg.encoder_layers or 0)
        return [
            tensor._replace(ours=tuple(name.format(i) for name in tensor.ours), theirs=tensor.theirs.format(i))
            for tensor in self.tensors(objective, cfg)
            for i in range(layers if "{}" in tensor.theirs else 1)
        ]

    def canonical(self, name: str) -> str:
        """A stored name without the base model's prefix, and with today's names for a norm's weights."""
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        return name.removeprefix(self.prefix).removeprefix(".")
