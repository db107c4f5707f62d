"""BART's five noises, and the released mix (Lewis et al. 2020, table 1), judged after fine-tuning."""

from ablation_scales import seeds, text_to_text

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    base, task = text_to_text(scale, "bart")
    noises = {
        "infilling": {"infilling": 0.3},
        "masking": {"masking": 0.15},
        "deletion": {"deletion": 0.15},
        "rotation": {"rotation": True},
        "sentence shuffling": {"permutation": True},
        "infilling and shuffling": {"infilling": 0.3, "permutation": True},
    }
    tfx_jax.override(base, {"objective.denoising.infilling": 0.0, "objective.denoising.permutation": False})
    return tfx_jax.Experiment(
        question="Which noise teaches the most that a translator can use?",
        base=base,
        then=[task],
        arms={
            name: {f"objective.denoising.{key}": value for key, value in noise.items()}
            for name, noise in noises.items()
        },
        seeds=seeds(scale),
        budget="flops",
        also=("bleu",),
    )
