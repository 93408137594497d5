"""The tasks of the Jraph baseline: jitted whole, and padded to the largest batch and no further."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from isthmus_bench.baselines import jraph_models as models
from isthmus_bench.baselines.graphs import Batch, Batches, joined_weights, tables
from isthmus_bench.job import Job, Task
from isthmus_bench.loops import jax as loops


def training(job: Job) -> Task:
    network = _network(job, training=True)
    has_norms = job.settings["model"] == "graph-transformer"
    return loops.training(job, network, partial(network.apply, masked=True) if has_norms else None)  # type: ignore[call-arg]


def inference(job: Job) -> Task:
    return loops.inference(_network(job, training=False))


def attention(job: Job) -> Task:
    return loops.forward_backward(job, models.attend, partial(_edges, job), "qkv", "Jraph, jitted")


public_attention = attention  # Jraph builds no index, so there is nothing to do beforehand.


def aggregation(job: Job) -> Task:
    return loops.forward_backward(job, models.aggregate, partial(_edges, job), "x", "Jraph, jitted")


def _edges(job: Job) -> tuple[np.ndarray, np.ndarray]:
    return job.arrays["senders"], job.arrays["receivers"]


def _network(job: Job, training: bool) -> loops.Network:
    loops.start(job)
    batches, size, config = Batches(job), loops.tight_size(job), job.settings["config"]

    def loader() -> Iterator[tuple[Batch, np.ndarray]]:
        return ((_padded(batch, *size), batch.labels) for batch in batches)

    ran = "Jraph, jitted, tightly padded"
    if job.settings["model"] == "graph-network":
        return loops.Network(partial(models.graph_network, config), joined_weights(job), {}, loader, ran)
    state = {name: each for name, each in job.weights.items() if name.endswith((".mean", ".variance"))}
    learned = {name: each for name, each in job.weights.items() if name not in (*state, "input.table")}
    apply = partial(models.graph_transformer, config, training)
    return loops.Network(apply, learned | {"tables": tables(job)}, state, loader, ran)


def _padded(batch: Batch, nodes: int, edges: int, graphs: int) -> Batch:
    """The last graph takes the spare nodes, and its last node the spare edges."""

    def grown(array: np.ndarray, rows: int, fill: int = 0) -> np.ndarray:
        return np.concatenate([array, np.full((rows - len(array), *array.shape[1:]), fill, array.dtype)])

    n_node, n_edge = grown(batch.n_node, graphs), grown(batch.n_edge, graphs)
    n_node[-1], n_edge[-1] = nodes - len(batch.nodes), edges - len(batch.edges)
    return Batch(
        categories=grown(batch.categories, nodes),
        nodes=grown(batch.nodes, nodes),
        encoding=grown(batch.encoding, nodes),
        edges=grown(batch.edges, edges),
        senders=grown(batch.senders, edges, nodes - 1),
        receivers=grown(batch.receivers, edges, nodes - 1),
        globals=grown(batch.globals, graphs),
        n_node=n_node,
        n_edge=n_edge,
        labels=None,
    )
