"""Each public layer against PyG's, on outputs and gradients, with the same weights."""

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn

import isthmus
from isthmus import FeatureSpec, Schema, layers
from isthmus.attention import EdgeTerms
from isthmus.model import Graph, Scope
from isthmus.parameters import draw_weights
from random_graphs import assert_close, random_batch

WIDTH, HEADS = 20, 2
SCHEMA = Schema(FeatureSpec(width=WIDTH), FeatureSpec(width=WIDTH))
BATCH = random_batch(sizes=(4, 1, 9, 17), schema=SCHEMA)
EDGE_INDEX = torch.tensor(np.stack([BATCH.senders, BATCH.receivers])).long()
OWNERS = torch.tensor(np.repeat(np.arange(4), BATCH.n_node))


class Gated(pyg.MessagePassing):
    """Equations 21 and 22 of Dwivedi et al. (2020), up to the norm."""

    def __init__(self):
        super().__init__(aggr="add")
        self.own, self.message_map, self.sender = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.receiver, self.edge = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))

    def forward(self, x, edge_index, edge_attr):
        states = self.edge(edge_attr) + self.sender(x)[edge_index[0]] + self.receiver(x)[edge_index[1]]
        total, gates = self.propagate(edge_index, x=x, gates=states.sigmoid()).chunk(2, 1)
        return torch.cat([self.own(x) + total / (gates + 1e-6), states])

    def message(self, x_j, gates):
        return torch.cat([gates * self.message_map(x_j), gates], 1)


def mlp(*middle):
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), *middle, nn.ReLU(), nn.Linear(WIDTH, WIDTH))


def same(**modules):
    """Our name for each parameter of these modules."""
    norm = {"weight": "scale", "bias": "shift"}
    return {
        f"it.{name}.{norm[key] if 'Norm' in type(module).__name__ else key}": value
        for name, module in modules.items()
        for key, value in module.named_parameters()
    }


def gcn(_):
    conv = pyg.GCNConv(WIDTH, WIDTH)
    return (
        layers.declare_gcn_conv("it", WIDTH, WIDTH),
        lambda ops, scope, graph, x, e: layers.gcn_conv(
            ops, scope, "it", x, graph.edges, layers.degrees(ops, graph)
        ),
        lambda x, e: conv(x, EDGE_INDEX),
        {"it.weight": conv.lin.weight, "it.bias": conv.bias},
    )


def sage(_):
    conv = pyg.SAGEConv(WIDTH, WIDTH)

    def ours(ops, scope, graph, x, e):
        return layers.sage_conv(ops, scope, "it", x, graph.edges, layers.inverse_degrees(ops, graph))

    declared = layers.declare_sage_conv("it", WIDTH, WIDTH)
    return declared, ours, lambda x, e: conv(x, EDGE_INDEX), same(own=conv.lin_r, neighbors=conv.lin_l)


def gin(edges):
    conv = (pyg.GINEConv if edges else pyg.GINConv)(mlp(nn.BatchNorm1d(WIDTH)))

    def ours(ops, scope, graph, x, e):
        return layers.gin_conv(ops, scope, "it", x, graph.edges, graph.batch.node_mask, e if edges else None)

    return (
        layers.declare_gin_conv("it", WIDTH, WIDTH, "batch"),
        ours,
        lambda x, e: conv(x, EDGE_INDEX, *[e] * edges),
        same(**{"mlp.0": conv.nn[0], "norm": conv.nn[1], "mlp.1": conv.nn[3]}),
    )


def gatv2(edges):
    conv = pyg.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS, edge_dim=WIDTH if edges else None, bias=True)
    conv.bias = None

    def ours(ops, scope, graph, x, e):
        looped = layers.looped(ops, graph, HEADS, SCHEMA.edges if edges else FeatureSpec())
        return layers.gatv2_conv(ops, scope, "it", x, looped)

    names = same(sender=conv.lin_l, receiver=conv.lin_r, **{"edge": conv.lin_edge} if edges else {})
    return (
        layers.declare_gatv2_conv("it", WIDTH, WIDTH, HEADS, WIDTH * edges),
        ours,
        lambda x, e: conv(x, EDGE_INDEX, *[e] * edges),
        names | {"it.attention.weight": conv.att},
    )


def transformer(edges):
    conv = pyg.TransformerConv(
        WIDTH, WIDTH // HEADS, HEADS, edge_dim=WIDTH if edges else None, root_weight=False
    )

    def ours(ops, scope, graph, x, e):
        terms = (
            EdgeTerms(ops.linear(e, scope.linear("it.edge")), layers.each_edge(ops, graph)) if edges else None
        )
        return layers.self_attention(ops, x, layers.projections(scope, "it"), graph.edges, HEADS, terms)

    declared = layers.declare_projections("it", WIDTH, WIDTH)
    names = same(query=conv.lin_query, key=conv.lin_key, value=conv.lin_value)
    if edges:
        declared |= layers.declare_linear("it.edge", WIDTH, WIDTH, bias=False)
        names |= same(edge=conv.lin_edge)
    return declared, ours, lambda x, e: conv(x, EDGE_INDEX, *[e] * edges), names


