"""Pairs of a drop-in layer and PyG's own, and inputs for them."""

import torch
import torch_geometric.nn as pyg
from torch.utils._pytree import tree_leaves, tree_map_only

from isthmus_pyg import nn
from random_graphs import assert_close

NAMES = nn.__all__
NODES, EDGES, WIDTH = 30, 100, 12


def make(name, deep=False, **options):
    """Both layers, with the same random weights."""
    torch.manual_seed(0)

    def build(kind):
        if name == "GINEConv":
            rest = torch.nn.ReLU(), torch.nn.Linear(5, 5), torch.nn.LayerNorm(5), torch.nn.Linear(5, 5)
            first = torch.nn.Linear(WIDTH, 5)
            return kind(torch.nn.Sequential(first, *rest) if deep else first, **options)
        heads = {"heads": 2} if name in ("GATv2Conv", "TransformerConv") else {}
        return kind(**{"in_channels": WIDTH, "out_channels": 4} | heads | options)

    ours, theirs = build(getattr(nn, name)), build(getattr(pyg, name))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def graph(sources, targets, edges=EDGES):
    """Directed edges in no order, with repeats and repeated self-loops. The last nodes are isolated."""
    edge_index = torch.stack([torch.randint(size - 2, (edges,)) for size in (sources, targets)])
    edge_index[:, :5] = torch.tensor([[1, 1, 2, 3, 3], [1, 1, 2, 4, 4]])[:, :edges]
    return edge_index


def usual(layer, nodes=NODES, edges=EDGES):
    """The arguments that this layer needs."""
    given = torch.randn(nodes, WIDTH), graph(nodes, nodes, edges)
    if isinstance(layer, pyg.GINEConv):
        return *given, torch.randn(edges, WIDTH if layer.lin is None else layer.lin.in_channels)
    return (*given, torch.randn(edges, layer.edge_dim)) if getattr(layer, "edge_dim", None) else given


def results(layer, call, arguments, options):
    """The outputs, and the gradients of the inputs and the weights as one vector."""

    def leaf(x):
        return x.clone().requires_grad_() if x.is_floating_point() else x

    arguments = tree_map_only(torch.Tensor, leaf, arguments)
    outputs = tree_leaves(call(*arguments, **options))
    loss = sum((y * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in outputs if y.requires_grad)
    leaves = [x for x in tree_leaves(arguments) if x is not None and x.requires_grad]
    gradients = torch.autograd.grad(loss, [*leaves, *layer.parameters()], materialize_grads=True)
    return *outputs, torch.cat([each.flatten() for each in gradients])


def assert_same(ours, theirs, *arguments, call=None, **options):
    found = results(ours, ours if call is None else call, arguments, options)
    for each, wanted in zip(found, results(theirs, theirs, arguments, options), strict=True):
        assert (each.shape, each.dtype) == (wanted.shape, wanted.dtype)
        if wanted.numel():
            assert_close(each, wanted.detach())
