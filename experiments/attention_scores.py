"""The ways to score a query against a key (Vaswani et al. 2017, section 3.2.1), with one wide head."""

from ablation_scales import language_model, seeds

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base = language_model(scale)
    if scale != "paper":  # Scaling matters when keys are long.
        base.model.num_heads = 1
    if scale == "cpu":
        base.data.length = 32
    return tfx_jax.Experiment(
        question="Does the dot product need its scaling, and do richer scores help?",
        base=base,
        arms={name: {"model.attention.score": name} for name in ("scaled_dot", "dot", "bilinear", "additive")},
        seeds=seeds(scale, cpu=5),
        also=("train_seconds",),
    )
