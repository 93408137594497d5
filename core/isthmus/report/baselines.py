"""The simple predictors that a model must beat to be worth its training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isthmus.data.dataset import Dataset
from isthmus.data.fingerprints import BITS, RADIUS, fingerprints
from isthmus.data.threads import thread_count
from isthmus.report.findings import Findings
from isthmus.training.metrics import RANKINGS

MOST_FOR_BRANCHES = 6_000
"""The training molecules that choose the trees' branches. All of them fill the leaves."""
MOST_OUTPUTS = 16
"""With more targets than this, branches are chosen for as many random mixtures of them."""


@dataclass(frozen=True, eq=False)
class Contender:
    """`kind` is "model", "forest" or "trivial". `predictions` are laid out as those of `Findings`."""

    kind: str
    phrase: str  # As in "the model beats a random ranking".
    predictions: np.ndarray
    method: str = ""
    capped: bool = False  # Whether a limit on time may have cost it some accuracy.

    @property
    def name(self) -> str:
        return self.phrase.partition(" ")[2].capitalize()


def trivial(findings: Findings) -> Contender:
    """The same answer for every graph: the training labels' mean, or the share of each class."""
    dataset, targets = findings.dataset, findings.dataset.targets
    constants = [np.tile(_constant(dataset, train), (len(scored), 1)) for train, scored in findings.folds]
    predictions = np.concatenate(constants)
    if targets.metric in RANKINGS:
        return Contender("trivial", "a random ranking", predictions)
    phrase = "the training mean" if targets.task == "regression" else "the commonest class"
    return Contender("trivial", phrase, predictions)


def forest(findings: Findings) -> Contender:
    """A random forest on Morgan fingerprints and on any graph-level features that the model had."""
    from scipy import sparse

    dataset = findings.dataset
    labelled = ~np.isnan(dataset.labels).all(1)
    folds = [(train[labelled[train]], scored) for train, scored in findings.folds]
    largest = max(len(train) for train, _ in folds)

    used = np.unique(np.concatenate([part for fold in folds for part in fold]))
    given = np.c_[dataset.graphs.global_categories[used], dataset.graphs.global_values[used]]
    features = sparse.hstack([fingerprints(dataset.graphs, used), given], "csr", np.float32)
    trees = int(np.clip(150 // len(folds), 30, 100))
    predictions = [
        _fit_and_predict(
            features[used.searchsorted(train)],
            _outputs(dataset, train),
            features[used.searchsorted(scored)],
            trees,
            regression=dataset.targets.task == "regression",
        )
        for train, scored in folds
    ]

    method = f"The random forest has {trees} trees. It learns from the same molecules as the model, by their "
    method += f"Morgan count fingerprints (radius {RADIUS}, {BITS:,} bits)"
    method += " and graph-level features." if given.size else "."
    if dataset.relations is not None and dataset.relations.any():
        method += " It learns a bound as if it were the value."
    if largest > MOST_FOR_BRANCHES:
        method += f" For speed, only {MOST_FOR_BRANCHES:,} of the molecules choose its branches."
    if dataset.targets.outputs > MOST_OUTPUTS:
        method += f" For speed, branches are chosen for {MOST_OUTPUTS} random mixtures of the targets."
    capped = largest > MOST_FOR_BRANCHES or dataset.targets.outputs > MOST_OUTPUTS
    return Contender("forest", "the fingerprint forest", np.concatenate(predictions), method, capped)


def _fit_and_predict(
    known: Any, outputs: np.ndarray, unknown: Any, trees: int, regression: bool
) -> np.ndarray:
    """One forest for all targets, in which a leaf predicts the mean of the labels that reach it.

    A missing label thus counts for nothing. For classes, the variance that a branch reduces is Gini's index.
    """
    from scipy import sparse
    from sklearn.ensemble import RandomForestRegressor

    present, mean, random = ~np.isnan(outputs), _mean(outputs), np.random.default_rng(0)
    centred = np.where(present, outputs - mean, 0)
    guide = centred / np.maximum(centred.std(0), 1e-30) if regression else centred
    if guide.shape[1] > MOST_OUTPUTS:
        guide = guide @ random.normal(size=(guide.shape[1], MOST_OUTPUTS))
    # A plain draw would hold few of a rare class, so a label's odds grow with its distance from the mean.
    odds = np.ones(len(guide)) if regression else np.linalg.norm(guide, axis=1) + 1e-9
    drawn = random.choice(len(guide), min(len(guide), MOST_FOR_BRANCHES), replace=False, p=odds / odds.sum())
    model = RandomForestRegressor(
        trees,
        max_features=0.1 if regression else "sqrt",
        min_samples_split=10 if guide.shape[1] > 2 else 5 if regression else 2,
        n_jobs=thread_count(),
        random_state=0,
    ).fit(known[drawn], guide[drawn, 0] if guide.shape[1] == 1 else guide[drawn])

    totals, voters = np.zeros((2, unknown.shape[0], outputs.shape[1]))
    stacked = np.c_[centred, present].astype(np.float32)
    for theirs, ours in zip(model.apply(known).T, model.apply(unknown).T, strict=True):
        # Every leaf holds a training molecule, so the largest of `theirs` is the last leaf.
        members = sparse.csr_matrix((np.ones(len(theirs), np.float32), (theirs, np.arange(len(theirs)))))
        sums, sizes = np.hsplit(members @ stacked, 2)
        totals += (sums / np.maximum(sizes, 1))[ours]
        voters += (sizes > 0)[ours]
    return mean + totals / np.maximum(voters, 1)


def _constant(dataset: Dataset, train: np.ndarray) -> np.ndarray:
    """The mean, in which a bound that it keeps has no say: that constant has the least error."""
    outputs = _outputs(dataset, train)
    mean = _mean(outputs)
    if dataset.relations is not None:
        for _ in range(100):
            mean = _mean(np.where(dataset.relations[train] * (mean - outputs) > 0, mean, outputs))
    return mean


def _outputs(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """The predictions that would be perfect for these graphs; NaN where a label is missing."""
    labels = dataset.labels[indices].astype(np.float64)
    if dataset.targets.task != "multiclass":
        return labels
    return np.where(np.isnan(labels), np.nan, labels == np.arange(dataset.targets.outputs))


def _mean(outputs: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(outputs).mean(0).filled(0)
