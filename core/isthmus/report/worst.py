"""The worst predictions, where wrong labels and a model's blind spots show."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from isthmus.report.findings import Findings
from isthmus.report.markup import Markup, count, join, note, shorten, tag
from isthmus.report.scoring import answers_of

MOST_CARDS = 12
MOST_ATOMS = 150
"""A larger molecule is slow to lay out, and illegible at this size."""

_DARKER = {9: (0.1, 0.55, 0.55), 16: (0.7, 0.55, 0), 17: (0.1, 0.55, 0.1)}  # F, S and Cl, legible on white.


def worst_predictions(findings: Findings) -> Markup:
    misses = _misses(findings)
    columns, worst = misses.argmax(1), misses.max(1)
    order = np.argsort(-worst, kind="stable")
    first_of_group = np.sort(np.unique(findings.groups[order], return_index=True)[1])
    rows = [row for row in order[first_of_group][:MOST_CARDS] if worst[row] > 0]
    if not rows:
        return tag("p", "No prediction is wrong.")
    inputs = findings.dataset.columns()
    # `dataset.smiles()` would rewrite every molecule of an OGB set, to draw a dozen.
    smiles = findings.dataset.canonical or inputs.get("smiles")
    headings = _headings(findings, findings.scored[rows], inputs)
    cards = (_card(findings, row, columns[row], its, smiles) for row, its in zip(rows, headings, strict=True))
    regression = findings.dataset.targets.task == "regression"
    ranking = "The largest errors." if regression else "The wrong answers in which the model was surest."
    advice = f"Each {findings.noun} appears once. A wrong label often shows up here."
    return join([note(ranking, advice), tag("div", *cards, class_="cards")])


def _misses(findings: Findings) -> np.ndarray:
    """How wrong each prediction is, on one scale for all targets; 0 where it is right or has no label."""
    labels, predictions, task = findings.labels, findings.predictions, findings.dataset.targets.task
    if task == "regression":
        spread = np.ma.masked_invalid(labels.astype(np.float64)).std(0).filled(0)
        misses = np.abs(answers_of(findings, predictions) - labels) / np.where(spread > 0, spread, 1)
    elif task == "binary":
        misses = np.abs(predictions - labels) * ((predictions > 0.5) != labels)
    else:
        misses = predictions.max(1, keepdims=True) * (answers_of(findings, predictions) != labels)
    return np.where(np.isnan(labels), 0, misses)


def _headings(findings: Findings, graphs: np.ndarray, columns: dict[str, list[str]]) -> list[Markup]:
    """Where to find each graph in the input, and the first column, which by custom names the record."""
    dataset, first = findings.dataset, next(iter(columns), "")
    if first == "graph":
        return [tag("h3", f"Graph {shorten(columns[first][graph], 40)}") for graph in graphs]
    named = first not in ("", *dataset.targets.names, dataset.options.smiles_column)
    names = columns[first] if named and "smiles" not in first.lower() else [""] * len(dataset)
    return [tag("h3", f"Record {dataset.rows[n]}", tag("span", shorten(names[n], 40))) for n in graphs]


def _card(findings: Findings, row: int, column: int, heading: Markup, smiles: Sequence[str] | None) -> Markup:
    dataset, graph = findings.dataset, findings.scored[row]
    targets, label, predicted = dataset.targets, findings.labels[row, column], findings.predictions[row]
    if targets.task == "regression":
        sign = ("≤ ", "", "≥ ")[findings.relations[row, column] + 1]
        pairs = {"Measured": f"{sign}{label:.4g}", "Predicted": f"{predicted[column]:.4g}"}
    else:
        chances = (
            predicted if targets.task == "multiclass" else np.r_[1 - predicted[column], predicted[column]]
        )
        # A column of one word has one class.
        names = [shorten(name, 40) for name in targets.classes] + ["other"]
        pairs = {"Label": names[int(label)], "Predicted": f"{names[chances.argmax()]} ({chances.max():.1%})"}
    if len(targets.names) > 1:
        pairs = {"Target": shorten(targets.names[column], 60)} | pairs
    lines = [tag("p", f"{key} ", tag("strong", value)) for key, value in pairs.items()]

    nodes, edges = dataset.graphs.n_node[graph], dataset.graphs.n_edge[graph]
    if smiles is None:
        return tag(
            "article", heading, *lines, note(f"{count(nodes, 'node')}, {count(edges, 'directed edge')}")
        )
    drawing = draw(smiles[graph]) if nodes <= MOST_ATOMS and find_spec("rdkit") else ""
    return tag("article", heading, drawing, *lines, tag("code", shorten(smiles[graph], 400)))


def draw(smiles: str) -> Markup:
    """The structure as inline SVG, or nothing if RDKit rejects it, as it does a few of OGB's."""
    from rdkit import Chem, rdBase
    from rdkit.Chem.Draw import rdMolDraw2D

    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
    if molecule is None:
        return Markup()
    canvas = rdMolDraw2D.MolDraw2DSVG(260, 170)
    options = canvas.drawOptions()
    options.bondLineWidth, options.fixedBondLength = 1.3, 28
    options.updateAtomPalette(_DARKER)
    rdMolDraw2D.PrepareAndDrawMolecule(canvas, molecule)
    canvas.FinishDrawing()
    picture = canvas.GetDrawingText()
    return Markup(picture[picture.index("<svg") :])
