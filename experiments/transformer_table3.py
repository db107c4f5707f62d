"""Table 3 of Vaswani et al. 2017. Its row B narrows the keys alone; here the values narrow with them."""

from ablation_scales import seeds, translator

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base = translator(scale)
    layers, width, heads = base.model.num_layers, base.model.width, base.model.num_heads
    arms = {
        "base": {},
        "one head": {"model.num_heads": 1},
        "4x the heads": {"model.num_heads": 4 * heads},
        "keys 1/4 the size": {"model.head_size": width // heads // 4},
        "shallower": {"model.num_layers": max(layers // 3, 1)},
        "deeper": {"model.num_layers": layers + max(layers // 3, 1)},
        "no dropout": {"model.dropout": 0.0},
        "learned positions": {"model.positions.kind": "learned"},
    }
    if scale == "tiny":  # It has one layer, and no dropout.
        del arms["shallower"], arms["no dropout"]
    return tfx_jax.Experiment(
        question="Which parts of the Transformer matter for translation?",
        base=base,
        arms=arms,
        seeds=seeds(scale, cpu=4),
        also=("bleu",),
    )
