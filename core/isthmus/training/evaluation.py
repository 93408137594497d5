"""The result of scoring a run, and the labels that it is scored against."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from isthmus.data.dataset import Dataset, Targets
from isthmus.errors import IsthmusError
from isthmus.training.metrics import Score


@dataclass(frozen=True)
class Evaluation:
    metric: str
    score: float | None  # None if every task was left out.
    split: Literal["test", "all"]
    graphs: int
    overlap: int | None  # How many of the graphs were also trained on; not counted for the test split.
    left_out: tuple[str, ...]
    targets: dict[str, str]  # The data's column that each of the run's targets was scored against.

    def __str__(self) -> str:
        lines = [str(Score(self.metric, self.score, self.left_out))]
        if self.split == "test":
            lines.append(f"This is the run's own data: scored its saved test split, {self.graphs:,} graphs.")
        else:
            lines.append(f"This is not the run's own data: scored all {self.graphs:,} graphs.")
            lines.append(f"Overlap with the training set: {self.overlap:,} graphs.")
        for ours, theirs in self.targets.items():
            if ours != theirs:
                lines.append(f"The run predicts {ours!r}, and was scored against {theirs!r}.")
        return "\n".join(lines)


def matching_labels(dataset: Dataset, targets: Targets) -> tuple[np.ndarray, dict[str, str]]:
    """The data's labels in the run's columns and class numbers, and which column serves each target."""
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
        if unknown := [label for label in given.classes if label not in targets.classes]:
            known = ", ".join(targets.classes)
            raise IsthmusError(f"{dataset.name} has the class {unknown[0]!r}, but the run knows only {known}")
        present = ~np.isnan(labels)
        numbers = np.array([targets.classes.index(label) for label in given.classes])
        labels[present] = numbers[labels[present].astype(int)]
    return labels, {ours: given.names[column] for ours, column in zip(targets.names, columns, strict=True)}
