"""What is to be predicted, and how a user's labels become the numbers that a loss reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from isthmus.errors import IsthmusError

DEFAULT_METRICS = {"binary": "rocauc", "multiclass": "accuracy", "regression": "rmse"}

_MOST_UNNUMBERED_CLASSES = 10
_NEGATION = re.compile(r"(in|un|non|not|no)[-_ ]?")


@dataclass(frozen=True)
class Targets:
    """`names` has a name for each column of labels, and `classes` the user's label for each class index.

    Binary and regression tasks may have several columns. Data without labels has none.
    """

    task: str
    names: tuple[str, ...]
    classes: tuple[str, ...]
    metric: str

    def __post_init__(self) -> None:
        # JSON gives lists back.
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "classes", tuple(self.classes))

    @property
    def outputs(self) -> int:
        """The number of values that a model predicts for each graph."""
        return len(self.classes) if self.task == "multiclass" else len(self.names)

    def spell(self, label: np.floating) -> str:
        """A label as the user would write it."""
        return "" if np.isnan(label) else self.classes[int(label)] if self.classes else str(label)


def parse_labels(
    given: ArrayLike, task: str | None = None, names: Sequence[str] | None = None
) -> tuple[np.ndarray, Targets]:
    """Labels as float32 [graphs, columns] with NaN where one is missing, and what they mean.

    Without a `task`, words and most integers are classes: binary if there are at most two, and otherwise
    multiclass. Floats are regression, unless they are just two whole numbers.
    """
    table, present = _table(given)
    columns, values = table.shape[1], table[present]
    distinct, indices = np.unique(values, return_inverse=True)
    task = task or _infer_task(distinct, len(values))
    if task not in DEFAULT_METRICS:
        raise IsthmusError(f"unknown task {task!r}; the tasks are {', '.join(DEFAULT_METRICS)}")
    if task == "multiclass" and columns != 1:
        raise IsthmusError(f"a multiclass task has one column of labels, not {columns}")
    if names is None:
        names = ["label"] if columns == 1 else [f"label_{index}" for index in range(columns)]
    if not len(names) == len(set(names)) == columns:
        raise IsthmusError(f"{columns} columns of labels need as many different names, not {list(names)}")

    labels = np.full(table.shape, np.nan, np.float32)
    if task == "regression":
        if distinct.dtype.kind == "U" or (np.abs(distinct) > np.finfo(np.float32).max).any():
            raise IsthmusError(f"regression labels must be finite numbers, but they are {_some(distinct)}")
        labels[present], classes = values, []
    else:
        both = _binary_classes(distinct) if task == "binary" else distinct
        labels[present] = np.searchsorted(both, distinct)[indices]
        classes = [_spelling(value) for value in both.tolist()]
        if task == "binary" and len(classes) == 2 and _negates(*classes[::-1]):
            labels, classes = 1 - labels, classes[::-1]
    return labels, Targets(task, tuple(names), tuple(classes), DEFAULT_METRICS[task])


def _table(given: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The labels as a matrix of numbers or of words, and which are present: not None, NaN or ""."""
    try:
        table = np.asarray(given)
    except ValueError:
        raise IsthmusError("every graph needs the same number of labels") from None
    if table.dtype.kind in "OU":
        table = np.asarray(given, object)  # NumPy would have turned a NaN among words into a word.
    if table.ndim not in (1, 2):
        raise IsthmusError(f"labels need the shape [graphs] or [graphs, columns], not {list(table.shape)}")
    table = table[:, None] if table.ndim == 1 else table
    present = table == table
    if table.dtype.kind == "O":
        present &= ~np.isin(table, np.array([None, ""]))
        values = np.array(table[present].tolist())
        table = np.zeros(table.shape, values.dtype)
        table[present] = values
    return table, present


def _infer_task(distinct: np.ndarray, count: int) -> str:
    if distinct.dtype.kind == "f":
        two_integers = len(distinct) == 2 and all(map(float.is_integer, distinct.tolist()))
        return "binary" if two_integers or _usual_pair(distinct) is not None else "regression"
    many = distinct.dtype.kind in "iu" and len(distinct) > _MOST_UNNUMBERED_CLASSES
    if many and (distinct[0] not in (-1, 0, 1) or len(distinct) > count / 2):
        return "regression"
    return "binary" if len(distinct) <= 2 else "multiclass"


def _usual_pair(distinct: np.ndarray) -> np.ndarray | None:
    """0 and 1, or -1 and 1, if the labels are among them: data that lacks one class still has both."""
    for pair in ((0, 1), (-1, 1)):
        if len(distinct) in (1, 2) and set(distinct.tolist()) <= set(pair):
            return np.array(pair, distinct.dtype)
    return None


def _binary_classes(distinct: np.ndarray) -> np.ndarray:
    if len(distinct) > 2:
        raise IsthmusError(f"a binary task has two classes, but the labels are {_some(distinct)}")
    pair = _usual_pair(distinct) if len(distinct) else np.array([0, 1])
    return distinct if pair is None else pair


def _negates(word: str, other: str) -> bool:
    """As "inactive" does "active", which is then the positive class although it sorts first."""
    word, other = word.casefold(), other.casefold()
    return word.endswith(other) and bool(_NEGATION.fullmatch(word.removesuffix(other)))


def _spelling(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _some(distinct: np.ndarray) -> str:
    words = [_spelling(value) for value in distinct.tolist()]
    return ", ".join(words if len(words) <= 5 else [*words[:3], "...", words[-1]])
