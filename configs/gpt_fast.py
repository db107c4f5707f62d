"""Our fastest recipe to a given loss: the speedrun block, trained with Muon.

`cpu` is sized for about a megabyte of characters, and `gpu` for about 20 million tokens. Both need `data.train`.
"""

from ml_collections import ConfigDict

import tfx_jax

SHARED = {
    "optimizer.name": "muon",
    "optimizer.learning_rate": 6e-3,
    "optimizer.embedding_rate": 15,
    "optimizer.schedule": "constant_then_decay",
    "optimizer.decay_share": 0.7,
    "optimizer.warmup_steps": 10,
    "optimizer.weight_decay": 0.1,
    "decoding.temperature": 0.8,
}
VARIANTS = {
    "tiny": {
        "data.train": "builtin:python-docs",
        "data.tokenizer": "chars",
        "data.length": 64,
        "model.num_layers": 2,
        "model.width": 64,
        "model.num_heads": 2,
        "train.batch_size": 16,
        "train.steps": 300,
    },
    "cpu": {
        "data.tokenizer": "chars",
        "data.holdout": 0.1,
        "data.length": 128,
        "model.num_layers": 3,
        "model.width": 128,
        "model.num_heads": 4,
        "train.batch_size": 16,
        "train.steps": 1500,
        "train.eval_every": 1500,
    },
    "gpu": {
        "data.tokenizer": "hf:openai-community/gpt2",
        "data.length": 1024,
        "model.num_layers": 12,
        "model.width": 768,
        "model.num_heads": 6,
        "model.head.logit_cap": 15,
        "train.batch_size": 32,
        "train.steps": 680,
        "optimizer.learning_rate": 4e-3,
        "optimizer.embedding_rate": 50,
        "optimizer.weight_decay": 0.0,
    },
}


def get_config(variant: str = "cpu") -> ConfigDict:
    return tfx_jax.new_config("speedrun", SHARED, tfx_jax.variant(VARIANTS, variant))
