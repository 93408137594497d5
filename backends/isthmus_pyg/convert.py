"""Conversion between `GraphBatch` and PyG's `Data` and `Batch`.

Node features are `x`, edge features `edge_attr`, and graph features `u`. `encoding` and `fingerprint`
keep their names.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from isthmus.errors import IsthmusError
from isthmus.graph import GraphBatch, check_range, validate
from isthmus.interop import as_features, as_matrix, to_batch_dtypes
from isthmus.ops import check_edges
from isthmus.schema import Schema
from isthmus.tree import map_arrays
from isthmus_pyg.ops import TorchOps

_OPS = TorchOps(torch_scatter=False)


def to_pyg(graphs: GraphBatch, schema: Schema) -> Any:
    """The real graphs as a PyG `Batch`."""
    from torch_geometric.data import Batch

    real = graphs.graph_mask
    nodes, edges, each = (
        torch.tensor(np.r_[0, counts[real].cumsum()], dtype=torch.long)
        for counts in (graphs.n_node, graphs.n_edge, np.ones(len(real)))
    )
    fields = {
        "x": (as_matrix(graphs.nodes, schema.nodes), nodes),
        "edge_attr": (as_matrix(graphs.edges, schema.edges), edges),
        "u": (as_matrix(graphs.globals, schema.globals), each),
        "encoding": (graphs.encoding if graphs.encoding.shape[1] else None, nodes),
        "fingerprint": (graphs.fingerprint if graphs.fingerprint.shape[1] else None, each),
    }
    # It is what `Batch.from_data_list` gives, which would take longer than a training step.
    batch = Batch(ptr=nodes, batch=torch.repeat_interleave(nodes.diff()), num_nodes=int(nodes[-1]))
    batch.edge_index = torch.tensor(np.stack([graphs.senders, graphs.receivers])[:, : edges[-1]]).long()
    batch._num_graphs, batch._store._num_nodes = len(each) - 1, nodes.diff().tolist()
    batch._slice_dict, batch._inc_dict = {"edge_index": edges}, {"edge_index": nodes[:-1]}
    for name, (array, bounds) in fields.items():
        if array is not None:
            batch[name] = torch.tensor(
                array[: bounds[-1]], dtype=None if array.dtype.kind == "f" else torch.long
            )
            batch._slice_dict[name], batch._inc_dict[name] = bounds, torch.zeros_like(each[1:])
    return batch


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
