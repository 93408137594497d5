"""One of PyG's layers, forward and backward. The drop-in layers are built and called by the same code."""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from isthmus_bench.job import Job, Task
from isthmus_bench.loops import torch as loops


def layer(job: Job) -> Task:
    module, name = build(job, torch_geometric.nn), f"PyG {job.settings['layer']}"
    if job.settings["kernels"] == "pyg-spmm":
        module.normalize = False
        return called(job, module, f"{name} on a CSR matrix made beforehand", _adjacency)
    if job.settings.get("compile"):
        return called(job, torch.compile(module, dynamic=False), f"{name}, torch.compile")
    return called(job, module, name)


def build(job: Job, library: Any) -> Any:
    """The layer as `library` defines it, with the `state_dict` that PyG's has from a fixed seed."""
    name, (heads, size) = job.settings["layer"], job.settings["heads"]
    width = heads * size

    def new(kind: Any) -> Any:
        if name == "GINEConv":
            mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
            return kind(mlp, edge_dim=job.arrays["edge_attr"].shape[1])
        return kind(width, size, heads) if name in ("TransformerConv", "GATv2Conv") else kind(width, width)

    torch.manual_seed(0)
    state = new(getattr(torch_geometric.nn, name)).state_dict()
    module = new(getattr(library, name))
    module.load_state_dict({key: (x * 64).round() / 64 for key, x in state.items()})  # As for the features.
    return module.to(job.device)


def called(
    job: Job, module: Any, ran: Any, connect: Callable[[Job, Tensor], Tensor] = lambda _, edges: edges
) -> Task:
    edge_index = torch.stack([loops.tensor(job, job.arrays[name]) for name in ("senders", "receivers")])
    features = [loops.tensor(job, job.arrays["edge_attr"])] if "edge_attr" in job.arrays else []
    return loops.forward_backward(
        job,
        lambda edges, x: module(x, edges, *features),
        lambda: connect(job, edge_index),
        "x",
        ran,
        parameters=list(module.parameters()),
    )


def _adjacency(job: Job, edge_index: Tensor) -> Tensor:
    """The transposed adjacency matrix, already normalised for GCN. A repeated edge stays two entries."""
    nodes, weights = len(job.arrays["x"]), torch.ones(edge_index.shape[1], device=job.device)
    if job.settings["layer"] == "GCNConv":
        edge_index, weights = gcn_norm(edge_index, weights, nodes)
    senders, receivers = edge_index
    order = (receivers * nodes + senders).argsort()
    offsets = torch.searchsorted(receivers[order], torch.arange(nodes + 1, device=job.device))
    return torch.sparse_csr_tensor(
        offsets, senders[order], weights[order], (nodes, nodes), check_invariants=False
    )
