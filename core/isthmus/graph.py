"""The graph batch, and the NumPy functions that make, join, split, pad and check one."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from isthmus.errors import IsthmusError
from isthmus.schema import Schema
from isthmus.tree import map_arrays

Array: TypeAlias = Any
"""An array of whichever library the backend uses."""

MAX_ROWS = 2**31 - 1
"""Indices are int32, which bounds the nodes and the edges of one batch."""


class Features(NamedTuple):
    """A row for each node, edge or graph. A kind of feature that is absent has no columns."""

    categories: Array  # int32 [rows, columns]
    values: Array  # float32 [rows, width]


class GraphBatch(NamedTuple):
    """Graphs laid end to end: each one's nodes are consecutive, and so are its edges.

    `senders` and `receivers` index the batch's nodes. A mask is false on padding, which is made of
    whole graphs, so no edge joins padding to a real node.
    """

    nodes: Features
    edges: Features
    globals: Features
    encoding: Array  # float32 [nodes, size]
    fingerprint: Array  # float32 [graphs, bits], each 0 or 1
    senders: Array  # int32 [edges]
    receivers: Array  # int32 [edges]
    n_node: Array  # int32 [graphs]
    n_edge: Array  # int32 [graphs]
    node_mask: Array  # bool [nodes]
    edge_mask: Array  # bool [edges]
    graph_mask: Array  # bool [graphs]


# What the rows of each field stand for, in the fields' order.
_ROW_KINDS = (
    "nodes",
    "edges",
    "graphs",
    "nodes",
    "graphs",
    "edges",
    "edges",
    "graphs",
    "graphs",
    "nodes",
    "edges",
    "graphs",
)


class BatchSize(NamedTuple):
    nodes: int
    edges: int
    graphs: int


def size_of(graphs: GraphBatch) -> BatchSize:
    """The batch's rows, padding included."""
    return BatchSize(graphs.node_mask.shape[0], graphs.edge_mask.shape[0], graphs.graph_mask.shape[0])


def make_graph(
    n_node: int,
    senders: ArrayLike = (),
    receivers: ArrayLike = (),
    *,
    nodes: Features | ArrayLike | None = None,
    edges: Features | ArrayLike | None = None,
    globals: Features | ArrayLike | None = None,
    encoding: ArrayLike | None = None,
    fingerprint: ArrayLike = (),
) -> GraphBatch:
    """A validated batch of one graph. Integer features are categories, and floats are values."""
    senders, receivers = _indices(senders, "senders"), _indices(receivers, "receivers")
    n_edge = len(senders)
    if globals is not None and not isinstance(globals, Features):
        globals = np.atleast_2d(globals)
    graph = GraphBatch(
        nodes=_features(nodes, n_node),
        edges=_features(edges, n_edge),
        globals=_features(globals, 1),
        encoding=np.asarray(np.zeros((n_node, 0)) if encoding is None else encoding, np.float32),
        fingerprint=np.atleast_2d(np.asarray(fingerprint, np.float32)),
        senders=senders,
        receivers=receivers,
        n_node=np.array([n_node], np.int32),
        n_edge=np.array([n_edge], np.int32),
        node_mask=np.ones(n_node, bool),
        edge_mask=np.ones(n_edge, bool),
        graph_mask=np.ones(1, bool),
    )
    validate(graph)
    return graph


