"""BERT (Devlin et al. 2019, section 3 and appendix A.2). All but `tiny` need `data.train`.

The paper takes 90% of its steps at 128 tokens, as here. For the rest, start a run with `init` and `data.length=512`.
"""

from ml_collections import ConfigDict

from tfx_jax import new_config, size, tiny, variant

SHARED = {
    "data.tokenizer": "wordpiece:30522",
    "data.lowercase": True,
    "data.length": 128,
    "model.max_length": 512,
    "train.steps": 900_000,
    "train.batch_size": 256,
    "optimizer.schedule": "linear",
    "optimizer.learning_rate": 1e-4,
    "optimizer.warmup_steps": 10_000,
    "optimizer.beta2": 0.999,
    "optimizer.epsilon": 1e-6,
    "optimizer.weight_decay": 0.01,
}
VARIANTS = {"tiny": tiny("wordpiece:1024"), "base": size(12, 768, 12), "large": size(24, 1024, 16)}


def get_config(name: str = "base") -> ConfigDict:
    return new_config("bert", SHARED, variant(VARIANTS, name))
