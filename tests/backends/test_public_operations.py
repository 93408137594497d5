"""`get_ops` in users' own code: under JAX's transformations, Haiku and Flax, and in PyTorch."""

import subprocess
import sys

import haiku as hk
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import torch
from flax import linen, nnx

import isthmus_jax
import isthmus_pyg
from isthmus.ops import Linear
from random_graphs import assert_close

NODES, WIDTH = 30, 8
_rng = np.random.default_rng(0)
X = _rng.normal(size=(2, NODES, WIDTH)).astype("f4")
WEIGHTS = _rng.normal(size=(2, WIDTH, WIDTH)).astype("f4") / 4
EDGES = _rng.integers(0, NODES - 2, (2, 2, 90), dtype=np.int32)  # Two graphs.


def layer(ops, linear, x, edges):
    h = ops.linear(x, linear)
    heads = h.reshape((x.shape[0], 2, 4))
    weights = ops.segment_softmax(ops.sddmm(heads, heads, edges), edges.receivers)
    attended = ops.spmm(weights, heads, edges).reshape(x.shape)
    return attended + ops.segment_mean(ops.gather(h, edges.senders), edges.receivers)


def by_operation(weight, x, ends):
    ops = isthmus_jax.get_ops()
    return layer(ops, Linear(weight), x, ops.edges(*ends, NODES, NODES))


def by_block(weight, x, ends):
    ops = isthmus_jax.get_ops()
    return ops.fuse(layer, Linear(weight), x, ops.edges(*ends, NODES, NODES))


def by_jraph(weight, x, ends):
    (senders, receivers), h = ends, jnp.asarray(x) @ weight
    heads = h.reshape(NODES, 2, 4)
    weights = jraph.segment_softmax((heads[senders] * heads[receivers]).sum(2), receivers, NODES)
    attended = jraph.segment_sum(weights[..., None] * heads[senders], receivers, NODES)
    return attended.reshape(x.shape) + jraph.segment_mean(h[senders], receivers, NODES)


def loss_and_gradient(function):
    return jax.jit(jax.value_and_grad(lambda weights: jnp.square(function(weights)).sum()))


def stacked(step):
    """A scan over two layers, mapped over two graphs that have edges of their own."""

    def network(weights, x, ends):
        return jax.lax.scan(lambda x, weight: (step(weight, x, ends), None), x, weights)[0]

    return loss_and_gradient(lambda weights: jax.vmap(network, (None, 0, 0))(weights, X, EDGES))


@pytest.mark.parametrize("step", [by_operation, by_block])
def test_jit_grad_vmap_and_scan_together(step):
    lowered = stacked(step).lower(WEIGHTS)
    assert "@isthmus_run" in lowered.as_text()
    for found, wanted in zip(lowered.compile()(WEIGHTS), stacked(by_jraph)(WEIGHTS), strict=True):
        assert_close(found, wanted)


class LinenLayer(linen.Module):
    @linen.compact
    def __call__(self, x):
        return by_block(self.param("weight", linen.initializers.normal(0.25), (WIDTH, WIDTH)), x, EDGES[0])


class NnxLayer(nnx.Module):
    def __init__(self):
        self.weight = nnx.Param(jnp.asarray(WEIGHTS[0]))

    def __call__(self, x):
        return by_block(self.weight[...], x, EDGES[0])


def in_haiku(x):
    weight = hk.get_parameter("weight", (WIDTH, WIDTH), init=hk.initializers.RandomNormal(0.25))
    return by_block(weight, x, EDGES[0])


def test_haiku_and_both_of_flaxs_interfaces():
    key, haiku, (structure, state) = jax.random.key(0), hk.transform(in_haiku), nnx.split(NnxLayer())
    oracle = loss_and_gradient(lambda weight: by_jraph(weight, X[0], EDGES[0]))
    for params, apply in (
        (haiku.init(key, X[0]), lambda params: haiku.apply(params, None, X[0])),
        (LinenLayer().init(key, X[0]), lambda params: LinenLayer().apply(params, X[0])),
        (state, lambda state: nnx.merge(structure, state)(X[0])),
    ):
        found = jax.tree.leaves(loss_and_gradient(apply)(params))
        for pair in zip(found, oracle(*jax.tree.leaves(params)), strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("transform", ["none", "torch.func", "torch.compile"])
def test_the_same_layer_in_pytorch(transform):
    ops = isthmus_pyg.get_ops()

    def loss(weight):
        edges = ops.edges(ends[0], ends[1], NODES, NODES)
        return (layer(ops, Linear(weight), x, edges) * ops.fuse(layer, Linear(weight), x, edges)).sum()

    weight, x, ends = torch.tensor(WEIGHTS[0], requires_grad=True), torch.tensor(X[0]), torch.tensor(EDGES[0])
    if transform == "torch.func":
        found = torch.func.grad(loss)(weight)
    else:
        call = loss if transform == "none" else torch.compile(loss, backend="aot_eager", fullgraph=True)
        (found,) = torch.autograd.grad(call(weight), weight)
    assert_close(found, loss_and_gradient(lambda weight: by_jraph(weight, X[0], EDGES[0]))(WEIGHTS[0])[1])


@pytest.mark.parametrize(("package", "heavy"), [("isthmus_jax", "haiku"), ("isthmus_pyg", "torch_geometric")])
def test_importing_a_backend_loads_no_layer_library(package, heavy):
    subprocess.run(
        [sys.executable, "-c", f"import sys, {package}; assert '{heavy}' not in sys.modules"], check=True
    )
