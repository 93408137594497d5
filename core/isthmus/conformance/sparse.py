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
from isthmus.ops import Linear, Ops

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
    yield from (
        _sddmm(),
        _spmm(),
        _sparse_attention(),
        _additive_scores(),
        _rectified_sum(),
        _graph_attention(),
    )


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


def _off_zero(x: np.ndarray, offset: float = 0) -> np.ndarray:
    """Multiples of 1/8, plus `offset`. With one offset of 1/16, a sum of such keeps clear of a kink."""
    return np.round(x * 8) / 8 + np.float32(offset)


def _additive_scores() -> Operation:
    def scores(ops: Ops, q: Array, k: Array, attention: Array, terms: Array, **ends: Array) -> Array:
        edges = ops.edges(ends["senders"], ends["receivers"], k.shape[0], q.shape[0])
        return ops.additive_scores(q, k, edges, Linear(attention), 0.25, terms)

    draw = Draw("additive_scores")
    cases = [
        Case(
            name,
            scores,
            q=_off_zero(g.q, 1 / 16),
            k=_off_zero(g.k),
            attention=draw(*g.q.shape[1:]),
            terms=_off_zero(draw(len(g.terms), *g.q.shape[1:])),
            **g.ends,
        )
        for name, g in _graphs(draw)
    ]
    return _edge_operation("additive_scores", cases, [cases[0].vary("no terms", terms=None)])


def _rectified_sum() -> Operation:
    def total(ops: Ops, v: Array, terms: Array, senders: Array, receivers: Array, targets: int) -> Array:
        return ops.rectified_sum(v, terms, ops.edges(senders, receivers, v.shape[0], targets))

    draw = Draw("rectified_sum")
    cases = [
        Case(
            name,
            total,
            v=_off_zero(g.v, 1 / 16),
            terms=_off_zero(draw(len(g.terms), *g.v.shape[1:])),
            **g.ends,
            targets=len(g.q),
        )
        for name, g in _graphs(draw)
    ]
    return _edge_operation("rectified_sum", cases, [])


def _graph_attention() -> Operation:
    def attend(ops: Ops, q: Array, k: Array, v: Array, ids: Array, mask: Array, size: int) -> Array:
        return ops.graph_attention(q, k, v, ops.segments(ids, size), mask)

    draw = Draw("graph_attention")

    def sized(name: str, counts: list[int], heads: int, size: int) -> Case:
        """The last graph is padding."""
        ids = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        arrays = {name: draw(len(ids), heads, size) for name in "qkv"}
        return Case(name, attend, **arrays, ids=ids, mask=ids < len(counts) - 1, size=len(counts))

    small = sized("empty, one-node and padding graphs", [0, 3, 1, 0, 2, 2], 2, 3)
    cases = [
        small,
        *with_nan(small, "q", "k", "v"),
        small.vary("NaN in the padding", **{x: changed(small.arguments[x], -1, np.nan) for x in "qkv"}),
        small.vary("scores 1e4 apart", q=100 * draw(8, 2, 3), k=100 * draw(8, 2, 3)),
        sized("no nodes", [0, 0], 2, 3),
        sized("large graphs, 3 heads of 10", [5, 150, 1, 64, 65, 30, 9], 3, 10),
    ]
    return Operation("graph_attention", cases, definitions.graph_attention)
