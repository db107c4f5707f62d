"""What attention is given besides its queries."""

from typing import NamedTuple

from flax import struct
from jax import Array
from jaxtyping import Bool, Float

from tfx_jax.batch import Mask, Sequence, visible


class KeysValues(NamedTuple):
    key: Float[Array, "b g k c"]
    value: Float[Array, "b g k c"]


class View(struct.PyTreeNode):
    """How queries stand to keys: who is visible, and where they are."""

    queries: Sequence
    keys: Sequence
    mask: Mask = struct.field(pytree_node=False)
    window: int | None = struct.field(pytree_node=False, default=None)
    angles: Float[Array, "b q half"] | None = None
    bias: Float[Array, "h q k"] | None = None
    lineage: Bool[Array, "b q k"] | None = None  # If the queries are beams: the keys that each one descends from.

    @property
    def allowed(self) -> Bool[Array, "b 1 q k"]:
        allowed = visible(self.queries, self.keys, self.mask, self.window)
        return (allowed if self.lineage is None else allowed & self.lineage)[:, None]
