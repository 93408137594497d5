"""Fusing a function that reads its weights from a scope."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from isthmus.graph import Array
from isthmus.model import Scope
from isthmus.noise import Keys
from isthmus.ops import Linear, Ops, Result


def fused(
    ops: Ops, scope: Scope, prefix: str | tuple[str, ...], function: Callable[..., Result], *arguments: Any
) -> Result:
    """`function(ops, scope, *arguments)` as one `ops.fuse` block, on the weights whose names start so.

    `function` is a module-level function or a model's method, and `arguments` are as for `ops.fuse`.
    """
    weights = {name: value for name, value in scope.weights.items() if name.startswith(prefix)}
    # Methods of two equal models differ, so they would be recorded twice.
    parts = (function.__func__, function.__self__) if isinstance(function, MethodType) else (function, None)
    # As a `Linear`, the arrays count as parameters, whose shapes never vary.
    packed = tuple(weights), Linear(tuple(weights.values()))
    result, updates = ops.fuse(_block, *parts, *packed, scope.training, scope.keys, arguments)
    scope.updates.update(updates)
    return result


def _block(
    ops: Ops,
    function: Callable[..., Result],
    model: object,
    names: tuple[str, ...],
    arrays: Linear,
    training: bool,
    keys: Keys | None,
    arguments: tuple[Any, ...],
) -> tuple[Result, tuple[tuple[str, Array], ...]]:
    scope = Scope(dict(zip(names, arrays.weight, strict=True)), training, keys)
    bound = function if model is None else MethodType(function, model)
    return bound(ops, scope, *arguments), tuple(scope.updates.items())
