"""A decoder that may see the future learns to copy it: its loss collapses, and it cannot write."""

from ablation_scales import seeds, translator

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    return tfx_jax.Experiment(
        question="What is the decoder's causal mask for?",
        base=translator(scale),
        arms={"masked": {}, "no mask": {"model.causal": False}},
        seeds=seeds(scale),
        metric="chrf",
        also=("bleu", "loss"),
    )
