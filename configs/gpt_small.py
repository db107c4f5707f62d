"""A small GPT that learns Python from the standard library, in a few minutes on a laptop."""

from ml_collections import ConfigDict

import tfx_jax


def get_config() -> ConfigDict:
    return tfx_jax.new_config(
        "speedrun",
        {
            "data.train": "builtin:python-stdlib",
            "data.tokenizer": "bpe:2048",
            "data.holdout": 0.03,
            "data.length": 128,
            "model.num_layers": 3,
            "model.width": 128,
            "model.num_heads": 4,
            "model.feed_forward.activation": "swiglu",
            "train.steps": 1500,
            "train.batch_size": 16,
            "train.eval_every": 500,
            "train.checkpoint_every": 500,
            "optimizer.name": "muon",
            "optimizer.learning_rate": 0.01,
            "optimizer.embedding_rate": 15,
            "optimizer.schedule": "constant_then_decay",
            "optimizer.decay_share": 1.0,
            "optimizer.momentum": 0.9,
            "optimizer.warmup_steps": 10,
            "optimizer.weight_decay": 0.05,
            "decoding.temperature": 0.8,
            "decoding.top_k": 40,
            "sample_prompt": "def read(self, path):",
        },
    )
