"""GATv2's scores, compiled for one head size. The sum of an edge's ends is remade, and never stored."""

from functools import cache
from typing import Any

from isthmus_kernels.cpu.across import head_dots, spread
from isthmus_kernels.cpu.attention import head_group
from isthmus_kernels.cpu.compiler import OK, In, Ints, Kernel, Out, Share, Whole, WholeInts, WholeOut, inline
from isthmus_kernels.cpu.memory import at, prefetch, present, stack_floats
from isthmus_kernels.cpu.segments import edge_ahead, prefetch_row
from isthmus_kernels.cpu.vector import load, splat, store, where


@inline
def _edge_total(
    own: Any, far: Any, terms: Any, others: Any, edge: int, ahead: int, column: int, width: int, lanes: int
) -> Any:
    prefetch_row(far, others[ahead] * width + column, lanes)
    total = own + load(far, others[edge] * width + column, lanes)
    if present(terms):
        prefetch_row(terms, ahead * width + column, lanes)
        total += load(terms, edge * width + column, lanes)
    return total


@cache
def additive_kernels(heads: int, size: int) -> tuple[Kernel, Kernel]:
    group = head_group(heads, size)
    lanes, width = group * size, heads * size

    @Kernel
    def additive_scores(
        rows: int, first: int, bounds: Ints, order: WholeInts, others: WholeInts, own: In, far: Whole,
        terms: Whole, attention: Whole, slope: Whole, scores: WholeOut,
    ) -> int:  # fmt: skip
        end, rectified = bounds[2 * rows - 1] if rows else 0, stack_floats(lanes)
        for row in range(rows):
            for head in range(0, heads, group):
                column = head * size
                mine = load(own, row * width + column, lanes)
                for position in range(bounds[2 * row], bounds[2 * row + 1]):
                    edge, ahead = order[position], edge_ahead(order, others, position, end)
                    prefetch(scores, ahead * heads)
                    total = _edge_total(mine, far, terms, others, edge, ahead, column, width, lanes)
                    store(rectified, 0, where(total <= 0, total * slope[0], total))
                    store(
                        scores, edge * heads + head, head_dots(rectified, at(attention, column), group, size)
                    )
        return OK

    @Kernel
    def additive_gradient(
        rows: int, first: int, bounds: Ints, order: WholeInts, others: WholeInts, own: In, far: Whole,
        terms: Whole, attention: Whole, slope: Whole, dscores: Whole, down: Out, dterms: WholeOut,
        share: Share,
    ) -> int:  # fmt: skip
        """The gradient of one end. A call for either end can also give those of `terms` and `attention`."""
        end = bounds[2 * rows - 1] if rows else 0
        for head in range(0, heads, group):
            column = head * size
            weight, dweight = load(attention, column, lanes), splat(0.0, lanes)
            for row in range(rows):
                mine, dmine = load(own, row * width + column, lanes), splat(0.0, lanes)
                for position in range(bounds[2 * row], bounds[2 * row + 1]):
                    edge, ahead = order[position], edge_ahead(order, others, position, end)
                    prefetch(dscores, ahead * heads)
                    total = _edge_total(mine, far, terms, others, edge, ahead, column, width, lanes)
                    seed = spread(load(dscores, edge * heads + head, group), size)
                    seed = where(total <= 0, seed * slope[0], seed)
                    dmine, dweight = dmine + seed, dweight + seed * total
                    if present(dterms):
                        store(dterms, edge * width + column, seed * weight)
                store(down, row * width + column, dmine * weight)
            if present(share):
                store(share, column, dweight if first else dweight + load(share, column, lanes))
        return OK

    return additive_scores, additive_gradient
