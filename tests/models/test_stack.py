"""What the models on the shared base have in common."""

import haiku as hk
import jax
import numpy as np
import pytest
import torch

import isthmus
import isthmus_jax
import isthmus_pyg
from isthmus import FeatureSpec, IsthmusError, Schema, layers, registry
from isthmus.losses import StepInputs, squared_error, training_objective
from isthmus.model import Graph, Scope
from isthmus.models import GCN, GIN, GPS, GraphTransformer
from isthmus.noise import draw_keys
from isthmus.reference import ReferenceOps
from random_graphs import SCHEMA, assert_close, random_batch

NAMES = ["gcn", "sage", "gin", "gatv2", "gated-gcn", "gps", "graph-transformer"]
KINDS = {"absent": FeatureSpec(), "categorical": FeatureSpec((3, 4)), "continuous": FeatureSpec(width=2)}
OPS, BATCH = ReferenceOps(), random_batch()


def small(name, **settings):
    settings |= {"heads": 2} if hasattr(registry.model_class(name), "heads") else {}
    settings |= {"edge_features": True, "graph_features": True} if name == "graph-transformer" else {}
    return registry.model_class(name)(width=20, layers=2, encoding_size=8, **settings)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", NAMES)
def test_any_features_and_a_batch_of_one_node_train_and_every_weight_counts(name, kind):
    schema = Schema(*[KINDS[kind]] * 3, outputs=2)
    model = small(name, dropout=0.2, virtual_node=True, readout="attention")
    objective, weights = training_objective(model, schema, squared_error), model.init(schema)
    backend = isthmus.get_backend("pyg", "cpu")
    for sizes in ((1,), (4, 1, 9, 17)):
        batch = random_batch(3, sizes, schema)
        inputs = StepInputs(batch, np.ones((len(sizes), 2), np.float32), draw_keys(batch, 0, 0))
        loss, _, gradients = backend.get(backend.gradient(objective)(weights, inputs))
        assert_close(loss, objective(OPS, weights, inputs)[0])
        assert all(np.isfinite(each).all() for each in gradients.values())
    # An offset may cancel in a BatchNorm or a softmax.
    matrices = [key for key, value in weights.items() if value.ndim == 2 and value.size]
    assert [key for key in matrices if not gradients[key].any()] == []


def test_a_virtual_node_carries_news_between_components():
    schema = Schema(FeatureSpec(width=1))

    def interaction(model):
        """Zero if the vector of two lone nodes is a sum of one term for each."""
        scope = Scope(model.init(schema), False)
        pairs = [isthmus.make_graph(2, nodes=[a, b]) for a in (-3.0, 1.0) for b in (-2.0, 5.0)]
        vectors = model.embed(OPS, scope, Graph(OPS, isthmus.graph.batch(pairs), schema))
        return np.abs(np.array([1, -1, -1, 1]) @ vectors).max()

    assert interaction(GIN(layers=2)) < 1e-5
    assert interaction(GIN(layers=2, virtual_node=True)) > 1e-3


def test_the_head_reads_the_embedding_and_fingerprints_reach_it():
    model, rng = GCN(width=8, fingerprint_bits=16), np.random.default_rng(0)
    scope, vectors = Scope(model.init(SCHEMA), False), []
    for bits in rng.integers(2, size=(2, 4, 16)).astype(np.float32):
        graph = Graph(OPS, BATCH._replace(fingerprint=bits), SCHEMA)
        vector = model.embed(OPS, scope, graph)
        assert_close(
            layers.mlp(OPS, vector, layers.mlp_layers(scope, "head")), model.forward(OPS, scope, graph)
        )
        vectors.append(vector - bits @ scope["fingerprint.weight"])
    assert_close(*vectors)
    assert model.output_parameters(SCHEMA) == ["head.1.weight", "head.1.bias"]


def test_the_torch_module_drops_out_by_torchs_generator():
    data = isthmus_pyg.to_pyg(BATCH, SCHEMA)
    module = isthmus_pyg.GraphModule(GIN(width=8, layers=1, dropout=0.5), SCHEMA)

    def outputs(seed):
        torch.manual_seed(seed)
        return module(data)

    assert torch.equal(outputs(0), outputs(0))
    assert not torch.equal(outputs(0), outputs(1))
    before = torch.get_rng_state()
    module.eval()(data)
    isthmus_pyg.GraphModule(GIN(width=8, layers=1), SCHEMA)(data)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_haiku_module_needs_a_key_only_to_drop_out():
    graph = isthmus_jax.to_jraph(BATCH)

    def network(dropout, training):
        model = GIN(width=8, layers=1, dropout=dropout)
        net = hk.transform_with_state(
            lambda: isthmus_jax.GraphModule(model, SCHEMA)(graph, training=training, padded=False)
        )
        return jax.jit(lambda key: net.apply(*net.init(key), key)[0])

    first, again, other = map(network(0.5, True), map(jax.random.key, (0, 0, 1)))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    for keyless in (network(0.5, False), network(0.0, True)):
        assert jax.eval_shape(keyless, None).shape == first.shape


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (GIN, {"dropout": 1.0}, "dropout must be at least 0 and below 1"),
        (GIN, {"norm": "group"}, "one of batch, layer, none"),
        (GCN, {"readout": "min"}, "one of sum, mean, max, attention"),
        (GCN, {"fingerprint_bits": 100}, "multiple of 8"),
        (GPS, {"heads": 5}, "multiple of heads"),
        (GraphTransformer, {"layers": -1}, "at least 0"),
    ],
)
def test_bad_settings_are_refused(model, settings, message):
    with pytest.raises(IsthmusError, match=message):
        model(**settings)
