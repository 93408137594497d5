"""Train, validation and test splits for data that has no official one."""

import numpy as np

from isthmus.data.dataset import SPLITS, Dataset
from isthmus.data.hashing import graph_hashes
from isthmus.training.recipes import Training


def split_of(dataset: Dataset, training: Training) -> dict[str, np.ndarray]:
    """The graphs of each part: the official split if there is one. A group is never divided."""
    if dataset.splits is not None:
        return {part: np.asarray(dataset.splits.get(part, ()), np.int64) for part in SPLITS}
    count = len(dataset.graphs)
    groups = _groups(dataset, training)
    _, first, group_of, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    if training.split == "ordered":
        place = first + 0.5
    else:
        rng = np.random.default_rng(training.split_seed)
        held_out = (training.valid_fraction + training.test_fraction) * count
        place = _random_places(sizes, _strata(dataset)[first], held_out / 4, rng)
    ends = np.array([1 - training.valid_fraction - training.test_fraction, 1 - training.test_fraction])
    part_of = np.searchsorted(ends * count, place)[group_of]
    return {part: np.flatnonzero(part_of == index) for index, part in enumerate(SPLITS)}


def _groups(dataset: Dataset, training: Training) -> np.ndarray:
    """The data's own groups; failing those, a random split keeps the copies of a graph together."""
    if dataset.groups is not None:
        return dataset.groups
    graphs = np.arange(len(dataset.graphs))
    # Without features, equal shapes needn't be copies, and regular graphs would all hash alike.
    if training.split == "random" and dataset.schema.nodes.dense_width > 1:
        return graph_hashes(dataset.graphs, graphs)
    return graphs


def _strata(dataset: Dataset) -> np.ndarray:
    """The class of each graph where there is one column of classes; missing labels are a class too."""
    if dataset.targets.task == "regression" or dataset.labels.shape[1] != 1:
        return np.zeros(len(dataset.labels))
    return np.nan_to_num(dataset.labels[:, 0], nan=-1)


def _random_places(
    sizes: np.ndarray, strata: np.ndarray, large: float, rng: np.random.Generator
) -> np.ndarray:
    """Line the groups up with each stratum spread evenly, so that any stretch of the line is stratified.

    Returns the middle of each group, counted in graphs. Large groups come first, among the training data,
    because one could otherwise fill or skip a whole held-out part.
    """
    shuffled = rng.permutation(len(sizes))
    spread = np.empty(len(sizes))
    for stratum in np.unique(strata):
        members = shuffled[strata[shuffled] == stratum]
        spread[members] = _middles(sizes[members]) / sizes[members].sum()
    order = np.lexsort((shuffled, spread, sizes <= max(large, 1)))
    place = np.empty(len(sizes))
    place[order] = _middles(sizes[order])
    return place


def _middles(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes / 2
