"""`check_model` finds the mistakes that a model's author makes."""

from dataclasses import dataclass

import pytest

from isthmus import FeatureSpec, IsthmusError, Model, Schema, layers
from isthmus.conformance import ConformanceError, check_model


@dataclass(frozen=True)
class Pooling(Model):
    mistake: str = ""

    def parameters(self, schema):
        return layers.declare_input("input", schema.nodes, 4) | layers.declare_linear(
            "head", 4, schema.outputs
        )

    def forward(self, ops, scope, graph):
        x = layers.embed_input(ops, scope, "input", graph.schema.nodes, graph.batch.nodes)
        if self.mistake == "padding" and scope.training:
            x = x - ops.sum(x, 0) / x.shape[0]
        if self.mistake == "neighbours":
            x = x + ops.sum(ops.where(graph.batch.node_mask[:, None], x, 0.0), 0)
        if self.mistake == "order":
            earlier = graph.batch.senders < graph.batch.receivers
            x = x * (1 + ops.segment_sum(ops.cast(earlier, x), graph.edges.receivers))[:, None]
        if self.mistake == "gradient":
            x = ops.sqrt(x * x * ops.segment_count(graph.edges.receivers, x)[:, None])
        pooled = ops.segment_sum(x, graph.node_graph)
        if self.mistake == "empty":
            pooled = pooled / ops.segment_count(graph.node_graph, x)[:, None]
        return ops.linear(x if self.mistake == "shape" else pooled, scope.linear("head"))


@pytest.mark.parametrize("schema", [Schema(), Schema(FeatureSpec((3,)), outputs=3)])
def test_a_sound_model_passes_on_any_schema(schema):
    report = check_model(Pooling(), ["reference"], schema=schema)
    assert report.counts() == {"passed": 3, "failed": 0, "unsupported": 2}


@pytest.mark.parametrize(
    ("mistake", "evidence"),
    [
        ("padding", 'case "padded":\n  training outputs'),
        ("neighbours", "alone"),
        ("order", "nodes and edges shuffled"),
        ("empty", "aren't finite"),
        ("shape", r"have shape \(21, 2\), not \(5, 2\)"),
    ],
)
def test_a_mistake_is_named(mistake, evidence):
    with pytest.raises(ConformanceError, match=evidence):
        check_model(Pooling(mistake), ["reference"])


def test_a_gradient_that_is_not_finite_is_found():
    with pytest.raises(ConformanceError, match=r"gradient of input\.\w+ is nan"):
        check_model(Pooling("gradient"), ["pyg"])


def test_the_custom_loss_is_what_gets_checked():
    def nan_behind_a_where(ops, outputs, labels):
        return ops.where(outputs > 0, ops.sqrt(outputs), 0.0)

    with pytest.raises(ConformanceError, match="is nan"):
        check_model(Pooling(), ["pyg"], loss=nan_behind_a_where)


def test_a_class_is_refused():
    with pytest.raises(IsthmusError, match="needs an instance"):
        check_model(Pooling)


def test_a_device_that_no_backend_has_is_refused():
    with pytest.raises(IsthmusError, match="no backend has the device 'abacus'"):
        check_model(Pooling(), device="abacus")
