"""The interface between models and the search procedures, which know nothing else about each other."""

from typing import Any, Protocol

from jax import Array
from jaxtyping import Float, Int

from tfx_jax.batch import Batch


class Decoder(Protocol):
    def start(self, batch: Batch, new_tokens: int) -> tuple[Any, Any]:
        """Reads the source and all but the last token of the left-padded prompts; returns `shared, state`.

        `shared` never changes and is never copied.
        """

    def step(self, shared: Any, state: Any, tokens: Int[Array, " b"]) -> tuple[Float[Array, "b v"], Any]:
        """Reads one more token for each row; returns the logits of the next, and the new state."""

    def fork(self, state: Any, parents: Int[Array, "b k"]) -> Any:
        """Gives each of the b prompts k rows, next to each other. Each goes on from one of the rows that it had."""
