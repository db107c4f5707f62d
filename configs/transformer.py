"""The Transformer for translation (Vaswani et al. 2017, table 3 and section 5).

All but `tiny` need `data.train=source,target`.
"""

from typing import Any

from ml_collections import ConfigDict

import tfx_jax


def paper(width: int, heads: int, dropout: float, steps: int, average: int, every: int) -> dict[str, Any]:
    return {
        "model.num_layers": 6,
        "model.width": width,
        "model.num_heads": heads,
        "model.dropout": dropout,
        "model.init.embedding_std": width**-0.5,
        "data.tokenizer": "bpe:37000",
        "data.length": 256,
        "train.batch_size": 96,  # About 25,000 source and 25,000 target tokens.
        "train.steps": steps,
        "train.average_last": average,
        "train.checkpoint_every": every,  # The paper's ten minutes.
        "optimizer.schedule": "inverse_sqrt",
        "optimizer.warmup_steps": 4000,
        "optimizer.learning_rate": (width * 4000) ** -0.5,
        "optimizer.beta2": 0.98,
        "optimizer.epsilon": 1e-9,
        "optimizer.weight_decay": 0.0,
        "optimizer.clip": None,
        "decoding.beams": 4,
        "decoding.length_penalty": 0.6,
    }


# Wu et al. 2021's small model, in rows of 64 tokens.
MULTI30K = {
    "model.num_layers": 4,
    "model.width": 128,
    "model.num_heads": 4,
    "model.feed_forward.width": 256,
    "model.dropout": 0.3,
    "model.init.embedding_std": 128**-0.5,
    "data.tokenizer": "bpe:10000",
    "data.length": 64,
    "train.batch_size": 128,
    "train.steps": 8000,
    "train.average_last": 10,
    "train.checkpoint_every": 100,
    "optimizer.schedule": "inverse_sqrt",
    "optimizer.warmup_steps": 2000,
    "optimizer.learning_rate": 5e-3,
    "optimizer.beta2": 0.98,
    "optimizer.weight_decay": 0.0,
    "decoding.beams": 5,
}
# The same family of model, with the switches and the optimizer that get furthest in minutes on a CPU.
MULTI30K_CPU = MULTI30K | {
    "model.num_layers": 3,
    "model.norm.placement": "pre",
    "model.norm.kind": "rms",
    "model.positions.kind": "rotary",
    "model.bias": False,
    "model.init.outputs": "zero",
    "model.dropout": 0.15,
    "data.tokenizer": "bpe:6000",
    "train.batch_size": 32,
    "train.steps": None,
    "train.epochs": 12,
    "train.eval_every": 1000,
    "train.average_last": 1,
    "train.checkpoint_every": 1000,
    "optimizer.name": "muon",
    "optimizer.schedule": "constant_then_decay",
    "optimizer.decay_share": 0.7,
    "optimizer.warmup_steps": 50,
    "optimizer.weight_decay": 0.1,
}
VARIANTS = {
    "tiny": {
        "data.train": "builtin:dates",
        "data.tokenizer": "chars",
        "data.length": 24,
        "data.source_length": 32,
        "model.num_layers": 2,
        "model.width": 64,
        "model.dropout": 0.0,
        "model.init.embedding_std": 0.1,
        "train.batch_size": 16,
        "train.steps": 600,
        "optimizer.learning_rate": 3e-3,
    },
    "multi30k": MULTI30K,
    "multi30k_cpu": MULTI30K_CPU,
    "base": paper(512, 8, 0.1, 100_000, average=5, every=1500),
    "big": paper(1024, 16, 0.3, 300_000, average=20, every=600),
}


def get_config(variant: str = "base") -> ConfigDict:
    return tfx_jax.new_config("transformer", tfx_jax.variant(VARIANTS, variant))
