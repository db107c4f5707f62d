"""Our fastest recipe to a given loss: the speedrun block with a gated feed-forward layer, trained with Muon.

`tiny` and `cpu` are sized for about a megabyte of characters, in seconds and in minutes. `gpu` is for about 20 million
tokens. All but `tiny` need `data.train`. experiments/fast_recipe.py shows what each part is worth.
"""

from ml_collections import ConfigDict

import tfx_jax

SHARED = {
    "model.feed_forward.activation": "swiglu",
    "optimizer.name": "muon",
    "optimizer.embedding_rate": 15,
    "optimizer.schedule": "constant_then_decay",
    "optimizer.decay_share": 0.7,
    "optimizer.warmup_steps": 10,
    "optimizer.weight_decay": 0.1,
    "decoding.temperature": 0.8,
}
CHARACTERS = {"data.tokenizer": "chars", "data.holdout": 0.1, "model.attention.qk_norm": False}
VARIANTS = {
    "tiny": CHARACTERS
    | tfx_jax.size(2, 64, 2)
    | {
        "data.train": "builtin:python-docs",
        "data.length": 64,
        "train.batch_size": 16,
        "train.steps": 310,
        "optimizer.learning_rate": 0.03,
        "optimizer.momentum": 0.85,
    },
    "cpu": CHARACTERS
    | tfx_jax.size(4, 96, 3)
    | {
        "data.length": 256,
        "train.batch_size": 8,
        "train.steps": 2500,
        "train.eval_every": 10_000,
        "optimizer.learning_rate": 0.012,
        "optimizer.momentum": 0.9,
        "optimizer.decay_share": 1.0,
        "optimizer.weight_decay": 0.2,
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
