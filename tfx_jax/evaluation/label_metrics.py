"""Scores for labels, numbers and tags."""

import warnings
from collections.abc import Sequence

import numpy as np

from tfx_jax.objectives.tag import entities


def class_metrics(outputs: list[int], references: list[int], positive: int | None) -> dict[str, float]:
    """F1 is that of the `positive` label if there is one, and otherwise the mean over labels."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    labels = None if positive is None else [positive]
    with warnings.catch_warnings(action="ignore"):  # About a label that is never predicted, which scores 0.
        return {
            "f1": float(f1_score(references, outputs, labels=labels, average="macro", zero_division=0)),
            "matthews": float(matthews_corrcoef(references, outputs)),
        }


def correlations(outputs: list[float], references: list[float]) -> dict[str, float]:
    """Both are 0 where either side is constant."""
    from scipy import stats

    if np.ptp(outputs) == 0 or np.ptp(references) == 0:
        return {"pearson": 0.0, "spearman": 0.0}
    return {
        "pearson": float(stats.pearsonr(outputs, references).statistic),
        "spearman": float(stats.spearmanr(outputs, references).statistic),
    }


def entity_metrics(outputs: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """An entity counts only if its type and both its ends are right."""
    ours, theirs = ({(i, *e) for i, tags in enumerate(side) for e in entities(tags)} for side in (outputs, references))
    right = len(ours & theirs)
    return {
        "precision": right / max(len(ours), 1),
        "recall": right / max(len(theirs), 1),
        "f1": 2 * right / max(len(ours) + len(theirs), 1),
    }
