"""Sparse attention, SDDMM and SpMM, compiled for one head size.

A row is `[heads, size]`, and a `group` of its heads is one vector. Scores and weights are
`[edges, heads]`: no array of edges by features is ever made. A kernel walks the edges of its own rows,
through their `bounds` and `order`, and `others` has the far end of each edge.
"""

from functools import cache
from typing import Any, NamedTuple

from isthmus_kernels.cpu.compiler import OK, In, Ints, Kernel, Out, Whole, WholeInts, WholeOut, inline
from isthmus_kernels.cpu.memory import at, prefetch, present
from isthmus_kernels.cpu.segments import LOOKAHEAD
from isthmus_kernels.cpu.vector import head_dots, load, power_of_two, splat, spread, store, where

_WIDEST_GROUP = 128
_ROUND = 1.5 * 2**23  # Adding and subtracting this rounds a float32 to a whole number.


@inline
def _exp(x: Any) -> Any:
    """`e ** x` for `x <= 0`, to float32 rounding. What is too small to be a normal number is zero."""
    twos = (x * 1.4426950408889634 + _ROUND) - _ROUND
    r = x - twos * 0.693359375 + twos * 2.1219444005469057e-4  # ln 2, as an exact part and the rest
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * series)))
    return where(x <= -87, 0, series * power_of_two(twos))


@inline
def _prefetch_row(x: Any, place: int, width: int) -> None:
    for line in range(0, width, 16):
        prefetch(x, place + line)


@inline
def _dots(
    rows: int, bounds: Any, order: Any, owners: Any, others: Any, own: Any, far: Any, dots: Any,
    heads: int, group: int, size: int,
) -> None:  # fmt: skip
    """`dots[edge] = own[row] · far[other end]`, in one loop over edges that has no branch to mispredict."""
    start, stop, width = bounds[0], bounds[2 * rows - 1], heads * size
    if start < stop:
        top = 0
        while bounds[2 * top + 1] == start:
            top += 1
        top = owners[order[start]] - top  # The number of the tile's first row.
        for position in range(start, stop):
            edge, ahead = order[position], order[min(position + LOOKAHEAD, stop - 1)]
            _prefetch_row(far, others[ahead] * width, width)
            prefetch(dots, ahead * heads)
            left, right = at(own, (owners[edge] - top) * width), at(far, others[edge] * width)
            for head in range(0, heads, group):
                value = head_dots(at(left, head * size), at(right, head * size), group, size)
                store(dots, edge * heads + head, value)


@inline
def _weighted_sums(
    rows: int, bounds: Any, order: Any, others: Any, weights: Any, far: Any, sums: Any, scale: float,
    heads: int, group: int, size: int, lanes: int,
) -> None:  # fmt: skip
    """`sums[row] = scale * Σ weights[edge] * far[other end]`. `lanes` is `group * size`."""
    end, width = bounds[2 * rows - 1], heads * size
    for row in range(rows):
        for head in range(0, heads, group):
            total = splat(0.0, lanes)
            for position in range(bounds[2 * row], bounds[2 * row + 1]):
                edge, ahead = order[position], order[min(position + LOOKAHEAD, end - 1)]
                _prefetch_row(far, others[ahead] * width + head * size, lanes)
                prefetch(weights, ahead * heads)
                weight = load(weights, edge * heads + head, group) * scale
                total += spread(weight, size) * load(far, others[edge] * width + head * size, lanes)
            store(sums, row * width + head * size, total)


@inline
def _softmax(
    rows: int, bounds: Any, order: Any, x: Any, bias: Any, scale: float, heads: int, group: int
) -> None:
    """Replace `x` by the softmax of `x * scale + bias` over each row's edges."""
    for row in range(rows):
        edges = range(bounds[2 * row], bounds[2 * row + 1])
        for head in range(0, heads, group):
            peak, total = splat(-3.4e38, group), splat(0.0, group)
            for position in edges:
                place = order[position] * heads + head
                score = load(x, place, group) * scale
                if present(bias):
                    score += load(bias, place, group)
                store(x, place, score)
                peak = where(score > peak, score, peak)
            for position in edges:
                place = order[position] * heads + head
                weight = _exp(load(x, place, group) - peak)
                store(x, place, weight)
                total += weight
            inverse = 1 / total
            for position in edges:
                place = order[position] * heads + head
                store(x, place, load(x, place, group) * inverse)


@inline
def _softmax_gradient(
    rows: int, bounds: Any, order: Any, weights: Any, d: Any, heads: int, group: int
) -> None:
    """Replace `d`, the gradient of the weights, by that of the scores."""
    for row in range(rows):
        edges = range(bounds[2 * row], bounds[2 * row + 1])
        for head in range(0, heads, group):
            mean = splat(0.0, group)
            for position in edges:
                place = order[position] * heads + head
                mean += load(weights, place, group) * load(d, place, group)
            for position in edges:
                place = order[position] * heads + head
                store(d, place, load(weights, place, group) * (load(d, place, group) - mean))


class HeadKernels(NamedTuple):
    sddmm: Kernel
    spmm: Kernel
    attend: Kernel
    attend_gradient: Kernel


@cache
def head_kernels(heads: int, size: int) -> HeadKernels:
    group = max(n for n in range(1, heads + 1) if heads % n == 0 and (n == 1 or n * size <= _WIDEST_GROUP))
    lanes = group * size

    @Kernel
    def sddmm(
        rows: int, first: int, bounds: Ints, order: WholeInts, owners: WholeInts, others: WholeInts,
        own: In, far: Whole, dots: WholeOut,
    ) -> int:  # fmt: skip
        if rows:
            _dots(rows, bounds, order, owners, others, own, far, dots, heads, group, size)
        return OK

    @Kernel
    def spmm(
        rows: int, first: int, bounds: Ints, order: WholeInts, others: WholeInts, weights: Whole,
        far: Whole, sums: Out, scaled: int,
    ) -> int:  # fmt: skip
        if rows:
            scale = size**-0.5 if scaled else 1.0
            _weighted_sums(rows, bounds, order, others, weights, far, sums, scale, heads, group, size, lanes)
        return OK

    @Kernel
    def attend(
        rows: int, first: int, bounds: Ints, order: WholeInts, receivers: WholeInts, senders: WholeInts,
        q: In, k: Whole, v: Whole, bias: Whole, weights: WholeOut, y: Out,
    ) -> int:  # fmt: skip
        if rows:
            _dots(rows, bounds, order, receivers, senders, q, k, weights, heads, group, size)
            _softmax(rows, bounds, order, weights, bias, size**-0.5, heads, group)
            _weighted_sums(rows, bounds, order, senders, weights, v, y, 1.0, heads, group, size, lanes)
        return OK

    @Kernel
    def attend_gradient(
        rows: int, first: int, bounds: Ints, order: WholeInts, receivers: WholeInts, senders: WholeInts,
        dy: In, k: Whole, v: Whole, weights: Whole, dscores: WholeOut, dq: Out,
    ) -> int:  # fmt: skip
        """The receivers' half. Those of `k` and `v` follow from `spmm` over the edges by sender."""
        if rows:
            _dots(rows, bounds, order, receivers, senders, dy, v, dscores, heads, group, size)
            _softmax_gradient(rows, bounds, order, weights, dscores, heads, group)
            _weighted_sums(
                rows, bounds, order, senders, dscores, k, dq, size**-0.5, heads, group, size, lanes
            )
        return OK

    return HeadKernels(sddmm, spmm, attend, attend_gradient)
