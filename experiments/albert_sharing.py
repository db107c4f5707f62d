"""ALBERT's shared layers and narrow embeddings (Lan et al. 2020, tables 3 and 4)."""

from ablation_scales import encoder, seeds

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base = tfx_jax.override(encoder(scale, "albert"), {"model.share": "none", "model.embedding.width": None})
    if scale != "paper":
        tfx_jax.override(base, {"model.num_layers": 2 if scale == "tiny" else 3, "objective.masked.pairs": "none"})
    if scale == "cpu":
        tfx_jax.override(base, {"model.norm.placement": "pre", "train.steps": 600})
    arms = {f"share {part}": {"model.share": part} for part in ("none", "attention", "feed_forward", "all")}
    return tfx_jax.Experiment(
        question="What does it cost to share layers' weights, or to narrow the embeddings?",
        base=base,
        arms=arms | {"embeddings 1/4 as wide": {"model.embedding.width": base.model.width // 4}},
        seeds=seeds(scale),
    )
