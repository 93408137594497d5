"""PyG's Laplacian transform and `DataLoader`, on a list of `Data`, which is its quickest data set."""

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import AddLaplacianEigenvectorPE

from isthmus_bench.job import Job, Task
from isthmus_bench.summaries import graph_outputs, spectrum


def encoding(job: Job) -> Task:
    graphs, columns = _graphs(job), job.settings["columns"]
    # It raises on a graph with too few nodes, so those ask for fewer columns.
    transforms = [AddLaplacianEigenvectorPE(k, "pe", is_undirected=True) for k in range(columns + 1)]

    def run() -> list[Any]:
        return [transforms[min(columns, each.num_nodes - 1)](each).pe for each in graphs if each.num_nodes]

    def outputs(parts: list[Any]) -> dict[str, np.ndarray]:
        return spectrum(
            job, np.vstack([np.pad(part, ((0, 0), (0, columns - part.shape[1]))) for part in parts])
        )

    return Task(run, outputs, "AddLaplacianEigenvectorPE")


def batching(job: Job) -> Task:
    loader = DataLoader(_graphs(job), job.settings["batch_size"], sampler=job.arrays["order"].tolist())

    def run() -> Batch:
        for batch in loader:
            last = batch
        return last

    return Task(run, batch_outputs, "DataLoader")


def batch_outputs(batch: Batch) -> dict[str, Any]:
    nodes = batch.get("x", np.zeros((batch.num_nodes, 0)))
    edges = batch.get("edge_attr", np.zeros((batch.num_edges, 0)))
    return graph_outputs(batch.ptr.diff(), batch.edge_index, [nodes], [edges], batch.y)


def _graphs(job: Job) -> list[Data]:
    arrays = job.arrays
    n_node, n_edge = arrays["n_node"].tolist(), arrays["n_edge"].tolist()
    first = np.repeat(np.cumsum(n_node) - n_node, n_edge)
    ends = torch.tensor(np.stack([arrays["senders"], arrays["receivers"]]) - first)
    fields = {"edge_index": [each.contiguous() for each in ends.split(n_edge, 1)]}
    for name, part, counts in (("x", "nodes", n_node), ("edge_attr", "edges", n_edge)):
        categories, values = arrays[f"{part}.categories"], arrays[f"{part}.values"]
        rows = np.hstack([categories, values], dtype="f4") if values.size else categories.astype(np.int64)
        fields |= {name: list(torch.tensor(rows).split(counts))} if rows.shape[1] else {}
    if "labels" in arrays:
        fields["y"] = list(torch.tensor(arrays["labels"]).split(1))
    graphs = [Data(**dict(zip(fields, parts, strict=True))) for parts in zip(*fields.values(), strict=True)]
    if "x" not in fields:
        for graph, count in zip(graphs, n_node, strict=True):
            graph.num_nodes = count
    return graphs
