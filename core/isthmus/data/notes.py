"""What to tell the user about their data before training on it."""

from collections import Counter

import numpy as np

from isthmus.data.dataset import Dataset
from isthmus.data.records import listed


def describe(dataset: Dataset) -> list[str]:
    """The task, the records that gave no graph, and whatever limits the score's worth."""
    return [*_task(dataset), *_unusable(dataset), *_replicates(dataset), *_leaks(dataset)]


def _task(dataset: Dataset) -> list[str]:
    targets, labels = dataset.targets, dataset.labels[~np.isnan(dataset.labels)]
    if not len(labels):
        return []
    if targets.task == "regression":
        detail = f"from {labels.min():.4g} to {labels.max():.4g}"
    else:
        counts = np.bincount(labels.astype(int), minlength=len(targets.classes))
        detail = ", ".join(
            [f"{n:,} of {name!r}" for name, n in zip(targets.classes, counts, strict=True)][:10]
        )
    missing = dataset.labels.size - len(labels)
    gaps = f"; {missing:,} are missing" if missing else ""
    return [f"The task is {targets.task} on {listed(targets.names)}: {len(labels):,} labels, {detail}{gaps}."]


def _unusable(dataset: Dataset) -> list[str]:
    causes = Counter(reason.partition(":")[0] for *_, reason in dataset.unusable)
    if not causes:
        return []
    tally = "; ".join(f"{count:,} where {cause}" for cause, count in causes.most_common(4))
    return [
        f"{causes.total():,} rows are unusable ({tally}); the first is record {dataset.unusable[0][0]:,}."
    ]


def _replicates(dataset: Dataset) -> list[str]:
    """Bounds are left out, as two of them can differ and both be true."""
    if dataset.canonical is None:
        return []
    molecules = np.unique(np.array(dataset.canonical, object), return_inverse=True)[1]
    exact = ~np.isnan(dataset.labels) & (True if dataset.relations is None else dataset.relations == 0)
    rows, columns = np.nonzero(exact)
    values = dataset.labels[exact].astype(float)
    keys = molecules[rows] * exact.shape[1] + columns
    _, first, sets, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if not (sizes > 1).any():
        return []
    low, high = values[first], values[first]
    np.minimum.at(low, sets, values)
    np.maximum.at(high, sets, values)
    repeated, conflicting = (len(set(molecules[rows[first[which]]])) for which in (sizes > 1, high > low))
    start = f"{repeated:,} molecules are measured more than once"
    if dataset.targets.task != "regression":
        return [f"{start}, and the labels of {conflicting:,} disagree."]
    squares = np.square(values - (np.bincount(sets, values) / sizes)[sets]).sum()
    deviation, widest = np.sqrt(squares / (sizes - 1).sum()), (high - low).max()
    return [
        f"{start}; replicates have a standard deviation of {deviation:.3g}, and differ by up to {widest:.3g}."
    ]


def _leaks(dataset: Dataset) -> list[str]:
    if dataset.splits is None or dataset.groups is None:
        return []
    train, valid, test = (dataset.groups[indices] for indices in dataset.splits.values())
    seen = np.isin(np.r_[valid, test], train).sum()
    return (
        [f"In the given split, {seen:,} held-out rows share a parent structure with training."]
        if seen
        else []
    )
