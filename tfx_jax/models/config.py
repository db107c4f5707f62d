"""Every switch of a model, and the combinations that cannot work."""

from dataclasses import dataclass
from typing import Literal

from tfx_jax import runtime
from tfx_jax.batch import Mask
from tfx_jax.config import Count, Natural, Positive
from tfx_jax.errors import require
from tfx_jax.layers.stack import StackConfig

Architecture = Literal["decoder", "prefix_lm", "encoder", "encoder_decoder"]


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    tied: bool = True  # The vocabulary projection is the token table.
    bias: bool = False  # On the vocabulary projection.
    transform: bool = False  # BERT's dense layer, activation and norm before the projection.
    rescale: bool = False  # T5's width ** -0.5 before the projection.
    logit_cap: Positive | None = None  # Squashes logits with cap * tanh(logit / cap).
    pooler: Literal["none", "tanh", "relu", "gelu"] = "none"  # A dense layer before a classifier of whole texts.


@dataclass(frozen=True, kw_only=True)
class ModelConfig(StackConfig):
    architecture: Architecture = "decoder"  # `prefix_lm` is a decoder that reads its prefix in both directions.
    kind: Literal["transformer", "rnn", "lstm", "convolution"] = "transformer"  # The others are baselines.
    kernel_size: Count = 3  # The tokens that a convolution sees.
    cross_attention: bool = True  # Without it, a recurrent decoder has only the encoder's last states.
    causal: bool = True  # False lets a decoder see the future while it trains, to show what the mask is for.
    encoder_layers: Count | None = None  # Of an encoder-decoder. None follows num_layers.
    vocab_size: Count | None = None  # None follows the tokenizer.
    start_token: Natural | None = None  # The id that opens a target. None is the tokenizer's end-of-text.
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"  # Of the computation; `auto` is bfloat16 on accelerators.
    head: HeadConfig = HeadConfig()

    def __post_init__(self) -> None:
        assert self.positions.scheme and self.attention.module  # Finds the user's own classes, or says why not.
        require(
            self.head_size or self.width % self.num_heads == 0,
            f"model.width ({self.width}) is not divisible by model.num_heads ({self.num_heads}). "
            "Change one of them, or set model.head_size.",
        )
        require(
            self.num_heads % (self.attention.kv_heads or 1) == 0,
            f"model.num_heads ({self.num_heads}) is not divisible by model.attention.kv_heads "
            f"({self.attention.kv_heads}). Change one of them.",
        )
        require(
            self.positions.kind != "rotary" or self.channels_per_head % 2 == 0,
            f"Rotary positions turn channels in pairs, but a head has {self.channels_per_head}. "
            "Set an even model.head_size.",
        )
        require(
            self.positions.kind != "relative" or 4 <= self.positions.buckets < 2 * self.positions.max_distance,
            "model.positions.buckets must be at least 4, and below twice model.positions.max_distance.",
        )
        require(
            self.norm.kind != "batch" or self.architecture == "encoder",
            "model.norm.kind=batch would leak the future into a causal model, through statistics that span all "
            "positions. Use layer or rms.",
        )
        require(
            self.norm.kind != "batch" or self.share == "none",
            "Layers cannot share batch norm's running statistics. Set model.share=none, or use another norm.",
        )
        require(
            not self.scan or (self.share == "none" and self.norm.kind != "batch" and not self.attention.dense_every),
            "model.scan needs layers that are alike and have weights of their own, so it cannot go with model.share, "
            "batch norm or model.attention.dense_every. Set model.scan=false.",
        )
        self._check_baseline()

    def _check_baseline(self) -> None:
        recurrent = self.kind in ("rnn", "lstm")
        require(self.cross_attention or recurrent, "Only a recurrent model can do without model.cross_attention.")
        require(not recurrent or self.width % 2 == 0, "A recurrent model reads two ways, so model.width must be even.")
        only_transformers = {
            "model.architecture=prefix_lm": self.architecture == "prefix_lm",
            "model.causal=false": not self.causal,
            "model.scan": self.scan,
            "model.remat": self.remat,
            "model.share": self.share != "none",
            f"model.positions.kind={self.positions.kind}": self.positions.kind in ("rotary", "alibi", "relative"),
        }
        for setting, used in only_transformers.items():
            require(
                not used or self.kind == "transformer", f"{setting} is for Transformers, not model.kind={self.kind}."
            )

    @property
    def mask(self) -> Mask:
        """Of the stack that gives the output."""
        masks: dict[str, Mask] = {"encoder": "full", "prefix_lm": "prefix"}
        return masks.get(self.architecture, "causal") if self.causal else "full"

    @property
    def compute_dtype(self) -> str:
        return runtime.default_dtype() if self.dtype == "auto" else self.dtype

    @property
    def encoder_depth(self) -> int:
        return (self.has_source and self.encoder_layers) or self.num_layers

    @property
    def has_source(self) -> bool:
        return self.architecture == "encoder_decoder"


def training_flops(cfg: ModelConfig, length: int, source_length: int = 0, predictions: int = 0) -> float:
    """Of the matrix products for one row, forward and backward, as Chowdhery et al. 2022 count them (appendix B)."""
    inner = cfg.num_heads * cfg.channels_per_head
    kv_inner = (cfg.attention.kv_heads or cfg.num_heads) * cfg.channels_per_head

    def attention(queries: int, keys: int) -> int:
        return 2 * (queries * cfg.width * inner + keys * cfg.width * kv_inner + queries * keys * inner)

    def block(tokens: int) -> int:
        if cfg.kind != "transformer":
            return tokens * cfg.width**2 * {"rnn": 2, "lstm": 8, "convolution": 2 * cfg.kernel_size}[cfg.kind]
        matrices = 3 if cfg.feed_forward.gated else 2
        return attention(tokens, tokens) + tokens * matrices * cfg.width * cfg.feed_forward.hidden_size(cfg.width)

    products = cfg.num_layers * block(length) + predictions * cfg.embedding_width * (cfg.vocab_size or 0)
    if cfg.has_source:
        attending = cfg.cross_attention if cfg.kind in ("rnn", "lstm") else cfg.num_layers
        products += cfg.encoder_depth * block(source_length) + attending * attention(length, source_length)
    return 6.0 * products
