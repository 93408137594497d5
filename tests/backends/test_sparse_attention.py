"""The public `sparse_attention` of both backends, against PyG's operations in float64."""

import jax
import numpy as np
import pytest
import torch
from torch_geometric.utils import scatter, softmax

import isthmus_jax
import isthmus_pyg
from isthmus import IsthmusError
from random_graphs import assert_close


def problem(heads=8, size=10, sources=300, targets=200, edges=900):
    rng = np.random.default_rng(0)
    q, k, v, seed = (
        rng.normal(size=(n, heads, size)).astype("f4") for n in (targets, sources, sources, targets)
    )
    return (q, k, v), np.stack([rng.integers(0, n, edges) for n in (sources, targets)]), seed


def oracle(q, k, v, edge_index):
    senders, receivers = edge_index
    weights = softmax((q[receivers] * k[senders]).sum(-1) / q.shape[2] ** 0.5, receivers, num_nodes=len(q))
    return scatter(weights[..., None] * v[senders], receivers, dim_size=len(q))


def on_torch(attend, qkv, edges, seed, dtype=torch.float32):
    leaves = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in qkv]
    y = attend(*leaves, torch.tensor(edges))
    return y, *torch.autograd.grad(y, leaves, torch.tensor(seed, dtype=dtype))


def on_jax(qkv, edges, seed):
    y, pull_back = jax.vjp(lambda *qkv: isthmus_jax.sparse_attention(*qkv, *edges), *qkv)
    return y, *pull_back(seed)


@pytest.mark.parametrize(("heads", "size"), [(8, 10), (20, 3), (6, 64)])
def test_both_backends_equal_pyg_and_each_other(heads, size):
    given = problem(heads, size)
    ours = zip(on_torch(isthmus_pyg.sparse_attention, *given), on_jax(*given), strict=True)
    for (from_torch, from_jax), wanted in zip(ours, on_torch(oracle, *given, torch.float64), strict=True):
        assert_close(from_torch, wanted)
        np.testing.assert_array_equal(from_torch.detach(), from_jax)


def test_float64_and_second_derivatives_in_pytorch():
    qkv, edges, _ = problem()

    def penalty_gradients(attend, dtype):
        q, _, v = leaves = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in qkv]
        (slope,) = torch.autograd.grad(
            attend(*leaves, torch.tensor(edges)).square().sum(), q, create_graph=True
        )
        return torch.cat(torch.autograd.grad(slope.square().sum(), (q, v)))

    wanted = penalty_gradients(oracle, torch.float64)
    assert_close(penalty_gradients(isthmus_pyg.sparse_attention, torch.float32), wanted)
    torch.testing.assert_close(penalty_gradients(isthmus_pyg.sparse_attention, torch.float64), wanted)


def test_an_edge_index_edited_in_place_is_never_stale_or_out_of_bounds():
    qkv, edges, seed = problem()
    leaves, edge_index = [torch.tensor(x, requires_grad=True) for x in qkv], torch.tensor(edges)
    before = isthmus_pyg.sparse_attention(*leaves, edge_index)
    edge_index[0] = edge_index[0].flip(0)
    assert_close(isthmus_pyg.sparse_attention(*leaves, edge_index), oracle(*leaves, edge_index))
    edge_index.fill_(10**9)
    (found,) = torch.autograd.grad(before, leaves[0], torch.tensor(seed))
    assert_close(found, on_torch(oracle, qkv, edges, seed)[1])


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("bad", [-1, 300])
def test_a_bad_index_is_an_error(bad, fused):
    qkv, edges, _ = problem()
    edges[0, 5] = bad
    with pytest.raises(IsthmusError, match="out of range"):
        isthmus_pyg.sparse_attention(*map(torch.tensor, (*qkv, edges)), fused=fused)
    with pytest.raises(Exception, match="out of range"):
        np.asarray(isthmus_jax.sparse_attention(*qkv, *edges, fused=fused))


def test_bad_shapes_are_an_error():
    (q, k, v), edges, _ = problem()
    for arguments, message in (
        ((q, k[:, :4], v, edges), "q, k and v must be"),
        ((q, k, v, edges.T), r"must be \[2, edges\]"),
        ((q, k, v, edges * 1.0), "must be integers"),
    ):
        with pytest.raises(IsthmusError, match=message):
            isthmus_pyg.sparse_attention(*map(torch.tensor, arguments))


def test_jit_holds_kernel_calls_and_no_python_callback():
    text = jax.jit(on_jax).lower(*problem()).as_text()
    assert text.count("@isthmus_run") == 3  # The sort, and the two passes.
    assert "callback" not in text


def test_vmap_scan_and_checkpoint_in_jax():
    (q, k, v), edges, _ = problem()
    stack = np.stack([q, 2 * q])

    def total(stack, fused):
        attend = jax.checkpoint(lambda q: isthmus_jax.sparse_attention(q, k, v, *edges, fused=fused))
        return (jax.vmap(attend)(stack) * jax.lax.map(attend, stack)).sum()

    gradient = jax.jit(jax.grad(total), static_argnums=1)
    assert_close(gradient(stack, True), gradient(stack, False))
