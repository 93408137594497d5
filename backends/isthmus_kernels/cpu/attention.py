"""Sparse attention, SDDMM and SpMM, compiled for one head size.

A row is `[heads, size]`, and a `group` of its heads is one vector. Scores and weights are
`[edges, heads]`: no array of edges by features is ever made. A kernel walks the edges of its own rows,
through their `bounds` and `order`, and `others` has the far end of each edge.
"""

from functools import cache
from typing import Any, NamedTuple

from isthmus_kernels.cpu.across import head_dots, spread
from isthmus_kernels.cpu.compiler import OK, In, Ints, Kernel, Out, Whole, WholeInts, WholeOut, inline
from isthmus_kernels.cpu.memory import at, prefetch, present
from isthmus_kernels.cpu.segments import edge_ahead, prefetch_row
from isthmus_kernels.cpu.vector import exp, load, splat, store, where

_WIDEST_GROUP = 128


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
            edge, ahead = order[position], edge_ahead(order, others, position, stop)
            prefetch(owners, ahead)
            prefetch_row(far, others[ahead] * width, width)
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
                edge, ahead = order[position], edge_ahead(order, others, position, end)
                prefetch_row(far, others[ahead] * width + head * size, lanes)
                prefetch(weights, ahead * heads)
                weight = load(weights, edge * heads + head, group) * scale
                total += spread(weight, size) * load(far, others[edge] * width + head * size, lanes)
            store(sums, row * width + head * size, total)


@inline
def _softmax(
    rows: int, bounds: Any, order: Any, given: Any, bias: Any, x: Any, scale: float, heads: int, group: int
) -> None:
    """`x` is the softmax of `given * scale + bias` over each row's edges. It may be `given` itself."""
    for row in range(rows):
        edges = range(bounds[2 * row], bounds[2 * row + 1])
        for head in range(0, heads, group):
            peak, total = splat(-3.4e38, group), splat(0.0, group)
            for position in edges:
                place = order[position] * heads + head
                score = load(given, place, group) * scale
                if present(bias):
                    score += load(bias, place, group)
                store(x, place, score)
                peak = where(score > peak, score, peak)
            for position in edges:
                place = order[position] * heads + head
                weight = exp(load(x, place, group) - peak)
                store(x, place, weight)
                total += weight
            inverse = 1 / total
            for position in edges:
                place = order[position] * heads + head
                store(x, place, load(x, place, group) * inverse)


@inline
def _softmax_gradient(
    rows: int, bounds: Any, order: Any, weights: Any, seed: Any, d: Any, heads: int, group: int
) -> None:
    """`d` is the gradient of the scores, from `seed`, that of the weights. It may be `seed` itself."""
    for row in range(rows):
        edges = range(bounds[2 * row], bounds[2 * row + 1])
        for head in range(0, heads, group):
            mean = splat(0.0, group)
            for position in edges:
                place = order[position] * heads + head
                mean += load(weights, place, group) * load(seed, place, group)
            for position in edges:
                place = order[position] * heads + head
                store(d, place, load(weights, place, group) * (load(seed, place, group) - mean))


@inline
def _prefetch_edges(rows: int, bounds: Any, order: Any, row: int, a: Any, b: Any, heads: int) -> None:
    """Start to fetch two arrays' entries for the edges of the row after `row`."""
    if row + 1 < rows:
        for position in range(bounds[2 * row + 2], bounds[2 * row + 3]):
            prefetch(a, order[position] * heads)
            prefetch(b, order[position] * heads)


def head_group(heads: int, size: int) -> int:
    """How many heads make one vector."""
    return max(n for n in range(1, heads + 1) if heads % n == 0 and (n == 1 or n * size <= _WIDEST_GROUP))


@cache
def softmax_kernels(heads: int) -> tuple[Kernel, Kernel]:
    group = head_group(heads, 1)

    @Kernel
    def softmax(
        rows: int, first: int, bounds: Ints, order: WholeInts, x: Whole, bias: Whole, y: WholeOut
    ) -> int:
        for row in range(rows):
            _prefetch_edges(rows, bounds, order, row, x, y, heads)
            _softmax(1, at(bounds, 2 * row), order, x, bias, y, 1.0, heads, group)
        return OK

    @Kernel
    def softmax_gradient(
        rows: int, first: int, bounds: Ints, order: WholeInts, y: Whole, dy: Whole, dx: WholeOut
    ) -> int:
        for row in range(rows):
            _prefetch_edges(rows, bounds, order, row, y, dy, heads)
            _softmax_gradient(1, at(bounds, 2 * row), order, y, dy, dx, heads, group)
        return OK

    return softmax, softmax_gradient


class HeadKernels(NamedTuple):
    sddmm: Kernel
    spmm: Kernel
    attend: Kernel
    attend_gradient: Kernel


@cache
def head_kernels(heads: int, size: int) -> HeadKernels:
    group = head_group(heads, size)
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
            _softmax(rows, bounds, order, weights, bias, weights, size**-0.5, heads, group)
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
            _softmax_gradient(rows, bounds, order, weights, dscores, dscores, heads, group)
            _weighted_sums(
                rows, bounds, order, senders, dscores, k, dq, size**-0.5, heads, group, size, lanes
            )
        return OK

    return HeadKernels(sddmm, spmm, attend, attend_gradient)
