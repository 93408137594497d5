"""Metrics, defined as OGB's evaluator defines them: the mean over tasks, without missing labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Score(NamedTuple):
    """`value` is None if every task was `left_out`."""

    metric: str
    value: float | None
    left_out: Sequence[str] = ()

    def beats_or_ties(self, other: "Score") -> bool:
        """Without values to compare, a newer score counts as the better."""
        if self.value is None or other.value is None:
            return True
        return self.value <= other.value if self.metric == "rmse" else self.value >= other.value

    def __str__(self) -> str:
        value = "undefined" if self.value is None else f"{self.value:#.4g}"
        note = f" (left out, with one class or no labels: {', '.join(self.left_out)})"
        return f"{self.metric} {value}{note if self.left_out else ''}"


def score(metric: str, labels: np.ndarray, predictions: np.ndarray, names: Sequence[str]) -> Score:
    """Both arrays are `[graphs, tasks]`. Predictions are ranks, classes or values, as the metric needs."""
    values, left_out = [], []
    for name, truth, predicted in zip(names, labels.T, predictions.T, strict=True):
        present = ~np.isnan(truth)
        truth, predicted = truth[present].astype(np.float64), predicted[present]
        if len(np.unique(truth)) < (2 if metric in ("rocauc", "ap") else 1):
            left_out.append(name)
        else:
            values.append(METRICS[metric](truth, predicted))
    return Score(metric, float(np.mean(values)) if values else None, tuple(left_out))


def _counts_above(labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the negatives at or above each distinct score, from the highest down."""
    _, level = np.unique(-scores, return_inverse=True)
    return np.bincount(level, labels).cumsum(), np.bincount(level, 1 - labels).cumsum()


def _roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = _counts_above(labels, scores)
    return float(np.trapezoid(np.r_[0, positives / positives[-1]], np.r_[0, negatives / negatives[-1]]))


def _average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = _counts_above(labels, scores)
    return np.diff(positives, prepend=0) @ (positives / (positives + negatives)) / positives[-1]


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "rocauc": _roc_auc,
    "ap": _average_precision,
    "accuracy": lambda labels, classes: np.mean(labels == classes),
    "rmse": lambda labels, values: np.sqrt(np.mean((labels - values) ** 2)),
}
