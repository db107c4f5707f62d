"""ELECTRA (Clark et al. 2020, table 6). All but `tiny` need `data.train`."""

from ml_collections import ConfigDict

from tfx_jax import new_config, size, tiny, variant

SHARED = {
    "data.tokenizer": "wordpiece:30522",
    "data.lowercase": True,
    "data.length": 512,
    "model.max_length": 512,
    "optimizer.schedule": "linear",
    "optimizer.learning_rate": 2e-4,
    "optimizer.warmup_steps": 10_000,
    "optimizer.beta2": 0.999,
    "optimizer.epsilon": 1e-6,
    "optimizer.weight_decay": 0.01,
}
SMALL = {
    "model.embedding.width": 128,
    "data.length": 128,
    "train.steps": 1_000_000,
    "train.batch_size": 128,
    "optimizer.learning_rate": 5e-4,
}
BASE = {"objective.replaced_token.generator_size": 1 / 3, "train.steps": 766_000, "train.batch_size": 256}
LARGE = {"objective.masked.rate": 0.25, "train.steps": 400_000, "train.batch_size": 2048, "train.accumulation": 8}
VARIANTS = {
    "tiny": tiny("wordpiece:1024") | {"objective.replaced_token.generator_size": 0.5},
    "small": size(12, 256, 4) | SMALL,
    "base": size(12, 768, 12) | BASE,
    "large": size(24, 1024, 16) | LARGE,
}


def get_config(name: str = "small") -> ConfigDict:
    return new_config("electra", SHARED, variant(VARIANTS, name))
