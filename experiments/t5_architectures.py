"""Architectures by objectives at equal FLOPs (Raffel et al. 2020, table 2), judged after fine-tuning."""

from ablation_scales import seeds, text_to_text

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base, task = text_to_text(scale, "t5")
    arms = {}
    for objective in ("span", "prefix_lm"):
        for architecture in ("encoder_decoder", "prefix_lm", "decoder"):
            # One stack holds both texts in one row.
            rows = [
                {}
                if architecture == "encoder_decoder"
                else {"data.length": stage.data.length + (stage.data.source_length or stage.data.length)}
                for stage in (base, task)
            ]
            first = {"model.architecture": architecture, "objective.name": objective}
            arms[f"{architecture} on {objective}"] = [first | rows[0], rows[1]]
    return tfx_jax.Experiment(
        question="Two stacks or one, and filling spans or continuing a prefix?",
        base=base,
        then=[task],
        arms=arms,
        seeds=seeds(scale),
        budget="flops",
        metric="chrf",
        also=("bleu",),
    )
