"""The score beside the baselines', and what to conclude from that."""

from collections.abc import Sequence

import numpy as np

from isthmus.report.findings import Findings
from isthmus.report.markup import Markup, count, join, note, shorten, table, tag
from isthmus.report.plot import Axis
from isthmus.report.scoring import Result, interval
from isthmus.training.metrics import RANKINGS

METRIC_NAMES = {"rocauc": "ROC-AUC", "ap": "Average precision", "accuracy": "Accuracy", "rmse": "RMSE"}
_MEANINGS = {
    "rocauc": "ROC-AUC is the chance that a positive is ranked above a negative: 0.5 is guessing, 1 perfect.",
    "ap": "Average precision is the share of positives at the top of the ranking: higher is better.",
    "accuracy": "Accuracy is the share of labels that are predicted correctly: higher is better.",
    "rmse": "RMSE is the root-mean-square error, in the labels' units: lower is better.",
}
_WHERE = {"test": "the test split", "valid": "the validation split", "cross-validation": "the held-out folds"}
_LOGS = {"log10": "log10 of the input's values", "neglog10": "−log10 of the input's values"}
FEWEST_GROUPS = 10
"""With fewer, a bootstrap interval is too narrow to believe."""


def number(value: float | None) -> str:
    """Four significant digits, as the command line prints a score."""
    return "−" if value is None else f"{value:#.4g}".rstrip(".")


def summary(findings: Findings, results: Sequence[Result]) -> Markup:
    model, metric = results[0], findings.dataset.targets.metric
    where = _WHERE[findings.scored_on]
    if model.score.value is None:
        lacks = "only one class, or no labels" if metric in RANKINGS else "no labels"
        return tag("p", f"There is no {METRIC_NAMES[metric]}: every target has {lacks} in {where}.")

    labels, groups = _evidence(findings, model)
    enough = groups >= FEWEST_GROUPS
    ranges = [interval(result.resampled) if enough else None for result in results]
    headline = tag(
        "div",
        tag("div", f"{METRIC_NAMES[metric]} on {where}"),
        tag("div", number(model.score.value), class_="big"),
        tag("div", f"95% interval {_span(ranges[0])}" if ranges[0] else "Too few for an interval"),
        tag("div", f"from {count(labels, 'label')}"),
        class_="headline",
    )
    verdicts = [verdict(model, other, enough) for other in results[1:]]
    ends = [end for range_ in ranges for end in range_ or ()]
    axis = Axis.around("", [*ends, *(result.score.value or 0 for result in results)])
    bounds = ["Bounds kept", "Exact labels alone"] if model.score.bounds else []
    header = ["Predictor", METRIC_NAMES[metric], "95% interval", *bounds, ""]
    rows = [_row(result, range_, axis) for result, range_ in zip(results, ranges, strict=True)]
    unit = "structures" if findings.molecular else "graphs"
    resampling = (
        f"The intervals, and the ranges of the differences, hold 95% of {len(model.resampled):,} bootstrap "
        f"resamples of the {groups:,} scored {unit}, with replicates drawn together. They leave out the "
        "luck of training."
    )
    return join(
        [
            tag("div", headline, tag("div", *verdicts, class_="verdicts"), class_="summary"),
            table(header, rows, "scores"),
            note(_MEANINGS[metric], *_caveats(findings, model), resampling if enough else ""),
            note(*(result.contender.method for result in results)),
        ]
    )


