"""Cases for segments and message passing."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from isthmus.conformance import definitions
from isthmus.conformance.inputs import (
    HUB,
    MANY,
    NODES,
    RECEIVERS,
    SENDERS,
    Draw,
    Operation,
    changed,
    out_of_range,
    with_nan,
)
from isthmus.conformance.oracle import Case
from isthmus.graph import Array
from isthmus.ops import Ops

_SEGMENT_DEFINITIONS = {
    "segment_sum": definitions.reduction(np.sum),
    "segment_mean": definitions.reduction(np.mean),
    "segment_max": definitions.reduction(np.max),
    "segment_min": definitions.reduction(np.min),
    "segment_softmax": definitions.segment_softmax,
}


def operations() -> Iterator[Operation]:
    yield from (_owners(), _gather(), _segment_count())
    yield from map(_segment_operation, _SEGMENT_DEFINITIONS)
    yield from (_sddmm(), _spmm(), _sparse_attention())


def _owners() -> Operation:
    small = Case(
        "empty runs",
        lambda ops, counts, total: ops.owners(counts, total),
        counts=np.array([0, 2, 0, 3, 0], np.int32),
        total=5,
    )
    cases = [
        small,
        small.vary("runs of one", counts=np.ones(5, np.int32)),
        small.vary("only empty runs", counts=np.zeros(5, np.int32), total=0),
    ]
    return Operation("owners", cases, definitions.owners, differentiable=False)


def _layouts(draw: Draw) -> Iterator[tuple[str, np.ndarray, int, tuple[int, ...]]]:
    """A name, each row's segment, the number of segments and the shape of a row."""
    yield "unsorted rows and empty segments", RECEIVERS, NODES, (3,)
    yield "no rows", RECEIVERS[:0], NODES, (3,)
    yield "no columns", RECEIVERS, NODES, (0,)
    yield "many rows of rank 2", draw.ids(2 * MANY, MANY), MANY, (3, 11)
    yield "a hub of scalars", draw.hub(NODES), NODES, ()


def _gather() -> Operation:
    def gather(ops: Ops, x: Array, ids: Array) -> Array:
        return ops.gather(x, ops.segments(ids, x.shape[0]))

    draw = Draw("gather")
    small, *rest = (
        Case(name, gather, x=draw(size, *row), ids=ids) for name, ids, size, row in _layouts(draw)
    )
    cases = [small, *with_nan(small, "x"), *rest]
    return Operation("gather", cases, definitions.gather, out_of_range(small, NODES, "ids"))


def _segment_count() -> Operation:
    def count(ops: Ops, x: Array, ids: Array, size: int) -> Array:
        return ops.segment_count(ops.segments(ids, size), x)

    draw = Draw("segment_count")
    cases = [Case(name, count, x=draw(1), ids=ids, size=size) for name, ids, size, _ in _layouts(draw)]
    return Operation("segment_count", cases, definitions.segment_count, differentiable=False)


def _segment_operation(operation: str) -> Operation:
    def reduce(ops: Ops, x: Array, ids: Array, size: int) -> Array:
        return getattr(ops, operation)(x, ops.segments(ids, size))

    draw = Draw(operation)
    small, *rest = (
        Case(name, reduce, x=draw(len(ids), *row), ids=ids, size=size)
        for name, ids, size, row in _layouts(draw)
    )
    x = small.arguments["x"]
    cases = [
        small,
        small.vary("sorted rows", ids=np.sort(RECEIVERS)),
        small.vary("all negative", x=-np.abs(x)),
        small.vary("all positive", x=np.abs(x)),
        small.vary("ties", x=np.sign(x)),
        small.vary("a maximum of exactly 0", x=changed(-np.abs(x), slice(2), 0)),
        small.vary("a minimum of exactly 0", x=changed(np.abs(x), slice(2), 0)),
        small.vary("values near ±1e4", x=x + np.array([1e4, -1e4, 1e4], np.float32)),
        small.vary("NaN first in its segment", x=changed(x, (0, 0), np.nan)),
        small.vary("NaN last in its segment", x=changed(x, (-1, 0), np.nan)),
        *([small.vary("infinities", x=x * np.inf)] if operation in ("segment_max", "segment_min") else []),
        *rest,
    ]
    return Operation(operation, cases, _SEGMENT_DEFINITIONS[operation], out_of_range(small, NODES, "ids"))


