"""T5 (Raffel et al. 2020, sections 3.1 and 3.7) and its version 1.1. All but the tiny ones need `data.train`."""

from ml_collections import ConfigDict

from tfx_jax import new_config, size, tiny, variant

SHARED = {
    "data.tokenizer": "unigram:32128",
    "data.source_length": 512,
    "data.length": 114,
    "model.head_size": 64,
    "train.steps": 2**19,
    "train.batch_size": 128,
    "optimizer.name": "adafactor",
    "optimizer.schedule": "inverse_sqrt",
    "optimizer.learning_rate": 0.01,  # The paper holds this for the warm-up; here the rate rises to it.
    "optimizer.warmup_steps": 10_000,
    "optimizer.weight_decay": 0.0,
    "optimizer.clip": None,
}
TINY = tiny("unigram:1024") | {
    "model.head_size": None,
    "data.source_length": 64,
    "data.length": 24,
    "optimizer.learning_rate": 0.05,
}
VARIANTS = {
    "tiny": ("t5", TINY),
    "small": ("t5", size(6, 512, 8)),
    "base": ("t5", size(12, 768, 12)),
    "large": ("t5", size(24, 1024, 16)),
    "v1_1_tiny": ("t5_v1_1", TINY),
    "v1_1_small": ("t5_v1_1", size(8, 512, 6, 1024)),
    "v1_1_base": ("t5_v1_1", size(12, 768, 12, 2048)),
    "v1_1_large": ("t5_v1_1", size(24, 1024, 16, 2816)),
}


def get_config(name: str = "base") -> ConfigDict:
    preset, changes = variant(VARIANTS, name)
    return new_config(preset, SHARED, changes)
