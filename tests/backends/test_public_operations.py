"""`get_ops` in users' own code: under JAX's transformations, Haiku and Flax, and in PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

import haiku as hk
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import torch
from flax import linen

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


def in_haiku(x):
    weight = hk.get_parameter("weight", (WIDTH, WIDTH), init=hk.initializers.RandomNormal(0.25))
    return by_block(weight, x, EDGES[0])


def assert_like_jraph(params, apply):
    oracle = loss_and_gradient(lambda weight: by_jraph(weight, X[0], EDGES[0]))
    found = jax.tree.leaves(loss_and_gradient(apply)(params))
    for pair in zip(found, oracle(*jax.tree.leaves(params)), strict=True):
        assert_close(*pair)


def test_haiku_and_flax_linen():
    key, haiku = jax.random.key(0), hk.transform(in_haiku)
    assert_like_jraph(haiku.init(key, X[0]), lambda params: haiku.apply(params, None, X[0]))
    assert_like_jraph(LinenLayer().init(key, X[0]), lambda params: LinenLayer().apply(params, X[0]))


def test_flax_nnx():
    nnx = pytest.importorskip("flax.nnx", reason="NNX can lag behind the newest JAX", exc_type=ImportError)

    class Layer(nnx.Module):
        def __init__(self):
            self.weight = nnx.Param(jnp.asarray(WEIGHTS[0]))

        def __call__(self, x):
            return by_block(self.weight[...], x, EDGES[0])

    structure, state = nnx.split(Layer())
    assert_like_jraph(state, lambda state: nnx.merge(structure, state)(X[0]))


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


def test_one_traced_layer_is_differentiated_in_several_ways():
    def gradients(step):
        shared = jax.jit(lambda weight, x: step(weight, x, EDGES[0]))
        _, held = jax.vjp(lambda x: shared(WEIGHTS[0], x), X[0])
        twice = jax.grad(lambda weights: shared(weights[1], shared(weights[0], X[0])).sum())(WEIGHTS)
        return twice, *held(X[1])

    for found, wanted in zip(gradients(by_block), gradients(by_jraph), strict=True):
        assert_close(found, wanted)


SHARDED = """
import jax, numpy as np, isthmus_jax
from jax.sharding import PartitionSpec as P
from backends.test_public_operations import EDGES, NODES, WEIGHTS, X, Linear, assert_close, by_jraph, layer

wanted = jax.grad(lambda w: sum(by_jraph(w, x, ends).sum() for x, ends in zip(X, EDGES)))(WEIGHTS[0])
for ops in map(isthmus_jax.get_ops, (True, False)):
    def share(w, x, ends):
        return jax.lax.psum(layer(ops, Linear(w), x[0], ops.edges(*ends[0], NODES, NODES)).sum(), "d")
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("d",))
    loss = jax.shard_map(share, mesh=mesh, in_specs=(P(), P("d"), P("d")), out_specs=P())
    assert_close(jax.jit(jax.grad(loss))(WEIGHTS[0], X, EDGES), wanted)
"""


def test_a_replicated_weight_gets_every_shards_gradient():
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command, tests = [sys.executable, "-c", SHARDED], Path(__file__).parents[1]
    done = subprocess.run(command, env=os.environ | settings, cwd=tests, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
