"""Conversion between `GraphBatch` and `jraph.GraphsTuple`.

Each of `nodes`, `edges` and `globals` is None, a matrix, or a dict with `categories`, `values` or both.
The dict of the nodes may also have an `encoding`, and that of the globals a `fingerprint`.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from isthmus.errors import IsthmusError
from isthmus.graph import Array, BatchSize, Features, GraphBatch, check_shapes, validate
from isthmus.interop import as_features, to_batch_dtypes
from isthmus.schema import FeatureSpec, Schema
from isthmus.tree import arrays_in, map_arrays
from isthmus_jax.ops import JaxOps

_OPS = JaxOps()
_DERIVED = {"nodes": "encoding", "globals": "fingerprint"}


def to_jraph(graphs: GraphBatch) -> jraph.GraphsTuple:
    """The batch, with any padding, which follows Jraph's convention."""
    return jraph.GraphsTuple(
        nodes=graphs.nodes._asdict() | {"encoding": graphs.encoding},
        edges=graphs.edges._asdict(),
        globals=graphs.globals._asdict() | {"fingerprint": graphs.fingerprint},
        senders=graphs.senders,
        receivers=graphs.receivers,
        n_node=graphs.n_node,
        n_edge=graphs.n_edge,
    )


def from_jraph(graph: jraph.GraphsTuple, schema: Schema | None = None, *, padded: bool) -> GraphBatch:
    """A validated batch of NumPy arrays. `padded` says whether `jraph.pad_with_graphs` made `graph`."""
    batch = array_batch(graph, schema, padded, np.zeros(0, np.float32))
    graphs = map_arrays(lambda array: to_batch_dtypes(np.asarray(array)), batch)
    validate(graphs, schema)
    return graphs


def array_batch(graph: jraph.GraphsTuple, schema: Schema | None, padded: bool, like: Array) -> GraphBatch:
    """`graph` as a batch of its own arrays, also under `jit`. Floats get the dtype of `like`."""
    node_arrays = arrays_in(graph.nodes)
    if not node_arrays and isinstance(graph.n_node, jax.core.Tracer):
        raise IsthmusError("under jit, `nodes` must give the number of nodes: pass a matrix with no columns")
    nodes = node_arrays[0].shape[0] if node_arrays else int(np.sum(graph.n_node))
    ends = [jnp.zeros(0, int) if each is None else each for each in (graph.senders, graph.receivers)]
    size = BatchSize(nodes, ends[0].shape[0], graph.n_node.shape[0])
    masks = [jnp.ones(rows, bool) for rows in size]
    if padded:
        real = jraph.get_graph_padding_mask(graph)
        counts = (graph.n_node, graph.n_edge, 1)
        masks = [jnp.arange(rows) < (real * count).sum() for rows, count in zip(size, counts, strict=True)]
    features = [
        _features(getattr(graph, name), getattr(schema, name, None), mask, like, name)
        for name, mask in zip(("nodes", "edges", "globals"), masks, strict=True)
    ]
    derived = [_derived(graph, "nodes", nodes, like), _derived(graph, "globals", size.graphs, like)]
    batch = GraphBatch._make([*features, *derived, *ends, graph.n_node, graph.n_edge, *masks])
    check_shapes(batch, size)
    return batch


def _derived(graph: jraph.GraphsTuple, what: str, rows: int, like: Array) -> Array:
    given = getattr(graph, what)
    found = given.get(_DERIVED[what]) if isinstance(given, Mapping) else None
    return jnp.zeros((rows, 0), like.dtype) if found is None else found.astype(like.dtype)


def _features(given: Any, spec: FeatureSpec | None, mask: Array, like: Array, what: str) -> Features:
    if not isinstance(given, Mapping):
        return as_features(_OPS, given, spec, mask, like, what)
    known = [*Features._fields, *filter(None, [_DERIVED.get(what)])]
    if unknown := given.keys() - set(known):
        raise IsthmusError(f"{what} may hold {', '.join(known)}, but not {sorted(unknown)}")
    nothing = as_features(_OPS, None, spec, mask, like, what)
    return Features(
        given.get("categories", nothing.categories), given.get("values", nothing.values).astype(like.dtype)
    )
