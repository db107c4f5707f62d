"""The full softmax against sampled ones (Jean et al. 2015). All are scored with the full one."""

from ablation_scales import BOOKS, language_model, seeds

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    words = {"tiny": {"data.tokenizer": "bpe:2048"}, "cpu": BOOKS | {"data.tokenizer": "bpe:8192"}, "paper": {}}
    base = tfx_jax.override(language_model(scale), words[scale])
    if scale == "cpu":
        tfx_jax.override(base, {"train.steps": 250, "train.eval_every": None})
    counts = (8192, 1024) if scale == "paper" else (512, 64)
    return tfx_jax.Experiment(
        question="How much loss does a sampled softmax cost, and how much time does it save?",
        base=base,
        arms={"full": {}} | {f"{count} samples": {"objective.sampled_softmax": count} for count in counts},
        seeds=seeds(scale),
        also=("train_seconds",),
    )
