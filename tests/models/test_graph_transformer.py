"""The Graph Transformer against what DGL computes in float64."""

import numpy as np
import pytest

from isthmus import FeatureSpec, IsthmusError, Schema, make_graph
from isthmus.losses import binary_cross_entropy, training_objective
from isthmus.models import GraphTransformer
from random_graphs import assert_close

MODEL = GraphTransformer(layers=2)
SCHEMA = Schema(FeatureSpec((119, 5, 12, 12, 10, 6, 6, 2, 2)))
# DGL lays a row out as [head_size, heads], and we as [heads, head_size].
BY_HEAD = np.arange(80).reshape(10, 8).T.ravel()


@pytest.fixture(scope="module")
def golden(data_root):
    return dict(np.load(data_root / "golden/transformer_dgl.npz"))


def batch_of(golden):
    given = {name.removeprefix("input/"): value for name, value in golden.items()}
    n_node = given["n_node"].astype(np.int32)
    n_edge = np.bincount(np.repeat(np.arange(12), n_node)[given["senders"]]).astype(np.int32)
    one = make_graph(
        n_node.sum(), given["senders"], given["receivers"], nodes=given["atoms"], encoding=given["pe"]
    )
    nothing = one.globals._make(np.repeat(part, 12, 0) for part in one.globals)
    return one._replace(n_node=n_node, n_edge=n_edge, globals=nothing, graph_mask=np.ones(12, bool))


def parameters_of(golden, kind):
    """DGL's weights or gradients under our names, in our layout."""
    ours = {"input.table": np.concatenate([golden[f"{kind}/tables.{index}.weight"] for index in range(9)])}

    def linear(name, theirs, rows=slice(None), columns=slice(None)):
        ours[f"{name}.weight"] = golden[f"{kind}/{theirs}.weight"].T[rows][:, columns]
        ours[f"{name}.bias"] = golden[f"{kind}/{theirs}.bias"][columns]

    linear("position", "position")
    for index in range(3):
        linear(f"head.{index}", f"head.{2 * index}")
    for layer, block in (("layers.0", "blocks.0"), ("layers.1", "blocks.1")):
        for name in ("query", "key", "value"):
            linear(f"{layer}.{name}", f"{block}.{name[0]}", columns=BY_HEAD)
        linear(f"{layer}.output", f"{block}.out", rows=BY_HEAD)
        for index, norm in enumerate(("attention_norm", "mlp_norm")):
            linear(f"{layer}.mlp.{index}", f"{block}.mlp.{2 * index}")
            ours[f"{layer}.{norm}.scale"] = golden[f"{kind}/{block}.norms.{index}.weight"]
            ours[f"{layer}.{norm}.shift"] = golden[f"{kind}/{block}.norms.{index}.bias"]
    return ours


def test_outputs_and_statistics_equal_dgls(golden, any_backend):
    def train_then_evaluate(ops, weights, batch):
        trained, state = MODEL.apply(ops, SCHEMA, weights, batch, training=True)
        return trained, state, MODEL.apply(ops, SCHEMA, weights | state, batch)[0]

    weights = MODEL.init(SCHEMA) | parameters_of(golden, "weight")
    trained, state, evaluated = any_backend.get(
        any_backend.compile(train_then_evaluate)(weights, batch_of(golden))
    )
    assert_close(trained, golden["train/logits"])
    assert_close(evaluated, golden["eval/logits"])
    assert len(state) == 8
    for name, value in state.items():
        _, layer, norm, statistic = name.split(".")
        theirs = f"blocks.{layer}.norms.{int(norm == 'mlp_norm')}.running_{statistic.removesuffix('iance')}"
        assert_close(value, golden[f"running/{theirs}"], name=name)
    assert ("sparse_attention" in any_backend.fused_operations()) == (any_backend.path == "fused")


def test_gradients_equal_dgls(golden, trainable_backend):
    gradient = trainable_backend.gradient(training_objective(MODEL, SCHEMA, binary_cross_entropy))
    weights = MODEL.init(SCHEMA) | parameters_of(golden, "weight")
    loss, _, found = trainable_backend.get(gradient(weights, (batch_of(golden), golden["input/labels"])))
    assert_close(loss, golden["train/loss"])
    wanted = parameters_of(golden, "grad")
    for name, value in wanted.items():
        # An offset ahead of a BatchNorm or a softmax has a gradient that cancels to zero, or nearly. Its
        # rounding error is that of its terms, which are as large as its weight's.
        sibling = name.replace("bias", "weight").replace("shift", "scale")
        scale = max(np.abs(wanted[each]).max() for each in (name, sibling))
        assert_close(found[name], value, scale, name)


@pytest.mark.parametrize(
    ("settings", "message"), [({"heads": 7}, "multiple of heads"), ({"width": 0}, "at least 1")]
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(IsthmusError, match=message):
        GraphTransformer(**settings)
