"""Attention over whole graphs, compiled for one head size. Its memory is linear in the nodes.

As in FlashAttention, the forward pass keeps each query's largest dot product and the inverse of its sum of
weights, and the backward pass remakes the weights from those.
"""

from functools import cache
from typing import Any

from isthmus_kernels.cpu.across import head_dots, spread
from isthmus_kernels.cpu.attention import head_group
from isthmus_kernels.cpu.compiler import OK, In, Ints, Kernel, Mask, Out, Whole, WholeInts, inline
from isthmus_kernels.cpu.memory import at, stack_floats
from isthmus_kernels.cpu.vector import exp, load, splat, store, where

_CHUNK = 64
"""Keys whose dot products are held at a time."""


@inline
def _span(ids: Any, bounds: Any, mask: Any, row: int) -> tuple[int, int]:
    """Where the nodes that `row` meets lie in the sorted order."""
    start = bounds[2 * ids[row]]
    return start, bounds[2 * ids[row] + 1] if mask[row] else start


@inline
def _pair(
    q: Any, k: Any, v: Any, dy: Any, peak: Any, inverse: Any, mean: Any, group: int, size: int
) -> tuple[Any, Any]:
    """The weight of one key for one query, and the gradient of their dot product."""
    weight = exp((head_dots(q, k, group, size) - peak) * size**-0.5) * inverse
    return weight, weight * (head_dots(dy, v, group, size) - mean) * size**-0.5


@cache
def graph_kernels(heads: int, size: int) -> tuple[Kernel, Kernel, Kernel]:
    group = head_group(heads, size)
    lanes, width, room = group * size, heads * size, _CHUNK * group

    @Kernel
    def attend_graph(
        rows: int, first: int, ids: Ints, bounds: WholeInts, order: WholeInts, mask: Mask, q: In, k: Whole,
        v: Whole, peaks: Out, inverses: Out, y: Out,
    ) -> int:  # fmt: skip
        dots = stack_floats(room)
        for row in range(rows):
            start, stop = _span(ids, bounds, mask, row)
            for head in range(0, heads, group):
                column = head * size
                query = at(q, row * width + column)
                peak, total, value = splat(-3.4e38, group), splat(0.0, group), splat(0.0, lanes)
                for chunk in range(start, stop, _CHUNK):
                    count, earlier = min(stop - chunk, _CHUNK), peak
                    for i in range(count):
                        dot = head_dots(query, at(k, order[chunk + i] * width + column), group, size)
                        store(dots, i * group, dot)
                        peak = where(dot > peak, dot, peak)
                    fade = exp((earlier - peak) * size**-0.5)
                    total, value = total * fade, value * spread(fade, size)
                    for i in range(count):
                        weight = exp((load(dots, i * group, group) - peak) * size**-0.5)
                        total += weight
                        value += spread(weight, size) * load(v, order[chunk + i] * width + column, lanes)
                inverse = 1 / total if stop > start else total
                store(peaks, row * heads + head, peak)
                store(inverses, row * heads + head, inverse)
                store(y, row * width + column, value * spread(inverse, size))
        return OK

    @Kernel
    def query_gradient(
        rows: int, first: int, ids: Ints, bounds: WholeInts, order: WholeInts, mask: Mask, q: In, k: Whole,
        v: Whole, peaks: In, inverses: In, y: In, dy: In, means: Out, dq: Out,
    ) -> int:  # fmt: skip
        for row in range(rows):
            start, stop = _span(ids, bounds, mask, row)
            for head in range(0, heads, group):
                own, place, total = row * width + head * size, row * heads + head, splat(0.0, lanes)
                peak, inverse = load(peaks, place, group), load(inverses, place, group)
                mean = head_dots(at(dy, own), at(y, own), group, size)
                for position in range(start, stop):
                    far = order[position] * width + head * size
                    _, ddot = _pair(
                        at(q, own), at(k, far), at(v, far), at(dy, own), peak, inverse, mean, group, size
                    )
                    total += spread(ddot, size) * load(k, far, lanes)
                store(means, place, mean)
                store(dq, own, total)
        return OK

    @Kernel
    def key_gradient(
        rows: int, first: int, ids: Ints, bounds: WholeInts, order: WholeInts, mask: Mask, q: Whole, k: In,
        v: In, peaks: Whole, inverses: Whole, means: Whole, dy: Whole, dk: Out, dv: Out,
    ) -> int:  # fmt: skip
        for row in range(rows):
            start, stop = _span(ids, bounds, mask, row)
            for head in range(0, heads, group):
                own, dkey, dvalue = row * width + head * size, splat(0.0, lanes), splat(0.0, lanes)
                for position in range(start, stop):
                    far, place = order[position] * width + head * size, order[position] * heads + head
                    peak, inverse = load(peaks, place, group), load(inverses, place, group)
                    mean = load(means, place, group)
                    weight, ddot = _pair(
                        at(q, far), at(k, own), at(v, own), at(dy, far), peak, inverse, mean, group, size
                    )
                    dkey += spread(ddot, size) * load(q, far, lanes)
                    dvalue += spread(weight, size) * load(dy, far, lanes)
                store(dk, own, dkey)
                store(dv, own, dvalue)
        return OK

    return attend_graph, query_gradient, key_gradient
