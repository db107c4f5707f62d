"""Whether the parts of `gpt_fast.py` pay in translation (`translation`) and in masked-LM pre-training (`masked`).

Each arm is a short run, judged on text that is held out of its training data.
"""

import tfx_jax

SWIGLU = {"model.feed_forward.activation": "swiglu", "model.feed_forward.width": 176}  # About as many parameters.
GELU = {"model.feed_forward.activation": "gelu"}
USUAL_RATES = {"optimizer.embedding_rate": 1, "optimizer.momentum": 0.95}
FAST_RATES = {"optimizer.embedding_rate": 3, "optimizer.momentum": 0.9}
FAST_RATES |= {"optimizer.learning_rate": 7e-3, "optimizer.decay_share": 1.0}
MULTI30K = "{data}/multi30k/tok/train.en.gz,{data}/multi30k/tok/train.de.gz"
TASKS = {
    "translation": (
        "transformer:multi30k_cpu",
        {"data.train": MULTI30K, "data.bleu_words": "split", "train.epochs": 2, "decoding.beams": 1} | FAST_RATES,
        {"with SwiGLU": SWIGLU, "with the usual rates": USUAL_RATES},
    ),
    "masked": (
        "roberta:mini",
        {"data.train": "{data}/books_en/train-*", "data.holdout": 0.005, "train.steps": 1000},
        {
            "with GELU": GELU,
            "with the usual rates": USUAL_RATES | {"optimizer.schedule": "linear"},
            "with BERT's head": {"model.head.transform": True},
        },
    ),
}
TINY = tfx_jax.tiny("wordpiece:1024") | {"train.steps": 40, "model.num_layers": 1}


def get_config(task: str = "masked") -> tfx_jax.Experiment:
    name, changes, arms = tfx_jax.variant(TASKS | {"tiny": ("roberta:mini", TINY, {"with GELU": GELU})}, task)
    return tfx_jax.Experiment(
        question=f"Which parts of the fast recipe pay in {name}?",
        base=tfx_jax.override(tfx_jax.load_config(name), changes),
        arms={"fast rates": {}} | arms,
        seeds=3,
    )
