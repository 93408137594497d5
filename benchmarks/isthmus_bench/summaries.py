"""What must agree between contenders whose results come in different forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isthmus_bench.job import Job


def graph_outputs(
    n_node: Any, ends: Any, nodes: Sequence[Any], edges: Sequence[Any], labels: Any
) -> dict[str, Any]:
    """Graphs laid end to end. `nodes` and `edges` are blocks of feature columns."""
    # The tolerance is relative, so it would hide a large index that is off by one. It can't in a remainder.
    links = np.asarray(ends)
    return {
        "n_node": np.asarray(n_node),
        "edge ends": links,
        "edge ends modulo 1000": links % 1000,
        "nodes": np.hstack(nodes),
        "edges": np.hstack(edges),
        "labels": np.nan_to_num(np.asarray(labels, float), nan=-1),
    }


def spectrum(job: Job, vectors: np.ndarray) -> dict[str, np.ndarray]:
    """Each column's length and eigenvalue, graph by graph. Unlike signs and bases, these are not a choice."""
    n_node = job.arrays["n_node"]
    owner = np.repeat(np.arange(len(n_node)), n_node)
    senders, receivers = job.arrays["senders"], job.arrays["receivers"]
    scaled = vectors / np.sqrt(np.maximum(np.bincount(receivers, minlength=len(owner)), 1))[:, None]

    def per_graph(rows: np.ndarray, graphs: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(graphs, column, len(n_node)) for column in rows.T], 1)

    lengths = per_graph(vectors**2, owner)
    eigenvalues = lengths - per_graph(scaled[senders] * scaled[receivers], owner[senders])
    return {"lengths": lengths, "eigenvalues": eigenvalues}
