"""Sorting rows by segment, and the gathers and reductions that walk the result.

`order` lists the rows segment by segment, and `bounds[segment]` is the start and stop of its run. Each
segment is reduced by one thread in that order, so no kernel needs atomics and all are deterministic.
"""

from typing import Any

from isthmus_kernels.cpu.compiler import (
    OK,
    OUT_OF_RANGE,
    In,
    Ints,
    Kernel,
    Out,
    Share,
    Whole,
    WholeInts,
    WholeIntsOut,
    WholeOut,
    Words,
    inline,
)  # fmt: skip
from isthmus_kernels.cpu.dense import PANEL
from isthmus_kernels.cpu.memory import address_of, prefetch, present, words_at
from isthmus_kernels.cpu.vector import load_first, splat, store_first, where

LOOKAHEAD = 8
"""How many edges ahead a row is prefetched, which hides a cache miss on a large graph."""


@inline
def prefetch_row(x: Any, place: int, width: int) -> None:
    for line in range(0, width, 16):
        prefetch(x, place + line)


@inline
def edge_ahead(order: Any, others: Any, position: int, end: int) -> int:
    """The edge whose rows to prefetch. Its entry of `others` was itself prefetched, that much earlier."""
    prefetch(others, order[min(position + 3 * LOOKAHEAD, end - 1)])
    return order[min(position + LOOKAHEAD, end - 1)]


@inline
def _index(indices: Any, place: int, wide: int) -> int:
    return words_at(address_of(indices))[place] if wide else indices[place]


@Kernel
def sort(
    rows: int, first: int, given: WholeInts, ids: WholeIntsOut, bounds: WholeIntsOut, order: WholeIntsOut,
    count: int, size: int, wide: int,
) -> int:  # fmt: skip
    """A stable counting sort. Other kernels read only its checked copy, which no caller can edit."""
    for segment in range(size):
        bounds[2 * segment + 1] = 0
    for row in range(count):
        segment = _index(given, row, wide)
        if not 0 <= segment < size:
            return OUT_OF_RANGE
        ids[row] = segment
        bounds[2 * segment + 1] += 1
    start = 0
    for segment in range(size):
        length = bounds[2 * segment + 1]
        bounds[2 * segment] = bounds[2 * segment + 1] = start
        start += length
    for row in range(count):
        stop = 2 * ids[row] + 1
        order[bounds[stop]] = row
        bounds[stop] += 1
    return OK


@Kernel
def gather(rows: int, first: int, ids: Ints, x: Whole, mean_bounds: WholeInts, y: Out, width: int) -> int:
    """`y = x[ids]`, divided by each segment's length if its bounds are given."""
    for row in range(rows):
        source = ids[row]
        share = 1 / (mean_bounds[2 * source + 1] - mean_bounds[2 * source]) if present(mean_bounds) else 1.0
        for column in range(0, width, PANEL):
            value = load_first(x, source * width + column, width - column, PANEL)
            store_first(y, row * width + column, width - column, value * share)
    return OK


@Kernel
def segment_sum(
    rows: int, first: int, bounds: Ints, order: WholeInts, through: WholeInts, x: Whole, y: Out,
    width: int, mean: int,
) -> int:  # fmt: skip
    """Each segment's sum or mean of `x[row]`, or of `x[through[row]]`, which passes messages."""
    end = bounds[2 * rows - 1] if rows else 0
    for segment in range(rows):
        start, stop = bounds[2 * segment], bounds[2 * segment + 1]
        share = 1 / max(stop - start, 1) if mean else 1.0
        for column in range(0, width, 2 * PANEL):
            columns, low, high = width - column, splat(0.0, PANEL), splat(0.0, PANEL)
            for position in range(start, stop):
                if present(through):
                    row, ahead = through[order[position]], through[edge_ahead(order, through, position, end)]
                else:
                    row, ahead = order[position], order[min(position + LOOKAHEAD, end - 1)]
                prefetch_row(x, ahead * width + column, 2 * PANEL)
                low += load_first(x, row * width + column, columns, PANEL)
                if columns > PANEL:
                    high += load_first(x, row * width + column + PANEL, columns - PANEL, PANEL)
            store_first(y, segment * width + column, columns, low * share)
            if columns > PANEL:
                store_first(y, segment * width + column + PANEL, columns - PANEL, high * share)
    return OK