def gated(_):
    conv = Gated()

    def ours(ops, scope, graph, x, e):
        return ops.concat(layers.gated_conv(ops, scope, "it", x, e, graph.edges), 0)

    names = same(
        own=conv.own, message=conv.message_map, sender=conv.sender, receiver=conv.receiver, edge=conv.edge
    )
    return layers.declare_gated_conv("it", WIDTH, WIDTH), ours, lambda x, e: conv(x, EDGE_INDEX, e), names


def gps(norm):
    options = {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}} if norm == "layer" else {}
    conv = pyg.GPSConv(WIDTH, pyg.GINEConv(mlp()), HEADS, **options)

    def ours(ops, scope, graph, x, e):
        return layers.gps_conv(
            ops, scope, "it", x, graph.edges, graph.node_graph, graph.batch.node_mask, HEADS, e
        )

    modules = {"local.mlp.0": conv.conv.nn[0], "local.mlp.1": conv.conv.nn[2], "output": conv.attn.out_proj}
    modules |= {"mlp.0": conv.mlp[0], "mlp.1": conv.mlp[3]}
    for name, each in {
        "local_norm": conv.norm1,
        "attention_norm": conv.norm2,
        "mlp_norm": conv.norm3,
    }.items():
        modules[name] = getattr(each, "module", each)
    names = same(**modules)
    for index, part in enumerate(("query", "key", "value")):
        rows = slice(index * WIDTH, (index + 1) * WIDTH)
        names |= {
            f"it.{part}.{key}": (getattr(conv.attn, f"in_proj_{key}"), rows) for key in ("weight", "bias")
        }
    return (
        layers.declare_gps_conv("it", WIDTH, norm),
        ours,
        lambda x, e: conv(x, EDGE_INDEX, OWNERS, edge_attr=e),
        names,
    )


def readout(kind):
    gate = nn.Linear(WIDTH, 1, bias=False)
    pool = (
        pyg.AttentionalAggregation(gate) if kind == "attention" else pyg.resolver.aggregation_resolver(kind)
    )
    return (
        layers.declare_readout("it", WIDTH, kind),
        lambda ops, scope, graph, x, e: layers.readout(ops, scope, "it", x, graph.node_graph, kind),
        lambda x, e: pool(x, OWNERS),
        {"it.weight": gate.weight} if kind == "attention" else {},
    )


CASES = [
    *((case, None) for case in (gcn, sage, gated)),
    *((case, edges) for case in (gin, gatv2, transformer) for edges in (False, True)),
    *((gps, norm) for norm in ("batch", "layer")),
    *((readout, kind) for kind in layers.READOUTS),
]


def as_ours(name, given, part):
    """A view of a PyG parameter's `data` or `grad`, laid out as ours is."""
    parameter, rows = given if isinstance(given, tuple) else (given, slice(None))
    tensor = getattr(parameter, part)[rows]
    return tensor[0] if "attention.weight" in name else tensor.t()


def test_the_graphs_are_awkward():
    ends = list(zip(BATCH.senders, BATCH.receivers, strict=True))
    assert any(sender == receiver for sender, receiver in ends)
    assert len(set(ends)) < len(ends)
    assert len(set(BATCH.receivers)) < BATCH.n_node.sum()


# The conformance suite holds JAX to the same values and gradients.
@pytest.mark.parametrize("fused", [True, False], ids=["fused", "portable"])
@pytest.mark.parametrize(("case", "option"), CASES)
def test_a_layer_equals_pygs(case, option, fused):
    declared, ours, theirs, names = case(option)
    assert names.keys() == {name for name, param in declared.items() if param.trainable}
    rng, weights = np.random.default_rng(0), draw_weights(declared, 0)
    for name, given in names.items():
        weights[name] += rng.normal(0, 0.1, weights[name].shape)
        as_ours(name, given, "data").copy_(torch.tensor(weights[name]))
    inputs = {"x": BATCH.nodes.values, "e": BATCH.edges.values}
    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in inputs.items()}
    wanted = theirs(**tensors)
    cotangent = rng.normal(size=wanted.shape).astype(np.float32)
    wanted.backward(torch.tensor(cotangent))

    def objective(ops, given, constants):
        batch, cotangent = constants
        outputs = ours(ops, Scope(given, True), Graph(ops, batch, SCHEMA), given["x"], given["e"])
        return ops.sum(ops.sum(outputs * cotangent, 1), 0), {"outputs": outputs}

    backend = isthmus.get_backend("pyg", "cpu", fused=fused)
    _, found, gradients = backend.get(backend.gradient(objective)(weights | inputs, (BATCH, cotangent)))
    assert_close(found["outputs"], wanted)
    expected = {name: as_ours(name, given, "grad") for name, given in names.items()}
    expected["x"] = tensors["x"].grad
    if case is not gatv2 and tensors["e"].grad is not None:  # `looped` reads the batch's own features.
        expected["e"] = tensors["e"].grad
    # One scale serves all, because a bias ahead of a norm or a softmax has a gradient that cancels to zero.
    scale = max(each.abs().max().item() for each in expected.values())
    for name, value in expected.items():
        assert_close(gradients[name], value, scale, name)
