"""The LSTM encoder-decoder, what attention added to it (Bahdanau et al. 2015), and what replaced it."""

from ablation_scales import seeds, translator

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base = translator(scale)
    if scale == "cpu":
        base.train.steps = 800
    lstm = {"model.kind": "lstm", "model.positions.kind": "none", "model.num_heads": 1, "model.norm.placement": "pre"}
    return tfx_jax.Experiment(
        question="Does a translator need attention, and does it need anything else?",
        base=base,
        arms={
            "lstm": lstm | {"model.cross_attention": False},
            "lstm with attention": lstm,
            "convolution": {"model.kind": "convolution", "model.norm.placement": "pre"},
            "transformer": {},
        },
        seeds=seeds(scale),
        metric="chrf" if scale == "tiny" else "bleu",
        also=("loss", "train_seconds"),
    )
