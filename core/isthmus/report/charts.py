"""Learning curves, and pictures of the predictions for each kind of task."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from isthmus.report.findings import Findings
from isthmus.report.markup import Markup, join, note, shorten, tag
from isthmus.report.plot import Axis, Plot, figure, svg, text
from isthmus.report.scoring import Result
from isthmus.report.summary import METRIC_NAMES, number
from isthmus.training.metrics import counts_above, scored_apart

MOST_TARGETS = 12
MOST_CLASSES = 20
MOST_POINTS = 2_000

Size = tuple[int, int]
_LARGE, _SMALL, _WIDE = (440, 400), (250, 235), (440, 280)

_BOUNDS = {
    -1: ("below", "Measured at most this", "m-4 0l7 -4v8z"),
    1: ("above", "Measured at least this", "m4 0l-7 -4v8z"),
}


def learning_curves(findings: Findings) -> Markup:
    metric = METRIC_NAMES[findings.dataset.targets.metric]
    figures = [
        _learning_curve(findings, "loss", "Training loss", "Loss"),
        _learning_curve(findings, "valid", "Score on validation data", metric),
    ]
    several = len(findings.histories) > 1
    return join([_gallery(figures), note("Each line is one member of the ensemble.") if several else ""])


def prediction_charts(findings: Findings, results: Sequence[Result]) -> Markup:
    targets = findings.dataset.targets
    if targets.task == "multiclass":
        return _confusion(findings)
    scored = [column for column, value in enumerate(results[0].by_target) if value is not None]
    most_labelled = sorted(scored, key=lambda column: np.isnan(findings.labels[:, column]).sum())
    shown, remarks = sorted(most_labelled[:MOST_TARGETS]), []
    size = _SMALL if len(shown) > 2 else _LARGE
    if len(shown) < len(scored):
        remarks.append(f"These are the {len(shown)} of {len(scored):,} targets with the most labels.")
    if targets.task == "binary":
        figures = [chart for column in shown for chart in _ranking_curves(findings, results, column, size)]
        remarks.append(f"The positive class is “{targets.classes[-1]}”.")
        if len(scored_apart(targets.metric, findings.fold_sizes)) > 1:
            remarks.append("Each line is one fold.")
    else:
        figures = [chart for column in shown for chart in _parity_plots(findings, results, column, size)]
        if (np.isfinite(findings.labels[:, shown]).sum(0) > MOST_POINTS).any():
            remarks.append(f"A plot shows at most {MOST_POINTS:,} points, taken at random.")
    return join([_gallery(figures, small=size == _SMALL), note(*remarks)])


def _gallery(figures: Sequence[Markup], small: bool = False) -> Markup:
    return tag("div", *figures, class_="gallery small" if small else "gallery")


def _learning_curve(findings: Findings, key: str, caption: str, title: str) -> Markup:
    curves = [np.array([epoch[key] for epoch in history], np.float64) for history in findings.histories]
    values = np.concatenate([[], *curves])
    if not np.isfinite(values).any():
        return Markup()
    epochs = Axis.around("Epoch", [1, max(map(len, curves))], whole=True)
    plot = Plot(epochs, Axis.around(title, values[np.isfinite(values)]), *_WIDE)
    for curve, best in zip(curves, findings.best_epochs, strict=True):
        known = np.flatnonzero(np.isfinite(curve))
        plot.line(known + 1, curve[known], "model" if len(curves) == 1 else "model thin")
        kept = known[known + 1 == best]
        plot.points(kept + 1, curve[kept], "kept")
    return plot.figure(caption, {"kept": "The epoch whose weights were kept"})


def _ranking_curves(findings: Findings, results: Sequence[Result], column: int, size: Size) -> list[Markup]:
    present = np.isfinite(findings.labels[:, column])
    truth = findings.labels[present, column]
    roc = Plot(Axis("False positive rate", 0, 1), Axis("True positive rate", 0, 1), *size)
    precision = Plot(Axis("Recall", 0, 1), Axis("Precision", 0, 1), *size)
    roc.line([0, 1], [0, 1], "trivial")
    precision.line([0, 1], [truth.mean()] * 2, "trivial")
    parts = scored_apart(findings.dataset.targets.metric, findings.fold_sizes)
    for contender, rows in product(reversed([result.contender for result in results[:-1]]), parts):
        known = present[rows]
        labels, ranks = findings.labels[rows, column][known], contender.predictions[rows, column][known]
        if len(np.unique(labels)) < 2:
            continue
        hits, misses = counts_above(labels, ranks)
        recall, kind = np.r_[0, hits / hits[-1]], contender.kind + " thin" * (len(parts) > 1)
        roc.line(np.r_[0, misses / misses[-1]], recall, kind)
        # Steps, whose area is the average precision. A straight line between two points would overstate it.
        rises = np.diff(recall) > 0
        steps = np.r_[0, recall[1:][rises]].repeat(2)[1:-1]
        precision.line(steps, (hits / (hits + misses))[rises].repeat(2), kind)
    legend = {result.contender.kind: result.contender.name for result in results[:-1]} | {"trivial": "Chance"}
    name = findings.dataset.targets.names[column]
    return [roc.figure("ROC", legend, name), precision.figure("Precision and recall", legend, name)]


def _parity_plots(findings: Findings, results: Sequence[Result], column: int, size: Size) -> Iterator[Markup]:
    rows = np.flatnonzero(np.isfinite(findings.labels[:, column]))
    rows = np.random.default_rng(0).permutation(rows)[:MOST_POINTS]
    measured, relations = findings.labels[rows, column], findings.relations[rows, column]
    predictions = [result.contender.predictions[rows, column] for result in results]
    values = [measured, *predictions]
    for result, predicted in zip(results[:-1], predictions, strict=False):
        plot = Plot(Axis.around("Measured", values), Axis.around("Predicted", values), *size)
        plot.line([plot.x.low, plot.x.high], [plot.y.low, plot.y.high], "trivial")
        plot.points(measured[relations == 0], predicted[relations == 0], f"dots {result.contender.kind}")
        legend = {"trivial": "Perfect"}
        for relation, (key, meaning, shape) in _BOUNDS.items():
            if (bound := relations == relation).any():
                plot.points(measured[bound], predicted[bound], "bound", shape)
                legend[key] = meaning
        caption = f"{result.contender.name}, RMSE {number(result.by_target[column])}"
        yield plot.figure(caption, legend, findings.dataset.targets.names[column])


def _confusion(findings: Findings) -> Markup:
    present = np.isfinite(findings.labels[:, 0])
    truth, predicted = findings.labels[present, 0].astype(int), findings.predictions[present].argmax(1)
    classes = findings.dataset.targets.classes
    shown = np.sort(np.argsort(-np.bincount(truth, minlength=len(classes)), kind="stable")[:MOST_CLASSES])
    names = [shorten(classes[index], 18) for index in shown]
    cell, margin = int(np.clip(320 // len(shown), 36, 90)), 34 + 8 * max(map(len, names))
    side = margin + cell * len(shown)
    middle, upright = (margin + side) / 2, 8 * max(map(len, names)) < cell
    top = 42 if upright else margin
    marks = [text(middle, 14, "Predicted"), text(14, middle + top - margin, "True class", turn=-90)]
    for row, name in enumerate(names):
        x, y = margin + cell * (row + 0.5), top + cell * row
        marks.append(text(margin - 6, y + cell / 2 + 4, name, "end"))
        marks.append(text(x, top - 6, name) if upright else text(x + 4, top - 6, name, "start", -90))
        counts = np.bincount(predicted[truth == shown[row]], minlength=len(classes))
        for column, found in enumerate(counts[shown]):
            x, share = margin + cell * column, found / max(counts.sum(), 1)
            shade = f"cell {'model' if row == column else 'forest'}"
            size = {"width": cell - 2, "height": cell - 2}
            marks.append(tag("rect", x=x, y=y, **size, fill_opacity=0.04 + 0.96 * share, class_=shade))
            ink = "inverse" if share > 0.65 else ""
            marks.append(text(x + cell / 2 - 1, y + cell / 2 + 3, str(found or ""), class_=ink))
    chart = svg("Confusion matrix", side, side + top - margin, *marks)
    cut = f"These are the {len(shown)} commonest of {len(classes):,} classes." * (len(shown) < len(classes))
    shading = "Right answers lie on the diagonal. A cell's shade is its share of the row."
    matrix = figure("Confusion matrix", chart, {}, findings.dataset.targets.names[0])
    return join([matrix, note(shading, cut)])
