"""RoBERTa's two changes to BERT's objective (Liu et al. 2019, tables 1 and 2), judged after fine-tuning."""

from ablation_scales import encoder, encoder_task, seeds, task_metric

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base = encoder(scale, "bert")
    if scale == "cpu":  # A text that is read several times, or static masks would never repeat.
        tfx_jax.override(base, {"data.train": "{data}/wikitext2/valid.txt.gz", "objective.masked.copies": 1})
    no_pairs, dynamic = {"objective.masked.pairs": "none"}, {"objective.masked.copies": None}
    return tfx_jax.Experiment(
        question="Does BERT need next-sentence prediction, and do fresh masks help?",
        base=base,
        then=[encoder_task(scale)],
        arms={"bert": {}, "no next sentence": no_pairs, "dynamic masks": dynamic, "both": no_pairs | dynamic},
        seeds=seeds(scale),
        metric=task_metric(scale),
        also=("loss",),
    )
