"""The one tolerance rule, and the record that a check keeps while it runs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from isthmus.backend import Backend

ROUNDING_MULTIPLE = 4
FLOOR = 1e-5


class ConformanceError(AssertionError):
    """A backend or a model breaks the spec."""


class Expected(NamedTuple):
    """One array as the reference computes it in float64, and as it does in float32."""

    exact: np.ndarray
    rounded: np.ndarray

    def magnitude(self) -> float:
        return _largest(self.exact)

    def tolerance(self) -> float:
        rounding = _largest(self.rounded - self.exact.astype(float))
        return ROUNDING_MULTIPLE * rounding + FLOOR * self.magnitude()


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


class Judge:
    """Raises `ConformanceError` at the first fault, and remembers the case and the worst error so far."""

    def __init__(self) -> None:
        self.cases: list[str] = []
        self.inputs: Mapping[str, Any] = {}
        self.error = 0.0  # Relative to the largest expected value.
        self.share = 0.0  # Of the tolerance.

    def begin(self, case: str, inputs: Mapping[str, Any]) -> None:
        self.cases.append(case)
        self.inputs = inputs

    def require(self, condition: object, fault: str) -> None:
        if not condition:
            raise ConformanceError(fault)

    def identical(
        self, found: Mapping[str, np.ndarray], wanted: Mapping[str, np.ndarray], fault: str
    ) -> None:
        """Require the same names and bits. `fault` has a `{}` for the name."""
        for name in sorted(found.keys() | wanted.keys()):
            same = (
                name in found and name in wanted and np.array_equal(found[name], wanted[name], equal_nan=True)
            )
            self.require(same, fault.format(name))

    def close(
        self, what: str, found: np.ndarray, expected: Expected, labels: list[str] | None = None
    ) -> None:
        """Apply the tolerance rule. `labels` names the entries of a vector."""
        exact = expected.exact
        self.require(found.shape == exact.shape, f"{what} has shape {found.shape}, not {exact.shape}")
        if not found.size:
            return
        matches = (found == exact) | (np.isnan(found) & np.isnan(exact))
        gaps = np.where(
            matches, 0.0, np.nan_to_num(np.abs(found - exact.astype(float)), nan=np.inf, posinf=np.inf)
        )
        worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        gap, tolerance = gaps[worst], expected.tolerance()
        if gap:
            self.error = max(self.error, float(gap / expected.magnitude()))
            self.share = max(self.share, float(gap / tolerance))
        place = f" {labels[worst[0]]}" if labels else str(list(worst) or "")
        self.require(
            gap <= tolerance,
            f"{what}{place} is {found[worst]:.8g}, but should be {exact[worst]:.8g} within {tolerance:.1e}",
        )


class Check(NamedTuple):
    """One row of the report. `run` raises `UnsupportedError` if the backend lacks what it needs."""

    name: str
    run: Callable[[Backend, Judge], None]
