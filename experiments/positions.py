"""Position schemes, tested on rows four times as long as they were trained on (Press et al. 2022)."""

from ablation_scales import language_model, seeds

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base, kinds = language_model(scale), ("learned", "sinusoidal", "rotary", "relative", "alibi", "none")
    tfx_jax.override(base, {"data.test_length": 4 * base.data.length, "model.max_length": None})
    base.model.positions.max_distance = base.data.length  # So that training reaches T5's last bucket.
    base.model.embedding.scale = True  # Or sinusoids would drown the tokens.
    return tfx_jax.Experiment(
        question="Which positions still work on longer texts? Validation is at the training length.",
        base=base,
        arms={kind: {"model.positions.kind": kind} for kind in kinds},
        seeds=seeds(scale),
        also=("valid/loss",),
    )