def verdict(model: Result, other: Result, enough: bool) -> Markup:
    """Whether the model is ahead in nearly all resamples. Two intervals can overlap although it is."""
    rival = other.contender.phrase
    lead = (model.resampled - other.resampled) * (-1 if model.score.metric == "rmse" else 1)
    range_ = interval(lead) if enough else None
    if range_ is None:
        outcome, claim, reason = "level", f"There is too little data to compare the model with {rival}.", ""
    elif range_[0] > 0:
        outcome, claim = "better", f"The model beats {rival}."
        reason = "It is better by {} to {}.".format(*_sizes(range_))
        if other.contender.capped:
            reason += " A forest without the limits stated below may do better."
    elif range_[1] < 0:
        outcome, claim = "worse", f"The model does worse than {rival}."
        reason = "It is worse by {1} to {0}.".format(*_sizes(range_))
    else:
        outcome, claim = "level", f"The model doesn't clearly beat {rival}."
        reason = "It is anywhere from {} worse to {} better.".format(*_sizes(range_))
    return tag("p", tag("strong", claim), " ", reason, class_=outcome)


def by_target(findings: Findings, results: Sequence[Result]) -> Markup:
    targets, labels = findings.dataset.targets, findings.labels
    counts = {"Labels": np.isfinite(labels).sum(0)}
    if targets.task == "binary":
        counts["Positives"] = (labels == 1).sum(0)
    rows = [
        [shorten(name, 80), *(f"{each[column]:,}" for each in counts.values())]
        + [number(result.by_target[column]) for result in results]
        for column, name in enumerate(targets.names)
    ]
    return table(["Target", *counts, *(result.contender.name for result in results)], rows, "figures")


def _evidence(findings: Findings, model: Result) -> tuple[int, int]:
    """The numbers of labels and of groups that count towards the score."""
    present = np.isfinite(findings.labels[:, [value is not None for value in model.by_target]])
    return int(present.sum()), len(np.unique(findings.groups[present.any(1)]))


def _caveats(findings: Findings, model: Result) -> list[str]:
    targets, left_out, caveats = findings.dataset.targets, model.score.left_out, []
    if len(targets.names) > 1:
        caveats.append(f"It is the mean over {count(len(targets.names) - len(left_out), 'target')}.")
    elif targets.task == "binary":
        caveats.append(f"Of the labels, {(findings.labels == 1).sum():,} are positive.")
    if targets.metric in RANKINGS and len(findings.folds) > 1:
        caveats.append("Each fold is ranked by its own model, and the folds' scores are averaged.")
    if left_out:
        names = ", ".join(left_out[:8]) + (f" and {len(left_out) - 8:,} more" if len(left_out) > 8 else "")
        caveats.append(f"Left out, with one class or no labels: {names}.")
    if (log := findings.dataset.options.log) and targets.task == "regression":
        caveats.append(f"Labels and predictions are {_LOGS.get(log, '−log10 of mol/L, as in pIC50')}.")
    if model.score.bounds:
        caveats.append("A prediction on the right side of a bound keeps it, and has no error.")
    if findings.scored_on == "valid":
        caveats.append(
            "There is no test split. The epoch was chosen on these labels, which flatters the model."
        )
    return caveats


def _sizes(range_: tuple[float, float]) -> list[str]:
    """Both ends without their signs, to the decimal place that gives the larger two digits."""
    sizes = np.abs(range_)
    places = max(1 - int(np.floor(np.log10(sizes.max() or 1))), 0)
    return [f"{size:,.{places}f}" for size in sizes]


def _span(range_: tuple[float, float] | None) -> str:
    return "−" if range_ is None else f"{number(range_[0])} to {number(range_[1])}"


def _row(result: Result, range_: tuple[float, float] | None, axis: Axis) -> list[str]:
    score, value = result.score, result.score.value or 0
    centre, low, high = (f"{100 * x:.1f}%" for x in axis.fraction([value, *(range_ or (value, value))]))
    marks = tag("line", x1=low, x2=high, y1=8, y2=8), tag("circle", cx=centre, cy=8, r=5)
    picture = tag("svg", *marks, class_=f"range {result.contender.kind}", aria_hidden="true")
    bounds = score.bounds
    kept = [f"{bounds.kept:,} of {bounds.labels:,}", number(bounds.exact)] if bounds else []
    return [result.contender.name, number(value), _span(range_), *kept, picture]
