"""What each part of `gpt_fast.py` is worth, and the speedruns' other tricks, which are tried here from outside.

The races score the last tenth of Tiny Shakespeare, so this never reads it. Make its text with:

    gunzip -c DATA/shakespeare/input.txt.gz | head -c 1003854 > DATA/shakespeare_train.txt
"""

from typing import Any

import flax.linen as nn

import tfx_jax

CHARACTERS = 512  # At least the vocabulary's size.


class ValueEmbeddings(tfx_jax.Attention):
    """Each layer adds a vector of its own for each token to that token's values."""

    def setup(self) -> None:
        super().setup()
        self.table = nn.Embed(CHARACTERS, self.num_heads * self.head_size, embedding_init=nn.initializers.zeros)

    def mix(self, query: Any, memory: Any, view: Any) -> Any:
        added = self.table(view.keys.tokens).reshape(*view.keys.tokens.shape, self.num_heads, -1).swapaxes(1, 2)
        return super().mix(query, memory._replace(value=memory.value + added), view)


class RotaryWithSkips(tfx_jax.Rotary):
    """Each layer's input gets a learned share of the embeddings."""

    @nn.compact
    def per_layer(self, x: Any, positions: Any, layers: int) -> list[Any]:
        return [share * x for share in self.param("shares", nn.initializers.zeros, (layers,))]


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    data = {
        "tiny": {"train.steps": 40, "model.num_layers": 1},
        "cpu": {"train.steps": 280, "data.train": "{data}/shakespeare_train.txt"},
    }
    base = tfx_jax.override(tfx_jax.load_config("gpt_fast:tiny"), tfx_jax.variant(data, scale))
    base.model.attention.qk_norm = True
    steps, rows, length = base.train.steps, base.train.batch_size, base.data.length
    # A run that grows is two stages on the same tokens in all. The second's optimizer starts afresh.
    early = {"optimizer.decay_share": 0.01, "train.steps": steps // 4}
    late = {"optimizer.decay_share": 0.93, "train.steps": steps - steps // 4}
    arms = {
        "speedrun with SwiGLU": {},
        "AdamW for Muon": {"optimizer.name": "adamw", "optimizer.learning_rate": 0.01},
        "squared ReLU for SwiGLU": {"model.feed_forward.activation": "squared_relu"},
        "learned positions for rotary": {"model.positions.kind": "learned"},
        "no query and key norm": {"model.attention.qk_norm": False},
        "no zero-initialised outputs": {"model.init.outputs": "plain"},
        "with value embeddings": {"model.attention.kind": "fast_recipe:ValueEmbeddings"},
        "with skip connections": {"model.positions.kind": "fast_recipe:RotaryWithSkips"},
        "with weight averaging": {"train.average_last": 4, "train.checkpoint_every": steps // 20},
        "with a growing window": [early | {"data.length": length // 2, "train.batch_size": 2 * rows}, late],
        "with a growing batch": [early | {"train.batch_size": rows // 2, "train.steps": steps // 2}, late],
    }
    if scale == "tiny":
        arms = {name: arms[name] for name in ("speedrun with SwiGLU", "with value embeddings", "with skip connections")}
    return tfx_jax.Experiment(
        question="Which of the speedruns' tricks pay at this size?",
        base=base,
        arms=arms,
        seeds=12 if scale == "cpu" else 3,
    )
