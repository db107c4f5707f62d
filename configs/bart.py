"""BART (Lewis et al. 2020, sections 2.1 and 5.1). The paper gives no optimizer settings, so these are RoBERTa's.

All but `tiny` need `data.train`.
"""

from ml_collections import ConfigDict

from tfx_jax import new_config, size, tiny, variant

SHARED = {
    "data.tokenizer": "bpe:50265",
    "data.length": 512,
    "model.max_length": 1024,
    "train.steps": 500_000,
    "train.batch_size": 8192,
    "train.accumulation": 32,
    "optimizer.schedule": "linear",
    "optimizer.learning_rate": 4e-4,
    "optimizer.warmup_steps": 24_000,
    "optimizer.beta2": 0.98,
    "optimizer.epsilon": 1e-6,
    "optimizer.weight_decay": 0.01,
}
VARIANTS = {"tiny": tiny("bpe:1024"), "base": size(6, 768, 12), "large": size(12, 1024, 16)}


def get_config(name: str = "base") -> ConfigDict:
    return new_config("bart", SHARED, variant(VARIANTS, name))
