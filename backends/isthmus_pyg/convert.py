"""Conversion between `GraphBatch` and PyG's `Data` and `Batch`.

Node features are `x`, edge features `edge_attr`, and graph features `u`. `encoding` and `fingerprint`
keep their names.
"""

from typing import Any

import torch
from torch import Tensor

from isthmus.errors import IsthmusError
from isthmus.graph import GraphBatch, check_range, unbatch, validate
from isthmus.interop import as_features, as_matrix, to_batch_dtypes
from isthmus.ops import check_edges
from isthmus.schema import Schema
from isthmus.tree import map_arrays
from isthmus_pyg.ops import TorchOps

_OPS = TorchOps(torch_scatter=False)


def to_pyg(graphs: GraphBatch, schema: Schema) -> Any:
    """The real graphs as a PyG `Batch`."""
    from torch_geometric.data import Batch, Data

    def data(graph: GraphBatch) -> Any:
        fields = {
            "x": as_matrix(graph.nodes, schema.nodes),
            "edge_attr": as_matrix(graph.edges, schema.edges),
            "u": as_matrix(graph.globals, schema.globals),
            "encoding": graph.encoding if graph.encoding.shape[1] else None,
            "fingerprint": graph.fingerprint if graph.fingerprint.shape[1] else None,
        }
        tensors = {name: torch.tensor(array) for name, array in fields.items() if array is not None}
        tensors = {name: x if x.is_floating_point() else x.long() for name, x in tensors.items()}
        edge_index = torch.stack([torch.tensor(graph.senders), torch.tensor(graph.receivers)]).long()
        return Data(edge_index=edge_index, num_nodes=int(graph.n_node[0]), **tensors)

    return Batch.from_data_list([data(graph) for graph in unbatch(graphs)])


def from_pyg(data: Any, schema: Schema | None = None) -> GraphBatch:
    """A PyG `Data` or `Batch` as a validated batch of NumPy arrays."""
    graphs = to_numpy(tensor_batch(data.clone().cpu(), schema, torch.empty(0, dtype=torch.float32)))
    validate(graphs, schema)
    return graphs


def to_numpy(graphs: GraphBatch) -> GraphBatch:
    return map_arrays(lambda tensor: to_batch_dtypes(tensor.numpy(force=True)), graphs)


def tensor_batch(data: Any, schema: Schema | None, like: Tensor) -> GraphBatch:
    """`data` as a batch of its own tensors, through which gradients flow. Floats get the dtype of `like`."""
    nodes, owners = data.num_nodes, data.batch
    count = 1 if owners is None else getattr(data, "num_graphs", None) or int(owners.max()) + 1
    owners = like.new_zeros(nodes, dtype=torch.long) if owners is None else owners
    if (owners.diff() < 0).any():
        raise IsthmusError("each graph's nodes must be consecutive: `batch` isn't sorted")
    edge_index = owners.new_zeros((2, 0)) if data.edge_index is None else data.edge_index
    check_edges(*edge_index)
    check_range(edge_index, nodes, "edge_index")
    edge_attr, edge_owners = data.edge_attr, owners.index_select(0, edge_index[0])
    if not torch.equal(edge_owners, owners.index_select(0, edge_index[1])):
        raise IsthmusError("an edge joins two different graphs of the batch")
    if (edge_owners.diff() < 0).any():  # As after adding self-loops to a whole batch.
        order = edge_owners.argsort(stable=True)
        edge_index, edge_attr = edge_index[:, order], None if edge_attr is None else edge_attr[order]
    masks = [like.new_ones(rows, dtype=torch.bool) for rows in (nodes, len(edge_owners), count)]
    given = {"x": data.x, "edge_attr": edge_attr, "u": getattr(data, "u", None)}
    specs = (schema.nodes, schema.edges, schema.globals) if schema else (None,) * 3
    features = [
        as_features(_OPS, matrix, spec, mask, like, name)
        for (name, matrix), spec, mask in zip(given.items(), specs, masks, strict=True)
    ]
    derived = [
        like.new_zeros((rows, 0)) if (found := getattr(data, name, None)) is None else found.to(like.dtype)
        for name, rows in (("encoding", nodes), ("fingerprint", count))
    ]
    counts = [each.bincount(minlength=count) for each in (owners, edge_owners)]
    return GraphBatch._make([*features, *derived, *edge_index, *counts, *masks])
