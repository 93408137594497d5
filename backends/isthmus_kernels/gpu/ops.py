"""The operations on the Triton kernels, each with its gradient, for both backends."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from isthmus.graph import Array
from isthmus.ops import Edges, Embedding, Ops, Segments, check_attention
from isthmus_kernels.gpu import launches
from isthmus_kernels.gpu.launches import Index, Launcher, aggregate, edge_dots, to_receivers, to_senders


class Rule(NamedTuple):
    """An operation and its gradient. `index` is a `Segments` or `Edges`, and an input may be None.

    `forward(ops, index, *inputs)` gives results, of which the first is the operation's.
    `backward(ops, index, seed, *kept(inputs, results))` gives each input's gradient.
    """

    name: str
    forward: Callable[..., Sequence[Array]]
    backward: Callable[..., Sequence[Array | None]]
    kept: Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]] = lambda inputs, _: inputs


def _spmm_backward(ops: Any, edges: Edges, seed: Array, weights: Array, v: Array) -> Any:
    slopes = None if weights is None else ops.cast(edge_dots(ops, seed, v, edges), weights)
    return slopes, to_senders(ops, weights, seed, edges)


def _attention_backward(
    ops: Any, edges: Edges, seed: Array, q: Array, k: Array, v: Array, bias: Array, *attended: Array
) -> Any:
    weights, slopes = launches.attention_slopes(ops, seed, v, attended, edges)
    return (
        to_receivers(ops, slopes, k, edges),
        to_senders(ops, slopes, q, edges),
        to_senders(ops, weights, seed, edges),
        None if bias is None else ops.cast(slopes * q.shape[2] ** 0.5, bias),
    )


_GATHER = Rule(
    "gather",
    lambda ops, segments, x: [ops.copy_rows(x, segments.ids)],
    lambda ops, segments, seed: [aggregate(ops, seed, segments)],
    lambda *_: [],
)
_SEGMENT_SUM = Rule(
    "segment_sum",
    lambda ops, segments, x: [aggregate(ops, x, segments)],
    lambda ops, segments, seed: [ops.copy_rows(seed, segments.ids)],
    lambda *_: [],
)
_SDDMM = Rule(
    "sddmm",
    lambda ops, edges, q, k: [edge_dots(ops, q, k, edges)],
    lambda ops, edges, seed, q, k: [to_receivers(ops, seed, k, edges), to_senders(ops, seed, q, edges)],
)
_SPMM = Rule("spmm", lambda ops, edges, weights, v: [to_receivers(ops, weights, v, edges)], _spmm_backward)
_ATTENTION = Rule(
    "sparse_attention",
    lambda ops, edges, q, k, v, bias: launches.attend(ops, q, k, v, bias, edges),
    _attention_backward,
    lambda inputs, results: [*inputs, *results],
)


class TritonOps(Ops, Launcher):
    """Mix it in ahead of a portable `Ops`, which serves other dtypes, empty arrays and wrong shapes."""

    @abstractmethod
    def differentiable(self, rule: Rule, index: Segments | Edges, *inputs: Array) -> Array:
        """The result of `rule.forward`, with `rule.backward` as its gradient."""

    def _apply(self, rule: Rule, index: Segments | Edges, *inputs: Array) -> Array:
        self.fused |= {rule.name}
        return self.differentiable(rule, index, *inputs)

    def copy_rows(self, x: Array, indices: Array) -> Array:
        """The portable `take`, whose gradient would add with atomics."""
        return super().take(x, indices)  # type: ignore[safe-super]

    def _indexed(self, ids: Array, size: int) -> Segments:
        return Segments(ids, size, launches.index(self, ids, size) if ids.shape[0] else None)

    def segments(self, ids: Array, size: int) -> Segments:
        return self._indexed(super().segments(ids, size).ids, size)

    def take(self, x: Array, indices: Array) -> Array:
        if not _suits(x):
            return self.copy_rows(x, indices)
        return self.gather(x, self._indexed(indices, x.shape[0]))

    def gather(self, x: Array, segments: Segments) -> Array:
        if x.shape[0] != segments.size:
            return super().gather(x, segments)
        if _suits(x) and _is_indexed(segments):
            return self._apply(_GATHER, segments, x)
        return self.copy_rows(x, segments.ids)

    def segment_sum(self, x: Array, segments: Segments) -> Array:
        if _suits(x) and _is_indexed(segments) and x.shape[0] == segments.ids.shape[0]:
            return self._apply(_SEGMENT_SUM, segments, x)
        return super().segment_sum(x, segments)  # type: ignore[safe-super]

    def embed(self, categories: Array, embedding: Embedding) -> Array:
        """All the columns' rows in one gather, so that they are sorted once."""
        table, vocabulary = embedding
        columns = [
            self.checked(categories[:, column], size, f"category in column {column}")
            for column, size in enumerate(vocabulary)
        ]
        starts = np.cumsum([0, *vocabulary[:-1]]).tolist()
        ids = self.concat([column + start for column, start in zip(columns, starts, strict=True)], 0)
        return self.sum(self.take(table, ids).reshape((len(columns), categories.shape[0], table.shape[1])), 0)

    def sddmm(self, q: Array, k: Array, edges: Edges) -> Array:
        if _suit_edges(edges, q, k):
            return self._apply(_SDDMM, edges, q, k)
        return super().sddmm(q, k, edges)

    def spmm(self, weights: Array | None, v: Array, edges: Edges) -> Array:
        if weights is None:
            suits = _suits(v) and _is_indexed(*edges) and v.shape[0] == edges.senders.size
        else:
            suits = _suit_edges(edges, None, v, terms=weights)
        return self._apply(_SPMM, edges, weights, v) if suits else super().spmm(weights, v, edges)

    def sparse_attention(
        self, q: Array, k: Array, v: Array, edges: Edges, bias: Array | None = None
    ) -> Array:
        check_attention(q, k, v)
        if _suit_edges(edges, q, k, v, terms=bias):
            return self._apply(_ATTENTION, edges, q, k, v, bias)
        return super().sparse_attention(q, k, v, edges, bias)


def _is_indexed(*segments: Segments) -> bool:
    return all(isinstance(each.sort, Index) and each.size > 0 for each in segments)


def _suits(x: Array, heads: bool = False) -> bool:
    floats = str(x.dtype).removeprefix("torch.") in ("float32", "bfloat16")
    return floats and 0 not in x.shape and prod(x.shape[1 + heads :]) <= launches.WIDEST


def _suit_edges(edges: Edges, q: Array | None, *sent: Array, terms: Array | None = None) -> bool:
    """Whether arrays on the receivers, the senders and the edges have one dtype and the shapes of `edges`."""
    like, row = sent[0], tuple(sent[0].shape[1:])
    wanted = [(x, (edges.senders.size, *row)) for x in sent]
    wanted += [(q, (edges.receivers.size, *row)), (terms, (edges.senders.ids.shape[0], *row[:1]))]
    return (
        len(row) == 2
        and _suits(like, heads=True)
        and _is_indexed(*edges)
        and edges.senders.ids.shape == edges.receivers.ids.shape
        and all(x is None or (x.shape == shape and x.dtype == like.dtype) for x, shape in wanted)
    )
