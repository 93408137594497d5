"""Nested tuples, lists and dicts of arrays."""

from collections.abc import Callable
from typing import Any


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to everything in `tree` that has a shape, and keep the rest as it is."""
    if isinstance(tree, dict):
        return {key: map_arrays(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_arrays(function, item) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return function(tree) if hasattr(tree, "shape") else tree


def arrays_in(tree: Any) -> list[Any]:
    """The arrays of `tree`, in the order that `map_arrays` visits them."""
    found: list[Any] = []
    map_arrays(found.append, tree)
    return found
