"""Attention over incoming edges with all its options, for models and drop-in layers. Each is fusable."""

from typing import NamedTuple

from isthmus.graph import Array
from isthmus.ops import Dropout, Edges, Linear, Ops, Segments


class Attended(NamedTuple):
    values: Array  # [targets, heads, size]
    weights: Array  # [edges, heads], before dropout


class EdgeTerms(NamedTuple):
    """What each edge adds to its sender's key and value."""

    values: Array  # [edges, heads, size]
    identity: Segments  # Edge `i` alone in segment `i`.


def dot_attention(
    ops: Ops,
    q: Array,
    k: Array,
    v: Array,
    edges: Edges,
    terms: EdgeTerms | None = None,
    dropout: Dropout | None = None,
) -> Attended:
    """`ops.sparse_attention` with the edge features and dropout of PyG's `TransformerConv`."""
    scores = ops.sddmm(q, k, edges)
    if terms is not None:
        # Each edge is also a sender of its own, so no sum of edges by features is made.
        own = Edges(terms.identity, edges.receivers)
        scores = scores + ops.sddmm(q, terms.values, own)
    weights = ops.segment_softmax(scores * q.shape[2] ** -0.5, edges.receivers)
    kept = ops.dropout(weights, dropout)
    values = ops.spmm(kept, v, edges)
    return Attended(values if terms is None else values + ops.spmm(kept, terms.values, own), weights)


def additive_attention(
    ops: Ops,
    q: Array,
    k: Array,
    edges: Edges,
    attention: Linear,
    slope: float,
    terms: Array | None = None,
    bias: Array | None = None,
    dropout: Dropout | None = None,
) -> Attended:
    """GATv2's attention, in which the keys are also the values. `bias` is added to the scores."""
    scores = ops.additive_scores(q, k, edges, attention, slope, terms)
    weights = ops.segment_softmax(scores if bias is None else scores + bias, edges.receivers)
    return Attended(ops.spmm(ops.dropout(weights, dropout), k, edges), weights)
