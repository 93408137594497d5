"""The report's sections, as one page that runs and loads nothing."""

from collections.abc import Iterator
from importlib.resources import files
from importlib.util import find_spec

import numpy as np

from isthmus.report import baselines
from isthmus.report.charts import MOST_TARGETS, learning_curves, prediction_charts
from isthmus.report.findings import Findings
from isthmus.report.markup import Markup, count, join, note, shorten, table, tag
from isthmus.report.scoring import judge
from isthmus.report.summary import by_target, summary
from isthmus.report.worst import worst_predictions

MOST_UNUSABLE = 200

_HEAD = Markup(
    """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
)


def render_report(findings: Findings) -> str:
    """The page. For molecules this trains a random forest, which takes seconds."""
    facts = (tag("div", tag("dt", key), tag("dd", value)) for key, value in findings.facts.items())
    parts = [
        _HEAD,
        tag("title", findings.title),
        tag("style", Markup(files(__package__).joinpath("style.css").read_text("utf-8"))),
        tag("header", note("Isthmus report"), tag("h1", findings.title), tag("dl", *facts)),
        *_performance(findings),
        _section("Training", learning_curves(findings)),
        _section("Data", *_data(findings)),
    ]
    return join(parts) + "\n</html>\n"


def _section(heading: str, *content: str) -> Markup:
    return tag("section", "\n", tag("h2", heading), *content)


def _performance(findings: Findings) -> Iterator[Markup]:
    if not np.isfinite(findings.labels).any():
        yield _section("Score", tag("p", "No labels were held out from training, so there is no score."))
        return
    contenders, missing = [baselines.Contender("model", "the model", findings.predictions)], Markup()
    if findings.molecular and find_spec("sklearn"):
        contenders.append(baselines.forest(findings))
    elif findings.molecular:
        missing = note("There is no fingerprint forest: it needs scikit-learn, which is in the chem extra.")
    results = judge(findings, [*contenders, baselines.trivial(findings)])
    yield _section("Score", summary(findings, results), missing)
    if (targets := len(findings.dataset.targets.names)) > 1:
        scores = by_target(findings, results)
        yield _section("Targets", _folded(f"The scores of all {targets:,}", scores, targets <= MOST_TARGETS))
    if results[0].score.value is not None:
        yield _section("Predictions", prediction_charts(findings, results))
    yield _section("Worst predictions", worst_predictions(findings))


def _data(findings: Findings) -> Iterator[Markup]:
    dataset = findings.dataset
    size = f"{dataset.name} has {count(len(dataset), f'usable {findings.noun}')}."
    if len(findings.folds) == 1:
        use = f"The model trained on {len(findings.folds[0][0]):,} and is scored on {len(findings.scored):,}."
    else:
        use = f"Each of {len(findings.folds)} folds is scored by a model that never saw it."
    yield tag("ul", *(tag("li", line) for line in (f"{size} {use}", *dataset.notes)))
    if unusable := dataset.unusable:
        yield tag("p", tag("strong", f"{count(len(unusable), 'record')} could not be used."))
        rows = [
            (str(record), tag("code", shorten(text, 200)), shorten(reason, 300))
            for record, text, reason in unusable[:MOST_UNUSABLE]
        ]
        title = "The list" if len(rows) == len(unusable) else f"The first {len(rows)}"
        yield _folded(title, table(("Record", "Input", "Reason"), rows), len(rows) <= 12)


def _folded(title: str, content: Markup, short: bool) -> Markup:
    return content if short else tag("details", tag("summary", title), content)
