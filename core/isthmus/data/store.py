"""Many graphs in a few flat arrays, from which a batch is one vectorised gather."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from isthmus.errors import IsthmusError
from isthmus.graph import MAX_ROWS, Features, GraphBatch, check_range, starts_of, validate
from isthmus.schema import FeatureSpec, Schema

MAX_CATEGORIES = 1_000_000
"""The most in one column. Each has a row in a model's embedding table."""


@dataclass(frozen=True, eq=False, repr=False)
class GraphStore:
    """Graphs laid end to end, like a `GraphBatch` without masks. Any array may be memory-mapped.

    `senders` and `receivers` count from their own graph's first node. They and the categories are kept
    in the narrowest type that holds them, which for molecules is a quarter of the memory.
    """

    n_node: np.ndarray
    n_edge: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray
    node_categories: np.ndarray
    node_values: np.ndarray
    edge_categories: np.ndarray
    edge_values: np.ndarray
    global_categories: np.ndarray
    global_values: np.ndarray
    encoding: np.ndarray
    fingerprint: np.ndarray  # Eight bits to a byte, as from `np.packbits`.

    @classmethod
    def from_arrays(cls, n_node: np.ndarray, n_edge: np.ndarray, **given: np.ndarray) -> "GraphStore":
        """A store of arrays that the caller has checked. Features that are left out are absent."""
        rows = {"node": int(n_node.sum()), "edge": int(n_edge.sum()), "global": len(n_node)}
        if max(rows.values()) > MAX_ROWS:
            raise IsthmusError(f"a data set holds at most {MAX_ROWS:,} nodes and as many edges")
        arrays = {name: _narrow(given[name]) for name in ("senders", "receivers")}
        arrays["encoding"] = _floats(given.get("encoding", np.zeros((rows["node"], 0))))
        arrays["fingerprint"] = given.get("fingerprint", np.zeros((len(n_node), 0), np.uint8))
        for kind, count in rows.items():
            absent = np.zeros((count, 0))
            arrays[f"{kind}_categories"] = _narrow(given.get(f"{kind}_categories", absent))
            arrays[f"{kind}_values"] = _floats(given.get(f"{kind}_values", absent))
        return cls(n_node.astype(np.int32), n_edge.astype(np.int32), **arrays)

    @classmethod
    def from_batch(cls, graphs: GraphBatch) -> "GraphStore":
        """A store with a copy of the batch's real graphs."""
        validate(graphs)
        first = np.repeat(starts_of(graphs.n_node), graphs.n_edge)
        arrays = {
            "senders": (graphs.senders - first)[graphs.edge_mask],
            "receivers": (graphs.receivers - first)[graphs.edge_mask],
            "encoding": graphs.encoding[graphs.node_mask],
            "fingerprint": np.packbits(graphs.fingerprint[graphs.graph_mask] != 0, axis=1),
        }
        for kind, features, real in (
            ("node", graphs.nodes, graphs.node_mask),
            ("edge", graphs.edges, graphs.edge_mask),
            ("global", graphs.globals, graphs.graph_mask),
        ):
            check_range(features.categories, MAX_ROWS, f"{kind} categories")
            arrays[f"{kind}_categories"] = features.categories[real]
            arrays[f"{kind}_values"] = features.values[real]
        return cls.from_arrays(graphs.n_node[graphs.graph_mask], graphs.n_edge[graphs.graph_mask], **arrays)

    @classmethod
    def join(cls, stores: Sequence["GraphStore"]) -> "GraphStore":
        """These stores, which must have the same feature columns, as one."""
        names = [field.name for field in fields(cls)]
        return cls.from_arrays(**{n: np.concatenate([getattr(store, n) for store in stores]) for n in names})

    def select(self, indices: np.ndarray) -> "GraphStore":
        """A store of these graphs."""
        if np.array_equal(indices, np.arange(len(self))):
            return self
        nodes = rows_of(self.node_starts[indices], self.n_node[indices])
        edges = rows_of(self.edge_starts[indices], self.n_edge[indices])
        rows = {"node": nodes, "encoding": nodes, "edge": edges, "senders": edges, "receivers": edges}
        return GraphStore.from_arrays(
            **{name: _gather(a, rows.get(name.split("_")[0], indices)) for name, a in self.arrays().items()}
        )

    def __len__(self) -> int:
        return len(self.n_node)

    def __repr__(self) -> str:
        return f"GraphStore({len(self):,} graphs, {self.n_node.sum():,} nodes, {self.n_edge.sum():,} edges)"

    @cached_property
    def node_starts(self) -> np.ndarray:
        return starts_of(self.n_node)

    @cached_property
    def edge_starts(self) -> np.ndarray:
        return starts_of(self.n_edge)

    def arrays(self) -> dict[str, np.ndarray]:
        """The constructor's arguments."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def smallest_schema(self, outputs: int) -> Schema:
        """The schema whose vocabularies just hold these graphs' categories."""

        def spec(categories: np.ndarray, values: np.ndarray) -> FeatureSpec:
            return FeatureSpec(tuple(int(row.max(initial=0)) + 1 for row in categories.T), values.shape[1])

        return Schema(
            spec(self.node_categories, self.node_values),
            spec(self.edge_categories, self.edge_values),
            spec(self.global_categories, self.global_values),
            outputs,
        )

    def take(self, indices: ArrayLike) -> GraphBatch:
        """A new batch of these graphs, in this order."""
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise IsthmusError("graph indices must be a list of integers")
        check_range(chosen, len(self), "graph index")
        chosen = chosen.astype(np.intp, copy=False)
        n_node, n_edge = self.n_node[chosen], self.n_edge[chosen]
        nodes, edges = rows_of(self.node_starts[chosen], n_node), rows_of(self.edge_starts[chosen], n_edge)
        first = starts_of(n_node).astype(np.int32).repeat(n_edge)
        return GraphBatch(
            nodes=_features(self.node_categories, self.node_values, nodes),
            edges=_features(self.edge_categories, self.edge_values, edges),
            globals=_features(self.global_categories, self.global_values, chosen),
            encoding=_gather(self.encoding, nodes),
            fingerprint=np.unpackbits(_gather(self.fingerprint, chosen), axis=1).astype(np.float32),
            senders=first + _gather(self.senders, edges),
            receivers=first + _gather(self.receivers, edges),
            n_node=n_node,
            n_edge=n_edge,
            node_mask=np.ones(len(nodes), bool),
            edge_mask=np.ones(len(edges), bool),
            graph_mask=np.ones(len(chosen), bool),
        )


def rows_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The rows of each run `range(start, start + count)`, one run after another."""
    rows = (starts - starts_of(counts)).repeat(counts)
    rows += np.arange(len(rows))
    return rows


def _features(categories: np.ndarray, values: np.ndarray, rows: np.ndarray) -> Features:
    return Features(_gather(categories, rows).astype(np.int32, copy=False), _gather(values, rows))


def _gather(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # `take` would walk the rows even where there are no columns.
    return array.take(rows, axis=0) if array.size else np.empty((len(rows), *array.shape[1:]), array.dtype)


def _narrow(indices: np.ndarray) -> np.ndarray:
    high = indices.max(initial=0)
    return np.ascontiguousarray(indices, np.uint8 if high < 2**8 else np.uint16 if high < 2**16 else np.int32)


def _floats(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.float32)
