"""How text is generated. A run stores its defaults, and each call may change them."""

from dataclasses import dataclass
from typing import Literal

from tfx_jax.config import Count, Natural, NonNegative, Positive, Seed, Share
from tfx_jax.errors import require


@dataclass(frozen=True, kw_only=True)
class DecodingConfig:
    max_new_tokens: Count | None = None  # None is 200 for a language model, and the target length for the others.
    min_new_tokens: Natural = 0  # End-of-text is barred until there are this many.
    temperature: NonNegative | None = None  # 0 is greedy. None is 1 for a language model without beams, else 0.
    top_k: Count | None = None  # Samples among this many likeliest tokens.
    top_p: Share = 1.0  # Samples among the fewest likeliest tokens that hold this much probability.
    seed: Seed = 0
    beams: Count = 1
    length_penalty: float = 1.0  # A finished beam's log-probability is divided by its length to this power.
    # Beams stop when enough have ended (`eager`), or no open one looks (`heuristic`) or can be (`exact`) better.
    early_stopping: Literal["eager", "heuristic", "exact"] = "heuristic"
    no_repeat_ngram: Natural = 0  # No n-gram of this size may occur twice.
    repetition_penalty: Positive = 1.0  # Above 1, discourages tokens that have occurred (Keskar et al. 2019).
    forced_first: Natural | None = None  # The id of the first new token.
    forced_last: Natural | None = None  # The id of the token at max_new_tokens.
    stop_tokens: tuple[str, ...] = ()  # Tokens that end a text besides end-of-text.
    batch_size: Count = 32  # Prompts decoded together. It changes the speed and not the text.

    def __post_init__(self) -> None:
        require(
            self.beams == 1 or not self.temperature,
            "Beam search does not sample. Leave temperature out or set it to 0, or use one beam.",
        )
