"""Loss against model size on equal data (Kaplan et al. 2020), in the form of Hoffmann et al. 2022."""

from typing import Any

import numpy as np
from ablation_scales import BOOKS, QUICK, language_model, seeds
from scipy import optimize

import tfx_jax


def get_config(scale: str = "cpu") -> tfx_jax.Experiment:
    widths = {"tiny": (8, 16, 32, 64), "cpu": (16, 24, 32, 48, 64, 96), "paper": (256, 384, 512, 768, 1024, 1536)}
    base = language_model(scale)
    if scale == "cpu":
        tfx_jax.override(base, BOOKS | QUICK | {"train.eval_every": None})
    return tfx_jax.Experiment(
        question="How does the loss fall as the model grows?",
        base=tfx_jax.override(base, {"model.num_heads": 8 if scale == "paper" else 2}),
        arms=tfx_jax.grid({"model.width": widths[scale]}),
        seeds=seeds(scale),
        analysis=fitted_law,
    )


def fitted_law(rows: list[dict[str, Any]]) -> str:
    def law(size: Any, floor: float, scale: float, exponent: float) -> Any:
        return floor + scale * size**-exponent

    sizes, losses = np.array([(row["parameters"], row["mean"]) for row in rows]).T
    fit, covariance = optimize.curve_fit(
        law, sizes, losses, (losses.min() / 2, 5, 0.2), bounds=(0, np.inf), maxfev=10**5
    )
    return (
        f"With N parameters, loss = {fit[0]:.2f} + {fit[1]:.3g} / N^{fit[2]:.2f}. The exponent's standard error is "
        f"{covariance[2, 2] ** 0.5:.2f}, and the largest residual {np.abs(law(sizes, *fit) - losses).max():.3f}."
    )