@Kernel
def rectified_sum(
    rows: int, first: int, bounds: Ints, order: WholeInts, senders: WholeInts, v: Whole, terms: Whole, y: Out,
    width: int,
) -> int:  # fmt: skip
    """Each receiver's sum of `relu(v[sender] + terms[edge])`."""
    end = bounds[2 * rows - 1] if rows else 0
    for row in range(rows):
        for column in range(0, width, PANEL):
            columns, total = width - column, splat(0.0, PANEL)
            for position in range(bounds[2 * row], bounds[2 * row + 1]):
                edge, ahead = order[position], edge_ahead(order, senders, position, end)
                prefetch_row(v, senders[ahead] * width + column, PANEL)
                prefetch_row(terms, ahead * width + column, PANEL)
                message = load_first(v, senders[edge] * width + column, columns, PANEL)
                message += load_first(terms, edge * width + column, columns, PANEL)
                total += where(message <= 0, 0, message)
            store_first(y, row * width + column, columns, total)
    return OK


@Kernel
def rectified_gradient(
    rows: int, first: int, senders: Ints, receivers: Ints, v: Whole, terms: In, dy: Whole, dterms: Out,
    width: int,
) -> int:  # fmt: skip
    """The gradient of each edge's term. That of `v` is its sum by sender."""
    for edge in range(rows):
        ahead = min(edge + LOOKAHEAD, rows - 1)
        prefetch_row(v, senders[ahead] * width, width)
        prefetch_row(dy, receivers[ahead] * width, width)
        for column in range(0, width, PANEL):
            place, columns = edge * width + column, width - column
            message = load_first(v, senders[edge] * width + column, columns, PANEL)
            message += load_first(terms, place, columns, PANEL)
            seed = load_first(dy, receivers[edge] * width + column, columns, PANEL)
            store_first(dterms, place, columns, where(message <= 0, 0, seed))
    return OK


@Kernel
def segment_extreme(
    rows: int, first: int, bounds: Ints, order: WholeInts, x: Whole, y: Out, width: int, largest: int
) -> int:
    for segment in range(rows):
        start, stop = bounds[2 * segment], bounds[2 * segment + 1]
        for c in range(width):
            y[segment * width + c] = x[order[start] * width + c] if stop > start else 0
        for position in range(start + 1, stop):
            row = order[position]
            for c in range(width):
                best, value = y[segment * width + c], x[row * width + c]
                better = value > best if largest else value < best
                y[segment * width + c] = value if better | (value != value) else best
    return OK


@Kernel
def segment_extreme_gradient(
    rows: int, first: int, bounds: Ints, order: WholeInts, x: Whole, y: In, dy: In, ties: Out, dx: WholeOut,
    width: int,
) -> int:  # fmt: skip
    for segment in range(rows):
        start, stop, own = bounds[2 * segment], bounds[2 * segment + 1], segment * width
        for c in range(width):
            ties[own + c] = 0
        for position in range(start, stop):
            row = order[position] * width
            for c in range(width):
                ties[own + c] += x[row + c] == y[own + c]
        for position in range(start, stop):
            row = order[position] * width
            for c in range(width):
                dx[row + c] = dy[own + c] / ties[own + c] * (x[row + c] == y[own + c])
    return OK


@Kernel
def embed(
    rows: int,
    first: int,
    categories: Ints,
    table: Whole,
    y: Out,
    starts: Words,
    count: int,
    width: int,
    wide: int,
) -> int:
    """Column `c` of `categories` picks from the table's rows `starts[c]` to `starts[c + 1]`."""
    for row in range(rows):
        for column in range(0, width, PANEL):
            total = splat(0.0, PANEL)
            for c in range(count):
                category = _index(categories, row * count + c, wide)
                if not 0 <= category < starts[c + 1] - starts[c]:
                    return OUT_OF_RANGE
                total += load_first(table, (starts[c] + category) * width + column, width - column, PANEL)
            store_first(y, row * width + column, width - column, total)
    return OK


@Kernel
def embed_gradient(
    rows: int,
    first: int,
    categories: Ints,
    dy: In,
    share: Share,
    starts: Words,
    count: int,
    width: int,
    wide: int,
) -> int:
    for place in range(starts[count] * width if first else 0):
        share[place] = 0
    for row in range(rows):
        for c in range(count):
            category = _index(categories, row * count + c, wide)
            if not 0 <= category < starts[c + 1] - starts[c]:
                return OUT_OF_RANGE
            for column in range(0, width, PANEL):
                place, columns = (starts[c] + category) * width + column, width - column
                total = load_first(share, place, columns, PANEL)
                store_first(
                    share, place, columns, total + load_first(dy, row * width + column, columns, PANEL)
                )
    return OK
