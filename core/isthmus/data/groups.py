"""Finding the graphs that are the same, however their nodes are numbered."""

import numpy as np

from isthmus.data.store import GraphStore

_ROUNDS = 6


def graph_groups(graphs: GraphStore) -> np.ndarray:
    """A number for each graph, from a Weisfeiler-Lehman hash of its edges and node categories.

    Equal graphs always share a number. Different ones rarely do, which does a split no harm.
    """
    first = graphs.node_starts.repeat(graphs.n_edge)
    senders, receivers = first + graphs.senders, first + graphs.receivers
    colours = np.ones(len(graphs.node_categories), np.uint64)
    for column in graphs.node_categories.T:
        colours = _mix(colours + column.astype(np.uint64))
    for _ in range(_ROUNDS):
        gathered = _mix(colours)
        np.add.at(gathered, receivers, colours[senders])
        colours = _mix(gathered)
    totals = np.zeros(len(graphs), np.uint64)
    np.add.at(totals, np.arange(len(graphs)).repeat(graphs.n_node), colours)
    return np.unique(totals, return_inverse=True)[1]


def _mix(values: np.ndarray) -> np.ndarray:
    values = (values ^ (values >> 31)) * 0x9E3779B97F4A7C15
    return values ^ (values >> 29)
