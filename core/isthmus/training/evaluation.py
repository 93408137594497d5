"""The result of scoring a run, and the labels that it is scored against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from isthmus.data.dataset import Dataset, Targets
from isthmus.data.records import folded
from isthmus.errors import IsthmusError
from isthmus.training.metrics import Bounds, Score, score_predictions


@dataclass(frozen=True)
class Evaluation:
    metric: str
    score: float | None  # None if every task was left out.
    split: Literal["test", "folds", "all"]
    graphs: int
    overlap: int | None  # How many of the graphs were also trained on; counted for other data.
    left_out: tuple[str, ...]
    targets: dict[str, str]  # The data's column that each of the run's targets was scored against.
    bounds: Bounds | None
    unusable: int  # Records that gave no graph, and so no score.
    skipped: tuple[str, ...]  # The run's reading options whose columns the data lacks.
    notes: tuple[str, ...]  # What reading other data found, such as rows with no label.

    def __str__(self) -> str:
        lines = [str(Score(self.metric, self.score, self.left_out, self.bounds))]
        if self.split == "test":
            lines.append(f"This is the run's own data: scored its saved test split, {self.graphs:,} graphs.")
        elif self.split == "folds":
            lines.append(f"This is the run's own data: scored {self.graphs:,} graphs, each out of fold.")
        else:
            lines.append(f"This is not the run's own data: scored all {self.graphs:,} labelled graphs.")
            lines.append(f"Overlap with the training set: {self.overlap:,} graphs.")
        if self.unusable:
            lines.append(f"Unusable records, which aren't scored: {self.unusable:,}.")
        if self.skipped:
            lines.append(
                f"The data has no column for the run's {', '.join(self.skipped)}, so it went without."
            )
        for ours, theirs in self.targets.items():
            if ours != theirs:
                lines.append(f"The run predicts {ours!r}, and was scored against {theirs!r}.")
        return "\n".join([*lines, *self.notes])


class Labels(NamedTuple):
    values: np.ndarray
    relations: np.ndarray | None
    columns: dict[str, str]  # The data's column that serves each target.

    def score(
        self, targets: Targets, indices: np.ndarray, predictions: np.ndarray, folds: Sequence[int] = ()
    ) -> Score:
        relations = None if self.relations is None else self.relations[indices]
        return score_predictions(targets, predictions, self.values[indices], relations, folds)


def matching_labels(dataset: Dataset, targets: Targets) -> Labels:
    """The data's labels in the run's columns and class numbers."""
    given = dataset.targets
    if set(targets.names) <= set(given.names):
        columns = [given.names.index(name) for name in targets.names]
    else:
        columns = [0] if len(targets.names) == len(given.names) == 1 else []
    if not columns or (given.task == "regression") != (targets.task == "regression"):
        raise IsthmusError(
            f"the run predicts {', '.join(targets.names)} ({targets.task}), "
            f"but {dataset.name} has labels for {', '.join(given.names)} ({given.task})"
        )
    labels = dataset.labels[:, columns]
    if given.classes != targets.classes:
        places = {folded(label): n for n, label in enumerate(targets.classes)}
        places |= {label: n for n, label in enumerate(targets.classes)}
        if unknown := [label for label in given.classes if folded(label) not in places]:
            known = ", ".join(targets.classes)
            raise IsthmusError(f"{dataset.name} has the class {unknown[0]!r}, but the run knows only {known}")
        present = ~np.isnan(labels)
        numbers = np.array([places.get(label, places[folded(label)]) for label in given.classes])
        labels[present] = numbers[labels[present].astype(int)]
    names = {ours: given.names[column] for ours, column in zip(targets.names, columns, strict=True)}
    return Labels(labels, None if dataset.relations is None else dataset.relations[:, columns], names)
