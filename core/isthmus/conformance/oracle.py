"""What a function of the operations should give: its values, and its slopes along random directions."""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from isthmus.conformance.judge import Expected
from isthmus.graph import Array
from isthmus.ops import Ops, Segments
from isthmus.reference import ReferenceOps
from isthmus.tree import map_arrays

STEP = 1e-6
LEAST_SLOPES = 4


class Slopes(NamedTuple):
    """The derivative of `sum(result * cotangent)`, over all results, along one variable at a time."""

    directions: list[tuple[str, np.ndarray]]
    expected: Expected


class Case:
    """One call, `function(ops, **arguments)`, which returns an array or a dict of arrays.

    The arguments that are float arrays are the variables to differentiate by.
    """

    def __init__(self, name: str, function: Callable[..., Any], /, **arguments: Any) -> None:
        self.name, self.function, self.arguments = name, function, arguments
        self.variables = {name: value for name, value in arguments.items() if is_float(value)}

    def vary(self, name: str, /, **changes: Any) -> "Case":
        return Case(name, self.function, **self.arguments | changes)

    def evaluate(self, ops: Ops, dtype: type, moved: Mapping[str, np.ndarray] = {}) -> dict[str, np.ndarray]:
        arguments = with_floats(self.arguments | dict(moved), dtype)
        return {name: np.asarray(value) for name, value in named(self.function(ops, **arguments)).items()}

    @cached_property
    def values(self) -> dict[str, Expected]:
        exact, rounded = (self.evaluate(ReferenceOps(), dtype) for dtype in (np.float64, np.float32))
        return {name: Expected(exact[name], rounded[name]) for name in exact}

    @cached_property
    def cotangents(self) -> dict[str, np.ndarray]:
        """A lone scalar is a loss, and keeps its own gradient."""
        rng = np.random.default_rng(0)
        return {
            name: rng.standard_normal(exact.shape, np.float32) if exact.ndim else np.ones((), np.float32)
            for name, (exact, _) in self.values.items()
            if is_float(exact)
        }

    @cached_property
    def slopes(self) -> Slopes:
        recorder = _Recorder()
        self.evaluate(recorder, np.float64)

        def total(name: str, step: np.ndarray, dtype: type) -> Any:
            results = self.evaluate(_Replayer(recorder.choices), dtype, {name: self.variables[name] + step})
            return sum(np.sum(results[key] * cotangent) for key, cotangent in self.cotangents.items())

        rng = np.random.default_rng(1)
        directions = [
            (name, rng.standard_normal(value.shape))
            for name, value in self.variables.items()
            for _ in range(ceil(LEAST_SLOPES / len(self.variables)))
        ]
        exact = [
            (total(name, STEP * along, np.float64) - total(name, -STEP * along, np.float64)) / (2 * STEP)
            for name, along in directions
        ]
        # A difference would drown in float32. An imaginary step subtracts nothing, so what it loses is
        # what rounding costs a true derivative.
        rounded = [total(name, 1e-12j * along, np.complex64).imag / 1e-12 for name, along in directions]
        return Slopes(directions, Expected(np.array(exact), np.array(rounded)))

    def clearance(self) -> float:
        """How near a ReLU or a maximum comes to a kink without being on it: rounding might cross it."""
        recorder = _Recorder()
        self.evaluate(recorder, np.float64)
        return recorder.clearance


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


def with_floats(tree: Any, dtype: type) -> Any:
    return map_arrays(lambda array: array.astype(dtype) if is_float(array) else array, tree)


def named(result: Any) -> dict[str, Array]:
    return result if isinstance(result, dict) else {"result": result}


class _Recorder(ReferenceOps):
    """Notes each branch taken, each maximum's winners and each value whose gradient is stopped."""

    def __init__(self) -> None:
        self.choices: list[np.ndarray] = []
        self.clearance = np.inf

    def choose(self, choice: np.ndarray) -> np.ndarray:
        self.choices.append(choice)
        return choice

    def approach(self, gaps: np.ndarray, x: np.ndarray) -> None:
        if (apart := gaps[gaps != 0]).size:
            self.clearance = min(self.clearance, np.abs(apart).min() / np.abs(x).mean())

    def where(self, condition: Array, chosen: Array | float, otherwise: Array | float) -> Array:
        return super().where(self.choose(condition), chosen, otherwise)

    def cast(self, x: Array, like: Array) -> Array:
        return super().cast(self.choose(x) if x.dtype == bool else x, like)

    def stop_gradient(self, x: Array) -> Array:
        return self.choose(x).astype(x.dtype)

    def relu(self, x: Array) -> Array:
        self.approach(x, x)
        return super().relu(x)

    def segment_max(self, x: Array, segments: Segments) -> Array:
        gaps = super().segment_max(x.real, segments)[segments.ids] - x.real
        self.approach(gaps, x)
        winners = self.choose(gaps == 0).astype(x.dtype)
        return self.segment_sum(x * winners / self.segment_sum(winners, segments)[segments.ids], segments)


class _Replayer(_Recorder):
    """Repeats recorded choices, so that a difference never straddles a kink and obeys the gradient rules."""

    def __init__(self, choices: list[np.ndarray]) -> None:
        self._choices = iter(choices)

    def choose(self, choice: np.ndarray) -> np.ndarray:
        return next(self._choices)

    def approach(self, gaps: np.ndarray, x: np.ndarray) -> None:
        pass
