"""Working through many graphs as stacks of matrices of one size."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from isthmus.data.store import GraphStore, rows_of
from isthmus.data.threads import map_threads

_CHUNK_ENTRIES = 2**19
"""The matrix entries that one thread works on at a time, which bounds its memory."""


class Stack(NamedTuple):
    """Graphs with the same number of nodes. Each edge has its graph's place in the stack, and two ends."""

    graphs: int
    nodes: int
    owners: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray


def encode_stacks(
    graphs: GraphStore, size: int, dense_nodes: int, encode: Callable[[Stack], np.ndarray]
) -> np.ndarray:
    """`[nodes, size]` from what `encode` gives each stack, `[graphs, nodes, up to size]`, and zeros.

    A graph with more than `dense_nodes` comes alone.
    """
    from threadpoolctl import threadpool_limits
    from tqdm import tqdm

    encoding = np.zeros((graphs.n_node.sum(), size), np.float32)

    def fill(chunk: np.ndarray) -> None:
        nodes, n_edge = int(graphs.n_node[chunk[0]]), graphs.n_edge[chunk]
        edges, owners = rows_of(graphs.edge_starts[chunk], n_edge), np.arange(len(chunk)).repeat(n_edge)
        found = encode(Stack(len(chunk), nodes, owners, graphs.senders[edges], graphs.receivers[edges]))
        rows = graphs.node_starts[chunk, None] + np.arange(nodes)
        encoding[rows, : found.shape[2]] = found.astype(np.float32)
        bar.update(len(chunk))

    bar = tqdm(desc="Encoding", total=len(graphs), unit=" graphs", delay=1, leave=False, disable=None)
    with bar, threadpool_limits(1, "blas"):
        map_threads(fill, list(_chunks(graphs.n_node, dense_nodes)))
    return encoding


def _chunks(n_node: np.ndarray, dense_nodes: int) -> Iterator[np.ndarray]:
    """The indices of graphs of one size at a time, largest first so that threads finish together."""
    order = np.argsort(-n_node, kind="stable")
    for same in np.split(order, np.flatnonzero(np.diff(n_node[order])) + 1):
        if len(same) and (nodes := int(n_node[same[0]])):
            step = 1 if nodes > dense_nodes else _CHUNK_ENTRIES // nodes**2
            yield from (same[start : start + step] for start in range(0, len(same), step))
