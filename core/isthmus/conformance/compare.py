"""Runs cases on a backend, and holds their values and gradients to the oracle's."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from isthmus.backend import Backend
from isthmus.conformance.judge import ConformanceError, Expected, Judge
from isthmus.conformance.oracle import Case, is_float, named, with_floats
from isthmus.errors import UnsupportedError
from isthmus.graph import Array
from isthmus.ops import Ops
from isthmus.tree import arrays_in, map_arrays

Arrays = dict[str, np.ndarray]


class Caller:
    """Calls cases on a backend. Those with one function and the same settings share a compiled function."""

    def __init__(self, backend: Backend, judge: Judge) -> None:
        self.backend, self.judge = backend, judge
        self.precision = backend.get(backend.put(np.zeros(1, np.float32))).dtype
        self._forward = cache(lambda *key: backend.compile(partial(_forward, *key)))
        self._backward = cache(lambda *key: backend.gradient(partial(_projection, *key)))

    def values(self, case: Case) -> Arrays:
        settings, arrays = _split(case.arguments)
        return self._twice(self._forward(case.function, settings), arrays)

    def gradients(self, case: Case, cotangents: Arrays) -> tuple[Arrays, Arrays]:
        """The results, and the gradients of their projection on `cotangents`."""
        settings, arrays = _split(case.arguments)
        constants = {name: value for name, value in arrays.items() if name not in case.variables}
        _, results, gradients = self._twice(
            self._backward(case.function, settings), case.variables, (constants, cotangents)
        )
        return results, gradients

    def _twice(self, function: Callable[..., Any], *trees: Any) -> Any:
        given = map_arrays(np.copy, trees)
        first = map_arrays(np.copy, self.backend.get(function(*given)))
        self.judge.identical(_numbered(given), _numbered(trees), "the call changed its input array {}")
        second = self.backend.get(function(*given))
        self.judge.identical(
            _numbered(second), _numbered(first), "a second call gave other bits in result {}"
        )
        return first

    def compare(self, found: Arrays, expected: Mapping[str, Expected]) -> None:
        """Names, dtypes, shapes and values."""
        self.judge.require(found.keys() == expected.keys(), f"the results are {[*found]}, not {[*expected]}")
        for name, wanted in expected.items():
            dtype = found[name].dtype
            right = (
                dtype == self.precision if is_float(wanted.exact) else dtype.kind == wanted.exact.dtype.kind
            )
            self.judge.require(right, f"{name} has the wrong dtype, {dtype}")
            self.judge.close(name, found[name], wanted)


def check_values(
    cases: Iterable[Case],
    refused: Iterable[Case],
    definition: Callable[..., Any] | None,
    backend: Backend,
    judge: Judge,
) -> None:
    """Small cases must also match the operation's `definition`, and the `refused` ones must raise."""
    caller = Caller(backend, judge)
    for case in cases:
        judge.begin(case.name, case.arguments)
        found = caller.values(case)
        caller.compare(found, case.values)
        if definition and sum(array.size for array in arrays_in(case.arguments)) < 1000:
            arguments = with_floats(case.arguments, np.float64)
            for name, defined in named(definition(**arguments)).items():
                exact, rounded = case.values[name]
                # The rounding error is moved over, so that a wrong reference can't widen the tolerance.
                expected = Expected(np.asarray(defined), defined + np.nan_to_num(rounded - exact))
                judge.close(f"by its definition, {name}", found[name], expected)
    for case in refused:
        judge.begin(case.name, case.arguments)
        _require_refusal(caller, case)


def _require_refusal(caller: Caller, case: Case) -> None:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)  # JAX logs a traceback for each error that it passes on.
    try:
        caller.values(case)
    except (ConformanceError, UnsupportedError):
        raise
    except Exception as error:
        caller.judge.require("out of range" in str(error), f'the error should say "out of range": {error!r}')
    else:
        raise ConformanceError("an index that is out of range raised no error")
    finally:
        logging.disable(before)


def check_gradients(cases: Iterable[Case], backend: Backend, judge: Judge) -> None:
    caller = Caller(backend, judge)
    for case in cases:
        if all(np.isfinite(exact).all() for exact, _ in case.values.values()):
            judge.begin(case.name, case.arguments)
            check_gradient(caller, case, like=case)


def check_gradient(caller: Caller, case: Case, like: Case) -> None:
    """The results and gradients of `case` must be those that the oracle gives for `like`."""
    results, gradients = caller.gradients(case, like.cotangents)
    caller.compare(results, like.values)
    caller.judge.require(gradients.keys() == like.variables.keys(), f"there are gradients for {[*gradients]}")
    for name, gradient in gradients.items():
        found, wanted = (gradient.shape, gradient.dtype), (like.variables[name].shape, caller.precision)
        caller.judge.require(found == wanted, f"the gradient of {name} is {found}, not {wanted}")
    compare_slopes(caller.judge, gradients, like)


def compare_slopes(judge: Judge, gradients: Arrays, case: Case) -> None:
    """Compare along the directions of the variables that are in `gradients`.

    The slopes are judged as one array, because some are truly zero: that of a bias ahead of a BatchNorm.
    """
    directions, (exact, rounded) = case.slopes
    kept = [name in gradients for name, _ in directions]
    slopes = [np.sum(gradients[name] * along) for name, along in directions if name in gradients]
    labels = [name for name, _ in directions if name in gradients]
    expected = Expected(exact[kept], rounded[kept])
    judge.close("along a random direction, the gradient of", np.array(slopes), expected, labels)


def _split(arguments: Mapping[str, Any]) -> tuple[tuple[tuple[str, Any], ...], dict[str, Any]]:
    """The settings, which are compiled in, and the arguments that hold arrays."""
    arrays = {name: value for name, value in arguments.items() if arrays_in(value)}
    return tuple(item for item in arguments.items() if item[0] not in arrays), arrays


def _numbered(tree: Any) -> Arrays:
    return {str(index): array for index, array in enumerate(arrays_in(tree))}


def _forward(
    function: Callable[..., Any], settings: Any, ops: Ops, arrays: dict[str, Any]
) -> dict[str, Array]:
    return named(function(ops, **dict(settings), **arrays))


def _projection(
    function: Callable[..., Any], settings: Any, ops: Ops, variables: dict[str, Array], inputs: Any
) -> tuple[Array, dict[str, Array]]:
    constants, cotangents = inputs
    results = _forward(function, settings, ops, variables | constants)
    products = [(results[name] * each).reshape((prod(each.shape),)) for name, each in cotangents.items()]
    return sum(ops.sum(product, 0) for product in products), results
