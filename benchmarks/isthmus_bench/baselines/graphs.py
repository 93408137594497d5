"""Batches for the baselines, gathered from flat arrays. It is far quicker than PyG's or Jraph's batching."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from isthmus_bench.job import Job


class Batch(NamedTuple):
    categories: Any  # The nodes', for their embeddings.
    nodes: Any
    encoding: Any
    edges: Any
    senders: Any
    receivers: Any
    globals: Any
    n_node: Any
    n_edge: Any
    labels: Any


class Batches:
    """One pass over a job's graphs, with the features that its model reads."""

    def __init__(self, job: Job) -> None:
        arrays, self._indices = job.arrays, job.batches
        if job.settings["model"] == "graph-network":
            nodes, edges, globals_ = (_dense(job, part) for part in ("nodes", "edges", "globals"))
            categories = arrays["nodes.categories"][:, :0]
        else:
            categories, nodes = arrays["nodes.categories"], arrays["nodes.values"]
            edges, globals_ = (
                _dense(job, part) if _is_read(job, part) else arrays[f"{part}.values"][:, :0]
                for part in ("edges", "globals")
            )
        rest = {
            name: arrays[name] for name in ("encoding", "senders", "receivers", "n_node", "n_edge", "labels")
        }
        self._all = Batch(categories=categories, nodes=nodes, edges=edges, globals=globals_, **rest)
        self._node_ends, self._edge_ends = np.cumsum(self._all.n_node), np.cumsum(self._all.n_edge)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._take, self._indices)

    def _take(self, graphs: np.ndarray) -> Batch:
        whole = self._all
        n_node, n_edge = whole.n_node[graphs], whole.n_edge[graphs]
        node_shift = self._node_ends[graphs] - np.cumsum(n_node)
        nodes = np.repeat(node_shift, n_node) + np.arange(n_node.sum())
        edges = np.repeat(self._edge_ends[graphs] - np.cumsum(n_edge), n_edge) + np.arange(n_edge.sum())
        shift = np.repeat(node_shift, n_edge).astype(np.int32)
        return Batch(
            categories=whole.categories.take(nodes, 0),
            nodes=whole.nodes.take(nodes, 0),
            encoding=whole.encoding.take(nodes, 0),
            edges=whole.edges.take(edges, 0),
            senders=whole.senders[edges] - shift,
            receivers=whole.receivers[edges] - shift,
            globals=whole.globals[graphs],
            n_node=n_node,
            n_edge=n_edge,
            labels=whole.labels[graphs],
        )


def _is_read(job: Job, part: str) -> bool:
    """Whether any weight embeds the features of the edges or of the globals."""
    layers = ("edges", "edge") if part == "edges" else (part,)
    return any(name.split(".")[-2] in layers for name in job.weights)


def _dense(job: Job, part: str) -> np.ndarray:
    """The values and then the one-hot categories, or a column of zeros if there are neither."""
    if part == "edges" and not job.settings["config"].get("edge_features", True):
        return np.zeros((len(job.arrays["senders"]), 1), np.float32)
    values, vocabulary = job.arrays[f"{part}.values"], job.settings["schema"][part]["vocabulary"]
    columns = zip(job.arrays[f"{part}.categories"].T, vocabulary, strict=True)
    dense = np.hstack([values, *(column[:, None] == np.arange(size) for column, size in columns)])
    return dense if dense.shape[1] else np.zeros((len(values), 1), np.float32)


def tables(job: Job) -> list[np.ndarray]:
    """The embedding table for each of the nodes' categorical columns."""
    vocabulary = job.settings["schema"]["nodes"]["vocabulary"]
    return np.split(job.weights["input.table"], np.cumsum(vocabulary)[:-1]) if vocabulary else []


def joined_weights(job: Job) -> dict[str, np.ndarray]:
    """The Graph Network's weights, with each update's maps stacked into one, for concatenated arguments."""
    arguments = {
        "edges": ("edge", "sender", "receiver", "global"),
        "nodes": ("node", "sent", "received", "global"),
        "globals": ("nodes", "edges", "global"),
    }
    weights = job.weights
    for step in range(job.settings["config"]["steps"]):
        for part, names in arguments.items():
            prefix = f"steps.{step}.{part}.hidden"
            weights[f"{prefix}.weight"] = np.vstack([weights.pop(f"{prefix}.{name}") for name in names])
    return weights
