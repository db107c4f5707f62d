"""ALBERT (Lan et al. 2020, table 1 and section 4.1), masking tokens where the paper masks up to three words.

All but `tiny` need `data.train`.
"""

from ml_collections import ConfigDict

from tfx_jax import new_config, size, tiny, variant

SHARED = {
    "data.tokenizer": "unigram:30000",
    "data.lowercase": True,
    "data.length": 512,
    "train.steps": 125_000,
    "train.batch_size": 4096,
    "train.accumulation": 16,
    "optimizer.name": "lamb",
    "optimizer.schedule": "linear",
    "optimizer.learning_rate": 0.00176,
    "optimizer.warmup_steps": 3125,
    "optimizer.beta2": 0.999,
    "optimizer.epsilon": 1e-6,
    "optimizer.weight_decay": 0.01,
}
VARIANTS = {
    "tiny": tiny("unigram:1024") | {"model.embedding.width": 32, "optimizer.learning_rate": 0.02},
    "base": size(12, 768, 12),
    "large": size(24, 1024, 16),
    "xlarge": size(24, 2048, 16),
    "xxlarge": size(12, 4096, 64),
}


def get_config(name: str = "base") -> ConfigDict:
    return new_config("albert", SHARED, variant(VARIANTS, name))
