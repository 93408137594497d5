"""Checks of the Triton path that need their own process: `python scenarios.py DEVICE [NAME]...`.

Set ISTHMUS_GPU=fused, and for the CPU TRITON_INTERPRET=1. `make gpu-check` runs them on a GPU.
"""

import sys
from functools import partial
from types import ModuleType
from unittest.mock import patch

import numpy as np
import torch

from isthmus.conformance.suite import run_once, select
from isthmus.mixing import TrustingOps, mixed_in
from isthmus_kernels.gpu import kernels, launches
from isthmus_pyg.backend import PygBackend
from isthmus_pyg.ops import TorchOps

OPERATIONS = {
    "sparse_attention": lambda ops, edges, q, k, v, terms: ops.sparse_attention(q, k, v, edges, terms),
    "spmm": lambda ops, edges, q, k, v, terms: ops.spmm(terms, v, edges),
    "sddmm": lambda ops, edges, q, k, v, terms: ops.sddmm(q, k, edges),
    "segment_sum": lambda ops, edges, q, k, v, terms: ops.segment_sum(terms, edges.receivers),
}


def problem(device, heads, size, sources=40, targets=30, edges=300):
    """A bipartite graph in which one receiver has half the edges, and one sender a third."""
    rng = np.random.default_rng([heads, size])
    senders = np.where(rng.random(edges) < 1 / 3, 7, rng.integers(sources, size=edges))
    receivers = np.where(rng.random(edges) < 1 / 2, 3, rng.integers(targets - 2, size=edges))
    shapes = [(rows, heads, size) for rows in (targets, sources, sources)] + [(edges, heads)]
    arrays = [torch.tensor(rng.normal(size=shape), dtype=torch.float32, device=device) for shape in shapes]
    return [torch.tensor(ends, device=device) for ends in (senders, receivers)], arrays


def differentiate(ops, name, ends, arrays):
    """The result and its gradients."""
    arrays = [x.detach().requires_grad_() for x in arrays]
    result = OPERATIONS[name](ops, ops.edges(*ends, len(arrays[1]), len(arrays[0])), *arrays)
    seed = (torch.arange(result.numel(), device=result.device) % 7 - 3).view_as(result).to(result.dtype)
    return result, *torch.autograd.grad(result, arrays, seed, materialize_grads=True)


def assert_like_float64(device, name, ends, arrays, tolerance):
    ops = PygBackend(device).ops
    found = differentiate(ops, name, ends, arrays)
    assert ops.fused == {name}
    for ours, exact in zip(
        found, differentiate(TorchOps(), name, ends, [x.double() for x in arrays]), strict=True
    ):
        assert ours.dtype == arrays[0].dtype
        assert (ours - exact).abs().max() <= tolerance * exact.abs().max(), name


def bfloat16(device):
    ends, arrays = problem(device, 3, 10)
    for name in OPERATIONS:
        # The hub's 150 terms would lose far more than this if they were added in bfloat16.
        assert_like_float64(device, name, ends, [x.bfloat16() for x in arrays], 2**-6)


def gpu_tiles_and_deep_passes(device):
    """The interpreter takes larger tiles than a GPU, so here it is given a GPU's."""
    with patch.object(launches, "interpreted", bool), patch.object(launches, "LONGEST_STRIDE", 4):
        for heads, size in ((8, 10), (1, 130)):
            ends, arrays = problem(device, heads, size, 9, 11, 70)
            assert_like_float64(device, "sparse_attention", ends, arrays, 1e-5)


def bad_indices(device):
    """Unchecked, they reach the kernels. Each array lies among NaNs, which a stray read would pick up."""
    (senders, receivers), arrays = problem(device, 2, 5)
    poisoned = [torch.cat([x * torch.nan, x, x * torch.nan])[len(x) : 2 * len(x)] for x in arrays]
    senders[:4] = torch.tensor([-1, 40, 2**31 - 1, -(2**40)])
    receivers[4:8] = torch.tensor([-1, 30, 2**31 - 1, 2**40])
    ops = mixed_in(TrustingOps, PygBackend(device).ops)
    for name in ("sparse_attention", "spmm", "sddmm"):
        assert all(x.isfinite().all() for x in differentiate(ops, name, (senders, receivers), poisoned)), name
    found = differentiate(ops, "spmm", (senders, receivers), poisoned)[0]
    without = differentiate(TorchOps(), "spmm", (senders[8:], receivers[8:]), [*arrays[:3], arrays[3][8:]])[0]
    torch.testing.assert_close(found, without, rtol=0, atol=1e-4)


