"""Splits a call's arguments into arrays, row counts and a hashable description of everything else."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from isthmus.ops import Affine, Embedding, Linear, Norm, Segments

_PARAMETERS = (Linear, Norm, Affine, Embedding)
_ARRAY, _SIZE, _CONSTANT = "array", "size", "constant"


class Signature(NamedTuple):
    """Calls with the same `structure` share a program.

    It leaves out row counts, saying only which are equal, except those of parameters, which don't vary.
    """

    structure: tuple[Any, ...]
    arrays: list[Any]
    dims: tuple[int, ...]


def describe(arguments: tuple[Any, ...]) -> Signature:
    arrays: list[Any] = []
    dims: dict[int, int] = {}

    def visit(item: Any, fixed: bool) -> tuple[Any, ...]:
        kind = type(item)
        if kind is Segments:
            size = _SIZE, dims.setdefault(item.size, len(dims))
            return kind, visit(item.ids, fixed), size, visit(item.sort, fixed)
        if isinstance(item, tuple | list):
            fixed = fixed or kind in _PARAMETERS
            return kind, *[visit(part, fixed) for part in item]
        shape = getattr(item, "shape", None)
        if shape is None:
            return _CONSTANT, item, kind
        arrays.append(item)
        if fixed or not shape:
            return _ARRAY, None, shape, item.dtype
        return _ARRAY, dims.setdefault(shape[0], len(dims)), shape[1:], item.dtype

    return Signature(visit(arguments, False), arrays, tuple(dims))


def rebuild(
    structure: tuple[Any, ...], dims: Sequence[Any], array: Callable[[tuple[Any, ...], Any], Any]
) -> Any:
    """The arguments again, with other row counts, and `array(shape, dtype)` for each array in turn."""
    kind, *parts = structure
    if kind is _CONSTANT:
        return parts[0]
    if kind is _SIZE:
        return dims[parts[0]]
    if kind is _ARRAY:
        dim, shape, dtype = parts
        return array(tuple(shape) if dim is None else (dims[dim], *shape), dtype)
    items: Iterator[Any] = (rebuild(part, dims, array) for part in parts)
    return getattr(kind, "_make", kind)(items)
