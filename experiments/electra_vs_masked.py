"""Replaced-token detection against masked LM at equal FLOPs (Clark et al. 2020, figure 4)."""

from ablation_scales import encoder, encoder_task, seeds, task_metric

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base = encoder(scale, "electra")
    if scale != "paper":
        base.objective.replaced_token.generator_size = 0.5
    masked = {"objective.name": "masked", "objective.masked.mask_share": 0.8, "objective.masked.random_share": 0.1}
    return tfx_jax.Experiment(
        question="Does judging every token teach more than predicting a few?",
        base=base,
        then=[encoder_task(scale)],
        arms={"masked LM": masked, "ELECTRA": {}},
        seeds=seeds(scale, cpu=4),
        budget="flops",
        metric=task_metric(scale),
        also=("loss",),
    )
