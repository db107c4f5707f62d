"""The Transformer against what came before it, at equal size and data, each at its best rate."""

from ablation_scales import language_model, seeds

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    older = {"model.positions.kind": "none", "model.init.embedding_std": 1.0, "model.head.tied": False}
    return tfx_jax.Experiment(
        question="Attention, recurrence or convolution, for a language model?",
        base=language_model(scale),
        arms={
            "transformer": {},
            "rnn": older | {"model.kind": "rnn"},
            "lstm": older | {"model.kind": "lstm"},
            "convolution": older | {"model.kind": "convolution", "model.kernel_size": 5},
        },
        seeds=seeds(scale),
        match_parameters=None if scale == "tiny" else "model.width",
        rate_factors=(1.0,) if scale == "tiny" else (0.5, 1, 2, 4, 8),
        also=("bits_per_byte", "train_seconds"),
    )
