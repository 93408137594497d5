"""What a report is made from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from isthmus.data.dataset import Dataset
from isthmus.data.molecules import FEATURIZER


@dataclass(frozen=True, eq=False)
class Findings:
    """`histories` has each ensemble member's `epochs` of metrics.json, and `best_epochs` count from 1.

    Each of `folds` is a pair of graph indices: those trained on and those scored. `predictions` has a row for
    each scored graph, fold after fold. `scored_on` is "test", "valid" or "cross-validation".
    """

    dataset: Dataset
    title: str
    facts: dict[str, str]
    histories: list[list[dict[str, Any]]]
    best_epochs: list[int]
    folds: list[tuple[np.ndarray, np.ndarray]]
    predictions: np.ndarray
    scored_on: str

    @cached_property
    def scored(self) -> np.ndarray:
        """The graph behind each row of `predictions`."""
        return np.concatenate([scored for _, scored in self.folds]).astype(np.intp)

    @property
    def fold_sizes(self) -> list[int]:
        return [len(scored) for _, scored in self.folds]

    @cached_property
    def labels(self) -> np.ndarray:
        return self.dataset.labels[self.scored]

    @cached_property
    def relations(self) -> np.ndarray:
        """Like `labels`: -1 where the true value is at most the label, 1 where at least, and otherwise 0."""
        relations = self.dataset.relations
        return np.zeros(self.labels.shape, np.int8) if relations is None else relations[self.scored]

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each scored graph, counting from 0, that its replicates share."""
        parents = self.dataset.parents()
        return np.unique(self.scored if parents is None else parents[self.scored], return_inverse=True)[1]

    @property
    def molecular(self) -> bool:
        return self.dataset.featurizer.startswith(FEATURIZER)

    @property
    def noun(self) -> str:
        return "molecule" if self.molecular else "graph"
