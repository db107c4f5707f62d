"""RoBERTa (Liu et al. 2019, table 9). All but `tiny` need `data.train`.

`mini` is not in the paper: it is the encoder that we pre-train in minutes on a CPU, with the speedrun's switches.
"""

from ml_collections import ConfigDict

from tfx_jax import new_config, size, tiny, variant

SHARED = {
    "data.tokenizer": "bpe:50265",
    "data.length": 512,
    "train.steps": 500_000,
    "train.batch_size": 8192,
    "train.accumulation": 32,
    "optimizer.schedule": "linear",
    "optimizer.learning_rate": 6e-4,
    "optimizer.warmup_steps": 24_000,
    "optimizer.beta2": 0.98,
    "optimizer.epsilon": 1e-6,
    "optimizer.weight_decay": 0.01,
    "optimizer.clip": None,
}
MINI = size(3, 128, 4) | {
    "model.norm.placement": "pre",
    "model.positions.kind": "rotary",
    "model.init.kind": "fan_in",
    "model.feed_forward.activation": "swiglu",
    "model.head.transform": False,
    "model.dropout": 0.0,
    "data.tokenizer": "wordpiece:8192",
    "data.lowercase": True,
    "data.length": 64,
    "objective.masked.rate": 0.25,
    "train.steps": 5000,
    "train.batch_size": 32,
    "train.accumulation": 1,
    "optimizer.name": "muon",
    "optimizer.learning_rate": 4e-3,
    "optimizer.embedding_rate": 3,
    "optimizer.momentum": 0.9,
    "optimizer.schedule": "constant_then_decay",
    "optimizer.decay_share": 0.7,
    "optimizer.warmup_steps": 50,
    "optimizer.weight_decay": 0.05,
    "optimizer.clip": 1.0,
}
VARIANTS = {
    "tiny": tiny("bpe:1024") | {"train.accumulation": 2},
    "mini": MINI,
    "base": size(12, 768, 12),
    "large": size(24, 1024, 16) | {"optimizer.learning_rate": 4e-4, "optimizer.warmup_steps": 30_000},
}


def get_config(name: str = "base") -> ConfigDict:
    return new_config("roberta", SHARED, variant(VARIANTS, name))
