"""The schedules and initial weights that core owns, against the frameworks' own."""

import haiku as hk
import jax
import numpy as np
import optax
import pytest
import torch

from isthmus import FeatureSpec, Schema
from isthmus.models import GraphNetwork, GraphTransformer
from isthmus.optimizer import Schedule


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Schedule(0.1, "step", 4, 0.5), optax.exponential_decay(0.1, 4, 0.5, staircase=True)),
        (Schedule(0.1, "cosine", 9), optax.cosine_decay_schedule(0.1, 9)),
    ],
)
def test_schedules_equal_optaxs(ours, theirs):
    np.testing.assert_allclose([ours(step) for step in range(12)], theirs(np.arange(12)), atol=1e-7)


def assert_same_distribution(ours, theirs):
    quantiles = np.linspace(0, 1, 11)
    np.testing.assert_allclose(*(np.quantile(x, quantiles) for x in (ours, theirs)), atol=0.05 * ours.max())


def test_the_transformer_starts_as_pytorch_would():
    torch.manual_seed(0)
    weights = GraphTransformer(layers=1).init(Schema(FeatureSpec((119, 2))))
    assert_same_distribution(weights["layers.0.mlp.1.weight"], torch.nn.Linear(160, 80).weight.detach())
    assert_same_distribution(
        weights["input.table"][:119], torch.nn.init.xavier_uniform_(torch.empty(119, 80))
    )


def test_the_graph_network_starts_as_haiku_would():
    layer = hk.transform(lambda x: hk.Linear(128)(x)).init(jax.random.key(0), np.zeros((1, 512), "f4"))
    weights = GraphNetwork().init(Schema())
    assert_same_distribution(weights["steps.0.edges.hidden.sender"], layer["linear"]["w"])
    assert not weights["steps.0.edges.hidden.bias"].any()
