import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from isthmus import IsthmusError
from isthmus.mixing import TrustingOps, mixed_in

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from isthmus_kernels.gpu import kernels, launches  # noqa: E402
from isthmus_pyg.gpu import TritonTorchOps  # noqa: E402

TYPES = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.int64: "*i64"}


@pytest.mark.parametrize(
    "scenarios", ["conformance", "bfloat16 gpu_tiles_and_deep_passes bad_indices jax_glue"]
)
def test_in_the_interpreter(scenarios):
    command = [sys.executable, Path(__file__).with_name("scenarios.py"), "cpu", *scenarios.split()]
    settings = {"ISTHMUS_GPU": "fused", "TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{name} passed" for name in scenarios.split()], done.stderr


class Noting(TrustingOps):
    """Notes each launch. On tensors without values, it also shows that no grid depends on any."""

    def launch(self, kernel, programs, inputs, outputs, **constants):
        results = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in outputs]
        types = [TYPES[x.dtype] if torch.is_tensor(x) else "i32" for x in (*inputs, *results)]
        self.noted[kernel, tuple(types), tuple(constants.items())] = None
        return results


@pytest.mark.parametrize(
    ("capability", "dtype", "heads", "size"),
    [
        (80, torch.float32, 8, 10),
        (90, torch.float32, 3, 1),
        (80, torch.bfloat16, 1, 33),
        (90, torch.bfloat16, 8, 10),
    ],
)
def test_every_kernel_compiles(capability, dtype, heads, size, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    ops = mixed_in(Noting, TritonTorchOps())
    ops.noted = {}
    x = torch.empty(50, heads, size, dtype=dtype, device="meta", requires_grad=True)
    edges = ops.edges(*torch.empty(2, 1000, dtype=torch.int64, device="meta"), 50, 50)
    ops.sparse_attention(x, x, x, edges, ops.sddmm(x, x, edges) if heads == 8 else None).sum().backward()
    ops.segment_sum(ops.sddmm(x, x, edges), edges.receivers)

    public = {each for name, each in vars(kernels).items() if hasattr(each, "arg_names") and name[0] != "_"}
    assert {kernel for kernel, _, _ in ops.noted} == public
    for kernel, types, constants in ops.noted:
        signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
        source = triton.compiler.ASTSource(kernel, signature, dict(constants))
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
        assert compiled.asm["cubin"]
        assert f".target sm_{capability}" in compiled.asm["ptx"]
        assert "atomic" not in compiled.asm["ttir"]


@pytest.mark.parametrize("rows", [1, 256, 257, 65_536, 65_537, 300_000])
@pytest.mark.parametrize("hub", [0, 0.5, 1])
def test_no_piece_is_long_and_together_they_count_each_row_once(rows, hub):
    rng = np.random.default_rng(rows)
    ids = np.where(rng.random(rows) < hub, 17, rng.integers(1000, size=rows))
    index = TritonTorchOps().segments(torch.tensor(ids), 1000).sort
    np.testing.assert_array_equal(index.order, np.argsort(ids, kind="stable"))
    counts = np.ones(rows, int)
    for offsets in index.passes:
        assert offsets.diff().max() <= launches.LONGEST_STRIDE + 2
        counts = np.diff(np.r_[0, counts.cumsum()][offsets])
    np.testing.assert_array_equal(counts, np.bincount(ids, minlength=1000))


def test_arrays_that_a_kernel_would_overrun_never_reach_one():
    ops = mixed_in(Noting, TritonTorchOps())
    ops.noted = {}
    edges = ops.edges(torch.tensor([0, 1, 2]), torch.tensor([2, 2, 0]), 3, 3)
    x, short = torch.ones(3, 2, 4), torch.ones(2, 2)
    with pytest.raises(IsthmusError, match="expected 3 rows"):
        ops.sparse_attention(x, x[:2], x[:2], edges)
    with pytest.raises(RuntimeError, match="size"):
        ops.spmm(short, x, edges)
    assert not ops.noted
