"""What is true of a metric wherever it is measured or read."""

import math
from typing import Any


def scores(metrics: dict[str, Any]) -> dict[str, float]:
    """Without counts and signatures."""
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def lower_is_better(metric: str) -> bool:
    return metric.endswith(("loss", "perplexity", "bits_per_byte"))


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))  # Beyond that, a float overflows.
