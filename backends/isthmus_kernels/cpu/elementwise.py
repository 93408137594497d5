"""Kernels that treat each element, or each row, on its own."""

import math
from typing import Any

from isthmus.ops import NORM_EPSILON
from isthmus_kernels.cpu.across import lane_sum
from isthmus_kernels.cpu.compiler import OK, In, Ints, Kernel, Out, Whole, inline
from isthmus_kernels.cpu.dense import PANEL
from isthmus_kernels.cpu.memory import at, present
from isthmus_kernels.cpu.vector import exp, load_first, random_bits, splat, store_first, where


@Kernel
def add(rows: int, first: int, a: In, b: In, gate: In, y: Out, width: int) -> int:
    """`y = a + b`, or `a` alone; then zero where `gate` is at most 0. ReLU is `a` gated by itself."""
    size = rows * width
    for place in range(0, size, PANEL):
        total = load_first(a, place, size - place, PANEL)
        if present(b):
            total += load_first(b, place, size - place, PANEL)
        if present(gate):
            total = where(load_first(gate, place, size - place, PANEL) <= 0, 0, total)
        store_first(y, place, size - place, total)
    return OK


@Kernel
def product(
    rows: int, first: int, a: In, times: In, over: In, y: Out, width: int, factor: Whole, offset: Whole
) -> int:
    """`y = a * times / over * factor + offset`. Either array may be absent, and the last two are numbers."""
    size, scale, shift = rows * width, factor[0], offset[0]
    for place in range(0, size, PANEL):
        value = load_first(a, place, size - place, PANEL)
        if present(times):
            value = value * load_first(times, place, size - place, PANEL)
        if present(over):
            value = value / load_first(over, place, size - place, PANEL)
        store_first(y, place, size - place, value * scale + shift)
    return OK


@Kernel
def sigmoid(rows: int, first: int, x: In, dy: In, y: Out, width: int) -> int:
    """The sigmoid of `x`, or given `dy`, the gradient of `x`."""
    size = rows * width
    for place in range(0, size, PANEL):
        value = load_first(x, place, size - place, PANEL)
        small = exp(where(value > 0, 0 - value, value))
        large = 1 / (1 + small)
        if present(dy):
            value = load_first(dy, place, size - place, PANEL) * (small * large * large)
        else:
            value = where(value > 0, large, small * large)
        store_first(y, place, size - place, value)
    return OK


@Kernel
def dropout(
    rows: int, first: int, x: In, keys: Ints, y: Out, width: int, site: int, threshold: int, factor: Whole
) -> int:
    kept = splat(factor[0], PANEL)
    for row in range(rows):
        for column in range(0, width, PANEL):
            place, columns = row * width + column, width - column
            dropped = random_bits(keys[row] ^ site, column, PANEL) <= threshold - 1
            store_first(y, place, columns, load_first(x, place, columns, PANEL) * where(dropped, 0, kept))
    return OK


@inline
def _dot(a: Any, b: Any, width: int) -> float:
    total = splat(0.0, PANEL)
    for column in range(0, width, PANEL):
        total += load_first(a, column, width - column, PANEL) * load_first(b, column, width - column, PANEL)
    return lane_sum(total)


@inline
def _mean(x: Any, width: int) -> float:
    total = splat(0.0, PANEL)
    for column in range(0, width, PANEL):
        total += load_first(x, column, width - column, PANEL)
    return lane_sum(total) / width


@inline
def _rescale(x: Any, y: Any, width: int, centre: float, factor: float) -> None:
    for column in range(0, width, PANEL):
        store_first(
            y, column, width - column, (load_first(x, column, width - column, PANEL) - centre) * factor
        )


@Kernel
def scale_rows(rows: int, first: int, x: In, factors: In, y: Out, width: int) -> int:
    for row in range(rows):
        _rescale(at(x, row * width), at(y, row * width), width, 0.0, factors[row])
    return OK


@Kernel
def row_dots(rows: int, first: int, a: In, b: In, dots: Out, width: int) -> int:
    for row in range(rows):
        dots[row] = _dot(at(a, row * width), at(b, row * width), width)
    return OK


@Kernel
def scale_columns(rows: int, first: int, x: In, scale: Whole, shift: Whole, y: Out, width: int) -> int:
    for row in range(rows):
        for column in range(0, width, PANEL):
            place, columns = row * width + column, width - column
            value = load_first(x, place, columns, PANEL) * load_first(scale, column, columns, PANEL)
            if present(shift):
                value += load_first(shift, column, columns, PANEL)
            store_first(y, place, columns, value)
    return OK


@Kernel
def standardize(rows: int, first: int, x: In, y: Out, inverses: Out, width: int) -> int:
    """Each row with mean 0 and deviation 1. Centring twice keeps it right under a large mean."""
    for row in range(rows):
        given, own = at(x, row * width), at(y, row * width)
        _rescale(given, own, width, _mean(given, width), 1.0)
        rest = _mean(own, width)
        variance = _dot(own, own, width) / width - rest * rest
        inverses[row] = 1 / math.sqrt((0.0 if variance < 0 else variance) + NORM_EPSILON)
        _rescale(own, own, width, rest, inverses[row])
    return OK


@Kernel
def standardize_gradient(rows: int, first: int, y: In, dy: In, inverses: In, dx: Out, width: int) -> int:
    for row in range(rows):
        own, seed = at(y, row * width), at(dy, row * width)
        mean, along = _mean(seed, width), _dot(seed, own, width) / width
        for column in range(0, width, PANEL):
            columns = width - column
            value = load_first(seed, column, columns, PANEL) - load_first(own, column, columns, PANEL) * along
            store_first(dx, row * width + column, columns, (value - mean) * inverses[row])
    return OK