def assert_conforms(make, wanted):
    """Each check passes, and launches these kernels."""
    for name, expected in wanted.items():
        for check in select([name]):
            backend = make()
            with patch.object(backend.ops, "launch", wraps=backend.ops.launch) as launch:
                result = run_once(check, backend)
            assert result.status == "passed", result.explain()
            assert {call.args[0] for call in launch.call_args_list} >= expected, check.name


def conformance(device):
    attention = {kernels.attend, kernels.merge_attention}
    assert_conforms(
        partial(PygBackend, device),
        {
            "sparse_attention/values": attention,
            "sparse_attention/gradients": {*attention, kernels.attention_slopes, kernels.aggregate},
            "spmm/values": {kernels.aggregate},
            "spmm/gradients": {kernels.aggregate, kernels.edge_dots},
            "sddmm/values": {kernels.edge_dots},
            "sddmm/gradients": {kernels.edge_dots, kernels.aggregate},
            "segment_sum": {kernels.aggregate},
            "segment_softmax/gradients": {kernels.aggregate},
            "gather/gradients": {kernels.aggregate},
            "embed/gradients": {kernels.aggregate},
            "edges-edited-in-place": {kernels.attend},
            "graph-transformer/training": {kernels.attend, kernels.attention_slopes},
        },
    )


def jax_glue(device):
    """JAX's side, with the interpreter in the place of jax-triton."""
    import jax

    from isthmus_jax.gpu import TritonJaxOps

    def triton_call(*inputs, kernel, out_type, grid, **constants):
        count = sum(isinstance(x, jax.Array) for x in inputs)

        def interpret(*arrays):
            outputs = [np.empty(each.shape, each.dtype) for each in out_type]
            given = [torch.tensor(np.array(x)) for x in arrays]
            kernel[(grid,)](*given, *inputs[count:], *map(torch.from_numpy, outputs), **constants)
            return outputs

        return jax.pure_callback(interpret, out_type, *inputs[:count])

    def gradients(ops, name, ends, arrays):
        edges = ops.edges(*ends, len(arrays[1]), len(arrays[0]))
        result, pull = jax.vjp(partial(OPERATIONS[name], ops, edges), *arrays)
        return result, *pull((np.arange(result.size) % 7 - 3).reshape(result.shape).astype(np.float32))

    stand_in = ModuleType("jax_triton")
    stand_in.triton_call = triton_call
    sys.modules["jax_triton"] = stand_in
    ends, arrays = problem("cpu", 3, 10)
    for name in OPERATIONS:
        ops = mixed_in(TrustingOps, TritonJaxOps())
        found = jax.jit(partial(gradients, ops, name))(*jax.tree.map(np.array, (ends, arrays)))
        assert ops.fused == {name}
        for ours, wanted in zip(found, differentiate(TorchOps(), name, ends, arrays), strict=True):
            np.testing.assert_allclose(ours, wanted.detach(), rtol=0, atol=1e-5 * wanted.abs().max().item())


def replay(device):
    """Needs a GPU. Captured steps give the portable path's losses, and no step waits for the device."""
    from isthmus.conformance.models import SCHEMA
    from isthmus.graph import BatchSize, pad
    from isthmus.losses import StepInputs, binary_cross_entropy, training_objective
    from isthmus.models import GraphTransformer
    from isthmus.optimizer import Adam
    from isthmus.precision import in_bfloat16
    from random_graphs import random_batch

    model = GraphTransformer(layers=2)
    trainable = [name for name, param in model.parameters(SCHEMA).items() if param.trainable]
    labels = np.eye(8, SCHEMA.outputs, dtype=np.float32)

    def losses(fused, precision=lambda objective, _: objective):
        backend = PygBackend(device, fused)
        objective = precision(training_objective(model, SCHEMA, binary_cross_entropy), backend)
        trainer, found = backend.trainer(objective, model.init(SCHEMA), trainable, Adam()), []
        for step in range(8):
            batch = pad(random_batch(step, schema=SCHEMA), BatchSize(40 + step % 2, 128, 8))
            torch.cuda.set_sync_debug_mode("error" if step >= 4 else "default")
            found.append(trainer.step(StepInputs(batch, labels), 1e-3 / (1 + step)))
            torch.cuda.set_sync_debug_mode("default")
        return backend.get(found)

    np.testing.assert_allclose(losses(True), losses(False), rtol=1e-3)
    np.testing.assert_allclose(losses(True, in_bfloat16), losses(False), rtol=0.1)


if __name__ == "__main__":
    for scenario in sys.argv[2:]:
        globals()[scenario](sys.argv[1])
        print(scenario, "passed", flush=True)
