"""The Graph Network against `jraph.GraphNetwork`, which works on the concatenations that ours avoids."""

from functools import cache

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

import isthmus
from isthmus.models import GraphNetwork
from random_graphs import SCHEMA, assert_close, random_batch

MODELS = {
    "founding": GraphNetwork(),
    "attention": GraphNetwork(
        width=12, steps=2, attention=True, edges_to_nodes="mean", nodes_to_globals="max"
    ),
    "no edge update": GraphNetwork(
        width=12, update_edges=False, edges_to_nodes="max", edges_to_globals="min"
    ),
    "no node update": GraphNetwork(width=12, update_nodes=False, edges_to_globals="mean"),
    "no global update": GraphNetwork(width=12, update_globals=False, nodes_to_globals="mean"),
}
BATCH = random_batch()
DIRECTION = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def aggregation(kind):
    """Jraph's, but with our zeros where it has infinities for an empty segment."""
    return lambda *given: jnp.nan_to_num(getattr(jraph, f"segment_{kind}")(*given), posinf=0, neginf=0)


def jraph_outputs(model, weights):
    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def update(name, *arguments):
        if f"{name}.output.bias" not in weights:
            return None
        hidden = jnp.concatenate([weights[f"{name}.hidden.{each}"] for each in arguments])
        return jraph.concatenated_args(
            lambda x: linear(f"{name}.output", jax.nn.relu(x @ hidden + weights[f"{name}.hidden.bias"]))
        )

    def embedded(part):
        (categories, values), sizes = getattr(BATCH, part), getattr(SCHEMA, part).vocabulary
        return linear(f"input.{part}", jnp.hstack([values, *map(jax.nn.one_hot, categories.T, sizes)]))

    parts = {part: embedded(part) for part in ("nodes", "edges", "globals")}
    structure = {name: getattr(BATCH, name) for name in ("senders", "receivers", "n_node", "n_edge")}
    graph = jraph.GraphsTuple(**parts, **structure)
    for step in range(model.steps):
        graph = jraph.GraphNetwork(
            update(f"steps.{step}.edges", "edge", "sender", "receiver", "global"),
            update(f"steps.{step}.nodes", "node", "sent", "received", "global"),
            update(f"steps.{step}.globals", "nodes", "edges", "global"),
            *map(aggregation, (model.edges_to_nodes, model.nodes_to_globals, model.edges_to_globals)),
            attention_logit_fn=update(f"steps.{step}.attention", "edge", "sender", "receiver", "global"),
            attention_reduce_fn=jnp.multiply if model.attention else None,
        )(graph)
    if model.update_globals:
        return graph.globals
    owners = np.repeat(np.arange(4), BATCH.n_node)
    return linear("head", aggregation(model.nodes_to_globals)(graph.nodes, owners, 4))


@cache
def expected(model):
    """Weights whose biases aren't zero, and Jraph's outputs and gradients with them."""
    rng = np.random.default_rng(1)
    weights = {n: w + rng.normal(0, 0.05, w.shape).astype("f4") for n, w in model.init(SCHEMA).items()}

    def both(weights):
        outputs, pull_back = jax.vjp(lambda weights: jraph_outputs(model, weights), weights)
        return outputs, *pull_back(DIRECTION)

    return weights, *jax.jit(both)(weights)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_outputs_and_gradients_equal_jraphs(model, any_backend):
    weights, outputs, gradients = expected(model)

    def objective(ops, weights, inputs):
        found = model.apply(ops, SCHEMA, weights, inputs[0])[0]
        return ops.sum(ops.sum(found * inputs[1], 0), 0), {"outputs": found}

    if any_backend.name == "reference":
        _, rest = any_backend.compile(objective)(weights, (BATCH, DIRECTION))
    else:
        _, rest, found = any_backend.get(any_backend.gradient(objective)(weights, (BATCH, DIRECTION)))
        largest = max(np.abs(value).max() for value in gradients.values())
        for name, value in gradients.items():
            assert_close(found[name], value, largest, name)
    assert_close(rest["outputs"], outputs)


def test_it_learns_from_structure_alone():
    ring = np.arange(6)
    graphs = [isthmus.make_graph(6, ring[: 1 + i % 6], np.roll(ring, 1)[: 1 + i % 6]) for i in range(120)]
    data = isthmus.Dataset.from_graphs(graphs, [int(i % 6 > 2) for i in range(120)], task="multiclass")
    run = isthmus.fit(data, GraphNetwork(width=16), backend="pyg", epochs=25, lr=0.02, progress=False)
    assert run.metrics["test"] == 1
