"""The two founding models on Jraph, as functions of Isthmus's weights and a padded batch."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jraph

from isthmus_bench.baselines.graphs import Batch

Weights = dict[str, Any]


def _rows(x: jax.Array, indices: jax.Array) -> jax.Array:
    """`x[indices]` without the wrapping and clamping of indices."""
    return x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def attend(edges: Any, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    senders, receivers = edges
    scores = jnp.sum(_rows(q, receivers) * _rows(k, senders), 2) * q.shape[2] ** -0.5
    shares = jraph.segment_softmax(scores, receivers, len(q))
    return jraph.segment_sum(shares[:, :, None] * _rows(v, senders), receivers, len(q))


def aggregate(edges: Any, x: jax.Array) -> jax.Array:
    senders, receivers = edges
    return jraph.segment_sum(_rows(x, senders), receivers, len(x))


def _linear(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _mlp(weights: Weights, prefix: str, names: tuple[object, ...], x: jax.Array) -> jax.Array:
    for name in names[:-1]:
        x = jax.nn.relu(_linear(weights, f"{prefix}.{name}", x))
    return _linear(weights, f"{prefix}.{names[-1]}", x)


def graph_transformer(
    config: dict[str, Any],
    training: bool,
    weights: Weights,
    state: Weights,
    batch: Batch,
    masked: bool = False,
) -> tuple[jax.Array, Weights]:
    """Like Haiku's, its BatchNorm counts the padding, which is quicker but wrong, unless it is `masked`."""
    nodes, graphs, state = len(batch.nodes), len(batch.n_node), dict(state)
    node_graph = jnp.repeat(jnp.arange(graphs), batch.n_node, total_repeat_length=nodes)
    real = (node_graph < graphs - 1)[:, None] if masked else None

    def norm(name: str, x: jax.Array) -> jax.Array:
        mean, variance = state[f"{name}.mean"], state[f"{name}.variance"]
        if training:
            mean = jnp.mean(x, 0, where=real)
            variance = jnp.mean(x * x, 0, where=real) - mean * mean
            for key, new in ((f"{name}.mean", mean), (f"{name}.variance", variance)):
                state[key] = 0.9 * state[key] + 0.1 * new
        return (x - mean) * (weights[f"{name}.scale"] * jax.lax.rsqrt(variance + 1e-5)) + weights[
            f"{name}.shift"
        ]

    terms = [table[batch.categories[:, column]] for column, table in enumerate(weights["tables"])]
    for name, values in (("input", batch.nodes), ("position", batch.encoding)):
        terms += [_linear(weights, name, values)] if f"{name}.weight" in weights else []
    x = sum(terms[1:], terms[0])
    for index in range(config["layers"]):
        name = f"layers.{index}"
        q, k, v = (
            _linear(weights, f"{name}.{each}", x).reshape(nodes, config["heads"], -1)
            for each in ("query", "key", "value")
        )
        attended = attend((batch.senders, batch.receivers), q, k, v).reshape(x.shape)
        x = norm(f"{name}.attention_norm", x + _linear(weights, f"{name}.output", attended))
        x = norm(f"{name}.mlp_norm", x + _mlp(weights, f"{name}.mlp", (0, 1), x))
    return _mlp(weights, "head", (0, 1, 2), jraph.segment_sum(x, node_graph, graphs)), state


def graph_network(
    config: dict[str, Any], weights: Weights, state: Weights, batch: Batch
) -> tuple[jax.Array, Weights]:
    parts = ("edges", "nodes", "globals")
    graph = jraph.GraphsTuple(**{field: getattr(batch, field) for field in jraph.GraphsTuple._fields})
    graph = jraph.GraphMapFeatures(*(partial(_linear, weights, f"input.{part}") for part in parts))(graph)
    for step in range(config["steps"]):
        updates = (partial(_mlp, weights, f"steps.{step}.{part}", ("hidden", "output")) for part in parts)
        graph = jraph.GraphNetwork(*map(jraph.concatenated_args, updates))(graph)
    return graph.globals, state
