"""Metrics, defined as OGB's evaluator defines them: the mean over tasks, without missing labels."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from isthmus.data.dataset import Targets
from isthmus.errors import IsthmusError

RANKINGS = ("rocauc", "ap")


class Bounds(NamedTuple):
    """A kept bound has no error, which lowers a score; so the score of the `exact` labels goes with it."""

    labels: int
    kept: int
    exact: float | None

    def __str__(self) -> str:
        exact = "there is no exact label" if self.exact is None else f"exact labels alone {self.exact:#.4g}"
        return f"{self.kept:,} of {self.labels:,} bounds kept, which count as no error; {exact}"


class Score(NamedTuple):
    """`value` is None if every task was `left_out`."""

    metric: str
    value: float | None
    left_out: Sequence[str] = ()
    bounds: Bounds | None = None

    def beats_or_ties(self, other: "Score") -> bool:
        """Without values to compare, a newer score counts as the better."""
        if self.value is None or other.value is None:
            return True
        return self.value <= other.value if self.metric == "rmse" else self.value >= other.value

    def __str__(self) -> str:
        value = "undefined" if self.value is None else f"{self.value:#.4g}"
        note = f" (left out, with one class or no labels: {', '.join(self.left_out)})"
        bounds = f" ({self.bounds})"
        return f"{self.metric} {value}{note if self.left_out else ''}{bounds if self.bounds else ''}"


def score_predictions(
    targets: Targets,
    predictions: np.ndarray,
    labels: np.ndarray,
    relations: np.ndarray | None = None,
    folds: Sequence[int] = (),
) -> Score:
    """The score of probabilities or values, as a run predicts them."""
    if failed := np.isnan(predictions).any(1).sum():
        raise IsthmusError(
            f"the model's output is NaN or infinite for {failed:,} of {len(predictions):,} graphs, so it "
            "can't be scored: their features hold NaN or huge values, or training diverged"
        )
    if targets.task == "multiclass":
        predictions = predictions.argmax(1, keepdims=True)
    elif targets.metric == "accuracy":
        predictions = predictions > 0.5
    if relations is None or not (bound := (relations != 0) & ~np.isnan(labels)).any():
        return score(targets.metric, labels, predictions, targets.names, folds)
    kept = bound & (relations * (predictions - labels) >= 0)
    exact = score(targets.metric, np.where(bound, np.nan, labels), predictions, targets.names)
    whole = score(targets.metric, labels, np.where(kept, labels, predictions), targets.names)
    return whole._replace(bounds=Bounds(int(bound.sum()), int(kept.sum()), exact.value))


def score(
    metric: str, labels: np.ndarray, predictions: np.ndarray, names: Sequence[str], folds: Sequence[int] = ()
) -> Score:
    """Both arrays are `[graphs, tasks]`. Predictions are ranks, classes or values, as the metric needs.

    `folds` has the lengths of the runs of rows that different models predicted.
    """
    if len(parts := scored_apart(metric, folds)) > 1:
        each = [score(metric, labels[rows], predictions[rows], names) for rows in parts]
        defined = [one.value for one in each if one.value is not None]
        never = tuple(name for name in names if all(name in one.left_out for one in each))
        return Score(metric, float(np.mean(defined)) if defined else None, never)
    values, left_out = [], []
    for name, truth, predicted in zip(names, labels.T, predictions.T, strict=True):
        present = ~np.isnan(truth)
        truth, predicted = truth[present].astype(np.float64), predicted[present]
        if len(np.unique(truth)) < (2 if metric in RANKINGS else 1):
            left_out.append(name)
        else:
            values.append(METRICS[metric](truth, predicted))
    return Score(metric, float(np.mean(values)) if values else None, tuple(left_out))


def scored_apart(metric: str, folds: Sequence[int]) -> list[slice]:
    """The rows whose scores are averaged. Models differ in calibration, so their outputs share no ranking."""
    if metric not in RANKINGS or len(folds) < 2:
        return [slice(None)]
    return [slice(start, stop) for start, stop in pairwise(accumulate(folds, initial=0))]


def counts_above(labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the negatives at or above each distinct score, from the highest down."""
    _, level = np.unique(-scores, return_inverse=True)
    return np.bincount(level, labels).cumsum(), np.bincount(level, 1 - labels).cumsum()


def _roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = counts_above(labels, scores)
    return float(np.trapezoid(np.r_[0, positives / positives[-1]], np.r_[0, negatives / negatives[-1]]))


def _average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = counts_above(labels, scores)
    return np.diff(positives, prepend=0) @ (positives / (positives + negatives)) / positives[-1]


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "rocauc": _roc_auc,
    "ap": _average_precision,
    "accuracy": lambda labels, classes: np.mean(labels == classes),
    "rmse": lambda labels, values: np.sqrt(np.mean((labels - values) ** 2)),
}
