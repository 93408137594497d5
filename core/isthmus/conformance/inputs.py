"""Seeded inputs, and the record that holds one operation's cases."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isthmus.conformance.compare import check_gradients, check_values
from isthmus.conformance.judge import Check
from isthmus.conformance.oracle import Case

MANY = 1100
"""Enough rows to make a kernel split its work, with a remainder."""
HUB = 100_000

# Directed and unsorted, with a self-loop and a repeated edge. Nodes 0 and 4 receive nothing.
NODES = 5
SENDERS = np.array([0, 2, 1, 3, 0, 4, 0], np.int32)
RECEIVERS = np.array([3, 1, 3, 3, 1, 2, 3], np.int32)


class Operation(NamedTuple):
    """Its cases come smallest first, so that the first to fail is a small one. Many share their shapes,
    which spares a compiler."""

    name: str
    cases: Sequence[Case]
    definition: Callable[..., Any] | None = None
    refused: Sequence[Case] = ()
    differentiable: bool = True

    def checks(self) -> list[Check]:
        values = Check(
            f"{self.name}/values", partial(check_values, self.cases, self.refused, self.definition)
        )
        gradients = Check(f"{self.name}/gradients", partial(check_gradients, self.cases))
        return [values, gradients] if self.differentiable else [values]


class Draw:
    """A stream of random arrays that depends on its name alone."""

    def __init__(self, name: str) -> None:
        self.rng = np.random.default_rng(list(name.encode()))

    def __call__(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32)

    def positive(self, *shape: int) -> np.ndarray:
        return self.rng.uniform(0.5, 2, shape).astype(np.float32)

    def ids(self, rows: int, size: int) -> np.ndarray:
        return self.rng.integers(size, size=rows, dtype=np.int32)

    def hub(self, size: int) -> np.ndarray:
        """Segment 1 has `HUB` rows, among a few of the others'."""
        return self.rng.permutation(np.concatenate([np.ones(HUB, np.int32), self.ids(size, size)]))

    def categories(self, rows: int, vocabulary: tuple[int, ...]) -> np.ndarray:
        return self.rng.integers(vocabulary, size=(rows, len(vocabulary)), dtype=np.int32)

    def norm(self, width: int) -> dict[str, np.ndarray]:
        return {
            "scale": self(width),
            "shift": self(width),
            "mean": self(width),
            "variance": self.positive(width),
        }


def changed(array: np.ndarray, index: Any, value: float) -> np.ndarray:
    array = array.copy()
    array[index] = value
    return array


def with_nan(case: Case, *names: str) -> list[Case]:
    """For each argument, the case with a NaN at the start of that argument's second row."""
    return [
        case.vary(f"NaN in {name}", **{name: changed(array, (1,) + (0,) * (array.ndim - 1), np.nan)})
        for name in names
        for array in [case.arguments[name]]
    ]


def out_of_range(case: Case, limit: int, *names: str) -> list[Case]:
    """For each argument, the case with an index just below, just above and far above its range."""
    return [
        case.vary(f"{index} in {name}", **{name: changed(array, (-1,) + (0,) * (array.ndim - 1), index)})
        for name in names
        for array in [case.arguments[name]]
        for index in (-1, limit, 2**31 - 1)
    ]
