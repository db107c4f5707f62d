"""nanoGPT's two character-level recipes for Tiny Shakespeare. Give the text as `data.train`."""

from ml_collections import ConfigDict

import tfx_jax

SHARED = {
    "data.tokenizer": "chars",
    "data.holdout": 0.1,
    "model.bias": False,
    "model.feed_forward.activation": "gelu",
    "optimizer.learning_rate": 1e-3,
    "optimizer.final_rate": 0.1,
    "optimizer.beta2": 0.99,
    "decoding.temperature": 0.8,
}
VARIANTS = {
    "cpu": {
        "model.num_layers": 4,
        "model.width": 128,
        "model.num_heads": 4,
        "data.length": 64,
        "train.batch_size": 12,
        "train.steps": 2000,
        "train.eval_every": 2000,
    },
    "gpu": {
        "model.num_layers": 6,
        "model.width": 384,
        "model.num_heads": 6,
        "model.dropout": 0.2,
        "data.length": 256,
        "train.batch_size": 64,
        "train.steps": 5000,
        "train.eval_every": 250,
        "train.best_metric": "loss",
    },
}


def get_config(variant: str = "cpu") -> ConfigDict:
    return tfx_jax.new_config("gpt2", SHARED, tfx_jax.variant(VARIANTS, variant))
