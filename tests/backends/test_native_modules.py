"""Models as `nn.Module`s and Haiku modules, against the reference backend."""

import copy
from unittest.mock import patch

import haiku as hk
import jax
import jraph
import numpy as np
import pytest
import torch
from jax.flatten_util import ravel_pytree
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import AddSelfLoops

import isthmus
import isthmus_jax
import isthmus_pyg
from isthmus import FeatureSpec, IsthmusError, Schema
from isthmus.data.encodings import encode
from isthmus.graph import BatchSize, pad, unbatch
from isthmus.models import GATv2, GraphNetwork, GraphTransformer
from isthmus.tree import arrays_in
from isthmus_jax import ffi
from random_graphs import SCHEMA, assert_close, random_batch

TRANSFORMER, NETWORK = GraphTransformer(layers=1), GraphNetwork(width=12)
BATCH = random_batch()


def reference(model, batch=BATCH, training=False, schema=SCHEMA):
    apply = isthmus.get_backend("reference").compile(
        lambda ops, w, b: model.apply(ops, schema, w, b, training)
    )
    return apply(model.init(schema), batch)


def assert_same_batch(found, wanted):
    for pair in zip(arrays_in(found), arrays_in(wanted), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_conversions_round_trip():
    assert_same_batch(isthmus_pyg.from_pyg(isthmus_pyg.to_pyg(BATCH, SCHEMA), SCHEMA), BATCH)
    assert_same_batch(isthmus_jax.from_jraph(isthmus_jax.to_jraph(BATCH), padded=False), BATCH)
    padded = pad(BATCH, BatchSize(40, 120, 7))
    assert_same_batch(isthmus_jax.from_jraph(isthmus_jax.to_jraph(padded), padded=True), padded)


@pytest.mark.parametrize("model", [TRANSFORMER, NETWORK], ids=["transformer", "network"])
def test_the_modules_equal_the_reference_and_have_the_same_gradients(model):
    outputs, state = reference(model, training=True)
    module = isthmus_pyg.GraphModule(model, SCHEMA)
    found = module(isthmus_pyg.to_pyg(BATCH, SCHEMA))
    found.square().sum().backward()

    def forward(graph):
        return isthmus_jax.GraphModule(model, SCHEMA)(graph, training=True, padded=True)[:4]

    def loss(params, haiku_state):
        y, haiku_state = net.apply(params, haiku_state, graph)
        return (y * y).sum(), (y, haiku_state)

    net = hk.without_apply_rng(hk.transform_with_state(forward))
    graph = jraph.pad_with_graphs(isthmus_jax.to_jraph(BATCH), 40, 120, 7)
    params, haiku_state = jax.jit(net.init)(None, graph)
    gradients, (y, haiku_state) = jax.jit(jax.grad(loss, has_aux=True))(params, haiku_state)

    for result, weights in (
        (found, module.weights()),
        (y, isthmus_jax.weights_from_haiku(params, haiku_state)),
    ):
        assert_close(result, outputs)
        for name, value in (model.init(SCHEMA) | state).items():
            assert_close(weights[name], value, name=name)
    largest = max(np.abs(value).max() for value in gradients["graph_module"].values())
    for name, parameter in module.named_parameters():
        assert_close(parameter.grad, gradients["graph_module"][name], largest, name)


def test_the_pytorch_module_copies_changes_precision_and_computes_a_missing_encoding():
    module = copy.deepcopy(isthmus_pyg.GraphModule(TRANSFORMER, SCHEMA, seed=1)).eval().double()
    module.load_state_dict({name: torch.tensor(value) for name, value in TRANSFORMER.init(SCHEMA).items()})
    data = isthmus_pyg.to_pyg(BATCH, SCHEMA)
    del data.encoding
    wanted, _ = reference(TRANSFORMER, encode(BATCH, TRANSFORMER.encoding()))
    np.testing.assert_allclose(module(data).detach(), wanted, rtol=1e-10)


def test_one_hot_features_and_edges_in_any_order():
    schema, edge_index = Schema(FeatureSpec((3,))), torch.tensor([[0, 1], [1, 2]])
    graphs = [Data(x=torch.eye(3)[order], edge_index=edge_index) for order in ([0, 1, 2], [2, 2, 0])]
    # Self-loops added to a whole batch come after every graph's own edges.
    data = AddSelfLoops()(Batch.from_data_list(graphs))
    ours = [isthmus.make_graph(3, [0, 1, 0, 1, 2], [1, 2, 0, 1, 2], nodes=x) for x in ([0, 1, 2], [2, 2, 0])]
    module = isthmus_pyg.GraphModule(NETWORK, schema)
    assert_close(module(data), reference(NETWORK, isthmus.graph.batch(ours), schema=schema)[0])
    for x, message in (
        (data.x / 2, "out of range"),
        (data.x[:, :2], "has 2 columns"),
        (None, "model expects"),
    ):
        with pytest.raises(IsthmusError, match=message):
            module(Data(x=x, edge_index=edge_index, num_nodes=6))


def test_a_bad_category_is_an_error_under_jit():
    graph = isthmus_jax.to_jraph(BATCH)
    graph.nodes["categories"] = graph.nodes["categories"] + 3
    net = hk.transform_with_state(
        lambda graph: isthmus_jax.GraphModule(TRANSFORMER, SCHEMA)(graph, training=False, padded=False)
    )
    with pytest.raises(Exception, match="out of range"):
        np.asarray(jax.jit(lambda graph: net.apply(*net.init(None, graph), None, graph)[0])(graph))


def test_a_module_trains_after_a_pass_in_inference_mode():
    module, graphs = isthmus_pyg.GraphModule(TRANSFORMER, SCHEMA), isthmus_pyg.to_pyg(BATCH, SCHEMA)
    held = module.state_dict()
    with torch.inference_mode():
        module(graphs)
    module(graphs).sum().backward()
    assert held["layers.0.mlp_norm.mean"].any()


def test_a_module_runs_in_bfloat16():
    module, graphs = isthmus_pyg.GraphModule(GATv2(width=8), SCHEMA).eval(), isthmus_pyg.to_pyg(BATCH, SCHEMA)
    torch.testing.assert_close(module(graphs), module.bfloat16()(graphs).float(), atol=0.05, rtol=0.05)


def test_a_converted_batch_is_what_pyg_would_have_joined():
    batch = isthmus_pyg.to_pyg(pad(BATCH, BatchSize(40, 120, 7)), SCHEMA)
    for one, graph in zip(batch.to_data_list(), unbatch(BATCH), strict=True):
        assert_same_batch(isthmus_pyg.from_pyg(one, SCHEMA), graph)
    joined = Batch.from_data_list(batch.to_data_list())
    torch.testing.assert_close(batch.to_dict(), joined.to_dict(), rtol=0, atol=0)
    assert batch.num_graphs == joined.num_graphs


@pytest.mark.parametrize("model", [TRANSFORMER, NETWORK])
def test_gradients_are_the_same_from_the_shelf_and_once_another_pass_has_taken_it(model, monkeypatch):
    net = hk.without_apply_rng(
        hk.transform_with_state(
            lambda g: isthmus_jax.GraphModule(model, SCHEMA)(g, training=True, padded=False)
        )
    )
    first, second = (isthmus_jax.to_jraph(random_batch(seed)) for seed in (0, 1))
    params, state = net.init(None, first)

    def pullback(graph):
        return jax.vjp(lambda params: (net.apply(params, state, graph)[0] ** 2).sum(), params)[1]

    wanted = [pullback(graph)(1.0) for graph in (first, second)]
    monkeypatch.setattr("isthmus_jax.fused.LEAST_SHELVED", 1)
    with patch.object(ffi, "run_from_shelf", wraps=ffi.run_from_shelf) as from_shelf:
        replaced, shelved = pullback(first), pullback(second)
        found = [replaced(1.0), shelved(1.0), shelved(1.0), jax.jit(lambda g: pullback(g)(1.0))(first)]
    assert from_shelf.call_count == 4
    for ours, theirs in zip(found, [*wanted, *wanted[::-1]], strict=True):
        assert_close(*(ravel_pytree(each)[0] for each in (ours, theirs)))