def _indices(values: ArrayLike, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iub":
        raise IsthmusError(f"{what} must be integers, not {array.dtype}")
    check_range(array, MAX_ROWS, what)
    return array.astype(np.int32)


def _features(given: Features | ArrayLike | None, rows: int) -> Features:
    if not isinstance(given, Features):
        absent = np.zeros((rows, 0))
        array = absent if given is None else np.asarray(given)
        array = array[:, None] if array.ndim == 1 else array
        given = Features(absent, array) if array.dtype.kind == "f" else Features(array, absent)
    return Features(_indices(given.categories, "categories"), np.asarray(given.values, np.float32))


def batch(graphs: Sequence[GraphBatch]) -> GraphBatch:
    """Join batches into one."""
    if not graphs:
        raise IsthmusError("there are no graphs to batch")
    if len({tuple(map_arrays(lambda array: array.shape[1:], graph)) for graph in graphs}) > 1:
        raise IsthmusError("graphs can be batched only if they all have the same feature columns")
    sizes = np.array([size_of(graph) for graph in graphs])
    if sizes.sum(0).max() > MAX_ROWS:
        raise IsthmusError(f"a batch holds at most {MAX_ROWS:,} nodes and as many edges")
    joined = GraphBatch._make(
        Features._make(map(np.concatenate, zip(*parts, strict=True)))
        if isinstance(parts[0], Features)
        else np.concatenate(parts)
        for parts in zip(*graphs, strict=True)
    )
    shift = np.repeat(starts_of(sizes[:, 0]), sizes[:, 1]).astype(np.int32)
    return joined._replace(senders=joined.senders + shift, receivers=joined.receivers + shift)


def unbatch(graphs: GraphBatch) -> list[GraphBatch]:
    """Split a batch into its real graphs, leaving the padding out."""
    node_starts, edge_starts = starts_of(graphs.n_node), starts_of(graphs.n_edge)

    def part(index: int) -> GraphBatch:
        first = int(node_starts[index])
        nodes = slice(first, first + graphs.n_node[index])
        edges = slice(edge_starts[index], edge_starts[index] + graphs.n_edge[index])
        rows = {"nodes": nodes, "edges": edges, "graphs": slice(index, index + 1)}
        one = GraphBatch._make(
            map_arrays(itemgetter(rows[kind]), field) for field, kind in zip(graphs, _ROW_KINDS, strict=True)
        )
        return one._replace(senders=one.senders - first, receivers=one.receivers - first)

    return [part(index) for index in np.flatnonzero(graphs.graph_mask).tolist()]


def pad(graphs: GraphBatch, size: BatchSize) -> GraphBatch:
    """Grow a batch to `size`, which must leave room for a padding graph with at least one node.

    The first padding graph takes all the spare nodes and edges. Its edges are self-loops, spread over
    its nodes so that none becomes a hub.
    """
    used = size_of(graphs)
    spare = BatchSize(*(want - have for want, have in zip(size, used, strict=True)))
    if spare.nodes < 1 or spare.edges < 0 or spare.graphs < 1:
        raise IsthmusError(f"can't pad {used} to {size}: padding needs a spare graph and a spare node")

    def grow(field: Any, rows: int) -> Any:
        return map_arrays(lambda a: np.concatenate([a, np.zeros((rows, *a.shape[1:]), a.dtype)]), field)

    padded = GraphBatch._make(
        grow(field, getattr(spare, kind)) for field, kind in zip(graphs, _ROW_KINDS, strict=True)
    )
    loops = used.nodes + np.arange(spare.edges) % spare.nodes
    padded.senders[used.edges :] = padded.receivers[used.edges :] = loops
    padded.n_node[used.graphs], padded.n_edge[used.graphs] = spare.nodes, spare.edges
    return padded


def validate(graphs: GraphBatch, schema: Schema | None = None) -> None:
    """Raise `IsthmusError` unless the batch is well formed and, if one is given, fits the schema."""
    if (graphs.n_node < 0).any() or (graphs.n_edge < 0).any():
        raise IsthmusError("a graph has a negative number of nodes or edges")
    check_shapes(graphs, BatchSize(int(graphs.n_node.sum()), int(graphs.n_edge.sum()), len(graphs.n_node)))
    first = np.repeat(starts_of(graphs.n_node), graphs.n_edge)
    limit = np.repeat(graphs.n_node, graphs.n_edge)
    for name, ends in (("sender", graphs.senders), ("receiver", graphs.receivers)):
        outside = np.flatnonzero((ends < first) | (ends - first >= limit))
        if outside.size:
            edge = outside[0]
            raise IsthmusError(
                f"edge {edge} has {name} {ends[edge]}, which is out of range: "
                f"its graph has {limit[edge]} nodes, numbered from {first[edge]}"
            )
    for mask, counts in ((graphs.node_mask, graphs.n_node), (graphs.edge_mask, graphs.n_edge)):
        if not np.array_equal(mask, np.repeat(graphs.graph_mask, counts)):
            raise IsthmusError("the node and edge masks must be those of their graphs")
    if schema is not None:
        check_columns(graphs, schema)
        for name in ("nodes", "edges", "globals"):
            columns = getattr(graphs, name).categories.T
            for index, limit in enumerate(getattr(schema, name).vocabulary):
                check_range(columns[index], limit, f"category column {index} of the {name}")


def check_shapes(graphs: GraphBatch, size: BatchSize) -> None:
    """Check the ranks and row counts. It reads no values, so it suits any array library."""
    for name, field, kind in zip(GraphBatch._fields, graphs, _ROW_KINDS, strict=True):
        rank = 2 if isinstance(field, Features) or name in ("encoding", "fingerprint") else 1
        for array in field if isinstance(field, Features) else [field]:
            if len(array.shape) != rank or array.shape[0] != getattr(size, kind):
                raise IsthmusError(
                    f"{name} has shape {tuple(array.shape)}, but needs rank {rank} "
                    f"and a row for each of the {getattr(size, kind)} {kind}"
                )


def check_columns(graphs: GraphBatch, schema: Schema) -> None:
    """Check that the batch has the schema's feature columns. It too reads no values."""
    for name in ("nodes", "edges", "globals"):
        features, spec = getattr(graphs, name), getattr(schema, name)
        found = features.categories.shape[1], features.values.shape[1]
        if found != (len(spec.vocabulary), spec.width):
            raise IsthmusError(
                f"the {name} have {found[0]} categorical and {found[1]} continuous features, "
                f"but the model expects {len(spec.vocabulary)} and {spec.width}"
            )


def check_range(indices: Array, limit: int, what: str) -> None:
    """Raise unless every index lies in `range(limit)`."""
    if 0 not in indices.shape:
        low, high = int(indices.min()), int(indices.max())
        if low < 0 or high >= limit:
            found = low if low < 0 else high
            raise IsthmusError(f"{what}: {found} is out of range; it must be at least 0 and below {limit}")


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each run of rows begins, when runs of these lengths lie end to end."""
    return np.cumsum(counts, dtype=np.int64) - counts
