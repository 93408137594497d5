"""Which graphs are trained on, choose the epoch, and are scored. A group is never divided."""

from collections.abc import Collection
from typing import NamedTuple, TypeAlias

import numpy as np

from isthmus.data.dataset import SPLITS, Dataset
from isthmus.data.hashing import graph_hashes
from isthmus.errors import IsthmusError
from isthmus.training.recipes import Training

Split: TypeAlias = dict[str, np.ndarray]
"""The graph indices of `train`, `valid` and `test`."""


class Splits(NamedTuple):
    kind: str  # scaffold, random, ordered, official or column
    folds: list[Split]  # Just one without cross-validation.
    notes: list[str]


def splits_of(dataset: Dataset, training: Training, explicit: Collection[str] = ()) -> Splits:
    """The data's own split if it has one, unless the `explicit` settings, the user's own, ask for another."""
    column = dataset.options.split_column
    ours = training.folds is not None or ("split" in explicit and training.split is not None)
    if ours and column:
        raise IsthmusError(f"the column {column!r} gives the split, so split and folds can't be set")
    if training.folds and "test_fraction" in explicit:
        raise IsthmusError("each fold is the test data in turn, so test_fraction can't be set with folds")
    if dataset.splits is not None and not ours:
        if unused := [key for key in ("split_seed", "valid_fraction", "test_fraction") if key in explicit]:
            raise IsthmusError(
                f"{dataset.name} has {'a split column' if column else 'an official split'}, "
                f"so {', '.join(unused)} can't be set"
            )
        given = {part: np.asarray(dataset.splits.get(part, ()), np.int64) for part in SPLITS}
        return _without_leaks(given, dataset.parents()) if column else Splits("official", [given], [])

    notes = [] if dataset.splits is None else ["The official split is set aside, as asked."]
    if training.split in (None, "scaffold"):
        if (scaffolds := dataset.scaffolds()) is not None:
            folds = _divide(dataset, scaffolds, training)
            if _complete(folds, training):
                return Splits("scaffold", folds, notes)
            problem = f"{dataset.name} has too few scaffolds ({len(np.unique(scaffolds)):,}) to split by them"
            notes.append(f"{problem}, so the split is random and its score is optimistic.")
        else:
            problem = f"a scaffold split needs molecules, and {dataset.name} has none"
        if training.split == "scaffold":
            raise IsthmusError(f"{problem}; choose a random split")
    kind = training.split or "random"
    folds = _divide(dataset, _groups(dataset, kind), training)
    if training.folds and not all(len(fold["train"]) and len(fold["test"]) for fold in folds):
        raise IsthmusError(f"{dataset.name} has too few distinct labelled graphs for {training.folds} folds")
    return Splits(kind, folds, notes)


def _without_leaks(split: Split, groups: np.ndarray | None) -> Splits:
    """A structure that the user put in several parts stays in the last, so the test data is as they chose."""
    if groups is None:
        return Splits("column", [split], [])
    last = np.zeros(groups.max() + 1, int)
    for index, part in enumerate(SPLITS):
        last[groups[split[part]]] = index
    clean = {part: split[part][last[groups[split[part]]] == index] for index, part in enumerate(SPLITS)}
    dropped = sum(len(split[part]) - len(clean[part]) for part in SPLITS)
    note = f"Left out {dropped:,} training or validation rows whose structure is also in a later part."
    return Splits("column", [clean], [note] if dropped else [])


def _complete(folds: list[Split], training: Training) -> bool:
    wanted = {"train": 1, "valid": training.valid_fraction, "test": training.folds or training.test_fraction}
    return all(len(fold[part]) for fold in folds for part in SPLITS if wanted[part])


def _groups(dataset: Dataset, kind: str) -> np.ndarray:
    """The data's own groups; failing those, a random split keeps the copies of a graph together."""
    if (groups := dataset.parents()) is not None:
        return groups
    graphs = np.arange(len(dataset.graphs))
    # Without features, equal shapes needn't be copies, and regular graphs would all hash alike.
    if kind == "random" and dataset.schema.nodes.dense_width > 1:
        return graph_hashes(dataset.graphs, graphs)
    return graphs


def _strata(dataset: Dataset) -> np.ndarray:
    """The class of each graph where there is one column of classes."""
    if dataset.targets.task == "regression" or dataset.labels.shape[1] != 1:
        return np.zeros(len(dataset.labels))
    return dataset.labels[:, 0]


def _divide(dataset: Dataset, groups: np.ndarray, training: Training) -> list[Split]:
    """A graph with no label is in no part: it would teach nothing, and only thin out the held-out ones."""
    labelled, strata = np.flatnonzero(~np.isnan(dataset.labels).all(1)), _strata(dataset)
    rng = None if training.split == "ordered" else np.random.default_rng(training.split_seed)

    def carve(graphs: np.ndarray, valid: float, test: float) -> Split:
        line = _Groups.of(groups[graphs], strata[graphs])
        place = line.places(rng, large=(valid + test) * len(graphs) / 4)
        part_of = np.searchsorted(np.array([1 - valid - test, 1 - test]) * len(graphs), place)[line.group_of]
        return {part: graphs[part_of == index] for index, part in enumerate(SPLITS)}

    if training.folds is None:
        return [carve(labelled, training.valid_fraction, training.test_fraction)]
    line = _Groups.of(groups[labelled], strata[labelled])
    fold_of = line.folds(rng, training.folds)[line.group_of]
    return [
        carve(labelled[fold_of != fold], training.valid_fraction, 0) | {"test": labelled[fold_of == fold]}
        for fold in range(training.folds)
    ]


class _Groups(NamedTuple):
    """Each group's first graph, size and stratum. Without a generator, groups keep the input's order."""

    first: np.ndarray
    sizes: np.ndarray
    strata: np.ndarray
    group_of: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, strata: np.ndarray) -> "_Groups":
        _, first, group_of, sizes = np.unique_all(groups)
        return cls(first, sizes, np.unique(strata[first], return_inverse=True)[1], group_of)

    def places(self, rng: np.random.Generator | None, large: float) -> np.ndarray:
        """Line the groups up with each stratum spread evenly, so that any stretch of the line is stratified.

        Returns the middle of each group, counted in graphs. Large groups come first, among the training
        data, because one could otherwise fill or skip a whole held-out part.
        """
        if rng is None:
            return self.first + 0.5
        sizes, shuffled = self.sizes, rng.permutation(len(self.sizes))
        spread = np.empty(len(sizes))
        for stratum in np.unique(self.strata):
            members = shuffled[self.strata[shuffled] == stratum]
            spread[members] = _middles(sizes[members]) / sizes[members].sum()
        order = np.lexsort((shuffled, spread, sizes <= max(large, 1)))
        place = np.empty(len(sizes))
        place[order] = _middles(sizes[order])
        return place

    def folds(self, rng: np.random.Generator | None, count: int) -> np.ndarray:
        """Deal the groups out, large ones first, each to the fold that has least of its stratum."""
        total = self.sizes.sum()
        if rng is None:
            return self.first * count // max(total, 1)
        shuffled = rng.permutation(len(self.sizes))
        small = self.sizes[shuffled] <= total / count / 4
        order = shuffled[np.argsort(np.where(small, 0, -self.sizes[shuffled]), kind="stable")]
        held, fold_of = np.zeros((self.strata.max(initial=0) + 1, count), int), np.empty(len(order), int)
        for group in order:
            stratum = self.strata[group]
            fold_of[group] = np.argmin(held[stratum] * total + held.sum(0))
            held[stratum, fold_of[group]] += self.sizes[group]
        return fold_of


def _middles(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes / 2