class _Graph(NamedTuple):
    """Every array that an operation on edges might take."""

    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    terms: np.ndarray
    ends: dict[str, np.ndarray]


def _graphs(draw: Draw) -> Iterator[tuple[str, _Graph]]:
    many = partial(draw.ids, 3 * MANY)
    for name, senders, receivers, sources, targets, heads, size in (
        ("directed, repeated and looped edges", SENDERS, RECEIVERS, NODES, NODES, 2, 3),
        ("no edges", SENDERS[:0], RECEIVERS[:0], 2, 3, 2, 3),
        ("no nodes", SENDERS[:0], RECEIVERS[:0], 0, 0, 2, 3),
        ("bipartite, 1 head of 33", draw.ids(9, 3), draw.ids(9, 6), 3, 6, 1, 33),
        ("many bipartite nodes, 3 heads of 10", many(MANY + 50), many(MANY), MANY + 50, MANY, 3, 10),
        ("a hub, 12 heads of 1", draw.ids(HUB + MANY, MANY), draw.hub(MANY), MANY, MANY, 12, 1),
    ):
        q, k, v = (draw(rows, heads, size) for rows in (targets, sources, sources))
        yield name, _Graph(q, k, v, draw(len(senders), heads), {"senders": senders, "receivers": receivers})


def _edge_operation(name: str, cases: list[Case], special: list[Case]) -> Operation:
    small, *rest = cases
    in_order = np.argsort(RECEIVERS, kind="stable")
    sorted_edges = small.vary("sorted edges", senders=SENDERS[in_order], receivers=RECEIVERS[in_order])
    every = [small, sorted_edges, *with_nan(small, *small.variables), *special, *rest]
    return Operation(
        name, every, getattr(definitions, name), out_of_range(small, NODES, "senders", "receivers")
    )


def _sddmm() -> Operation:
    def sddmm(ops: Ops, q: Array, k: Array, senders: Array, receivers: Array) -> Array:
        return ops.sddmm(q, k, ops.edges(senders, receivers, k.shape[0], q.shape[0]))

    cases = [Case(name, sddmm, q=g.q, k=g.k, **g.ends) for name, g in _graphs(Draw("sddmm"))]
    return _edge_operation("sddmm", cases, [])


def _spmm() -> Operation:
    def spmm(ops: Ops, weights: Array, v: Array, senders: Array, receivers: Array, targets: int) -> Array:
        return ops.spmm(weights, v, ops.edges(senders, receivers, v.shape[0], targets))

    draw = Draw("spmm")
    cases = [
        Case(name, spmm, weights=g.terms, v=g.v, **g.ends, targets=len(g.q)) for name, g in _graphs(draw)
    ]
    return _edge_operation("spmm", cases, [cases[0].vary("no weights", weights=None, v=draw(NODES, 19))])


def attention(ops: Ops, q: Array, k: Array, v: Array, bias: Array, senders: Array, receivers: Array) -> Array:
    return ops.sparse_attention(q, k, v, ops.edges(senders, receivers, k.shape[0], q.shape[0]), bias)


def _sparse_attention() -> Operation:
    draw = Draw("sparse_attention")
    cases = [Case(name, attention, q=g.q, k=g.k, v=g.v, bias=None, **g.ends) for name, g in _graphs(draw)]
    small = cases[0]
    # One column puts every score of the first head near 1e4 and of the second near -1e4. The others
    # still decide the weights.
    q = changed(small.arguments["q"], np.s_[:, :, 0], 132) * np.array([[1], [-1]], np.float32)
    k = changed(small.arguments["k"], np.s_[:, :, 0], 132)
    special = [
        small.vary("close scores near ±1e4", q=q, k=k),
        small.vary("scores 1e4 apart", q=100 * draw(NODES, 2, 3), k=100 * draw(NODES, 2, 3)),
        small.vary("a bias on each edge", bias=draw(len(SENDERS), 2)),
    ]
    return _edge_operation("sparse_attention", cases, special)
