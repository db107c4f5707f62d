"""Where the norm goes (Xiong et al. 2020) and what it averages over (Shen et al. 2020), in an encoder."""

from ablation_scales import encoder, seeds

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base = tfx_jax.override(encoder(scale, "roberta"), {"train.accumulation": 1})
    if scale == "cpu":  # Post-norm's trouble is with depth, under Adam.
        tfx_jax.override(base, tfx_jax.size(4, 48, 3) | {"optimizer.name": "adamw", "train.steps": 400})
        base.optimizer.learning_rate = 3e-3
    return tfx_jax.Experiment(
        question="Norm after or before each sublayer, and over the token or the batch?",
        base=base,
        arms={
            f"{place}, {kind}": {"model.norm.placement": place, "model.norm.kind": kind}
            for kind in ("layer", "batch")
            for place in ("post", "pre")
        },
        seeds=seeds(scale),
        rate_factors=(1 / 3, 1, 3),
    )
