"""Scores, and how much they would vary on another sample of the same size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from isthmus.report.baselines import Contender
from isthmus.report.findings import Findings
from isthmus.training.metrics import RANKINGS, Score, score, score_predictions, scored_apart

_AT_ONCE = 50
"""Resamples that are scored together: enough to vectorise, and few enough to stay in cache."""

Weighted = Callable[[np.ndarray], np.ndarray]
"""One target's score in each resample, from `[rows, resamples]` counts of how often each row was drawn."""


@dataclass(frozen=True, eq=False)
class Result:
    contender: Contender
    score: Score
    by_target: list[float | None]
    resampled: np.ndarray  # The score in each resample, or NaN.


def judge(findings: Findings, contenders: Sequence[Contender]) -> list[Result]:
    """Score all contenders on the same resamples, so that their differences can be compared too."""
    targets, labels, folds = findings.dataset.targets, findings.labels, findings.fold_sizes
    answers = [answers_of(findings, contender.predictions) for contender in contenders]
    # The work grows with labels times resamples.
    rounds = int(np.clip(2e7 / max(np.isfinite(labels).sum(), 1), 200, 1000)) // _AT_ONCE
    scorers = [weighted_scorer(targets.metric, labels, each, folds) for each in answers]
    # Replicates are drawn together: as independent rows they would narrow the interval.
    groups, random = findings.groups, np.random.default_rng(0)
    size, resampled = groups.max() + 1, []
    for _ in range(rounds):
        draws = [np.bincount(random.integers(size, size=size), minlength=size) for _ in range(_AT_ONCE)]
        weights = np.stack(draws, axis=1, dtype=np.float32)[groups]
        resampled.append([scorer(weights) for scorer in scorers])
    return [
        Result(
            contender,
            score_predictions(targets, contender.predictions, labels, findings.relations, folds),
            [
                score(targets.metric, labels[:, [n]], its[:, [n]], [""], folds).value
                for n in range(labels.shape[1])
            ],
            its_resamples,
        )
        for contender, its, its_resamples in zip(contenders, answers, np.hstack(resampled), strict=True)
    ]


def interval(resampled: np.ndarray) -> tuple[float, float] | None:
    """The middle 95% of the resamples that have a score."""
    defined = resampled[~np.isnan(resampled)]
    if not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return low, high


def answers_of(findings: Findings, predictions: np.ndarray) -> np.ndarray:
    """What the metric compares with the labels. A value that keeps a bound counts as the bound itself."""
    targets, labels = findings.dataset.targets, findings.labels
    if targets.task == "multiclass":
        return predictions.argmax(1, keepdims=True)
    if targets.task == "binary":
        return predictions > 0.5 if targets.metric == "accuracy" else predictions
    return np.where(findings.relations * (predictions - labels) > 0, labels, predictions)


def weighted_scorer(
    metric: str, labels: np.ndarray, answers: np.ndarray, folds: Sequence[int] = ()
) -> Weighted:
    """`metrics.score` of many resamples at once. Sorting only once makes it fast enough for a bootstrap."""
    if len(parts := scored_apart(metric, folds)) > 1:
        each = [(weighted_scorer(metric, labels[rows], answers[rows]), rows) for rows in parts]
        return lambda weights: _mean([scorer(weights[rows]) for scorer, rows in each], weights)
    columns = []
    for truth, answer in zip(labels.T, answers.T, strict=True):
        if len(rows := np.flatnonzero(~np.isnan(truth))):
            prepare = _ranking if metric in RANKINGS else _averaging
            columns.append(prepare(metric, rows, truth[rows].astype(np.float64), answer[rows]))

    def scorer(weights: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return _mean([column(weights) for column in columns], weights)

    return scorer


def _mean(scores: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """In each resample, the mean of the scores that exist."""
    table = np.array(scores).reshape(-1, weights.shape[1])
    with np.errstate(invalid="ignore"):
        return np.nansum(table, 0) / (~np.isnan(table)).sum(0)


def _averaging(metric: str, rows: np.ndarray, truth: np.ndarray, answer: np.ndarray) -> Weighted:
    values = (truth - answer) ** 2 if metric == "rmse" else truth == answer

    def column(weights: np.ndarray) -> np.ndarray:
        drawn = weights[rows]
        mean = np.einsum("r,rs->s", values, drawn) / drawn.sum(0)
        return np.sqrt(mean) if metric == "rmse" else mean

    return column


def _ranking(metric: str, rows: np.ndarray, truth: np.ndarray, answer: np.ndarray) -> Weighted:
    order = np.argsort(-answer)
    rows, keys, positive = rows[order], -answer[order], truth[order] == 1
    hits, misses = rows[positive], rows[~positive]
    # For each positive: the negatives above it, those above or level with it, and such positives.
    above, level = (keys[~positive].searchsorted(keys[positive], side) for side in ("left", "right"))
    peers = keys[positive].searchsorted(keys[positive], "right")

    def column(weights: np.ndarray) -> np.ndarray:
        drawn, negatives = weights[hits], _running_totals(weights[misses])
        if metric == "rocauc":
            merit = 1 - (negatives[above] + negatives[level]) / (2 * negatives[-1])
        else:
            found = _running_totals(drawn)[peers]
            merit = found / np.maximum(found + negatives[level], 1)
        return np.where(negatives[-1] > 0, (merit * drawn).sum(0) / drawn.sum(0), np.nan)

    return column


def _running_totals(weights: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(weights) + 1, weights.shape[1]), weights.dtype)
    weights.cumsum(0, out=totals[1:])
    return totals
