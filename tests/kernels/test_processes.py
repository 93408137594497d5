"""What only a fresh process can show: threading layers, the disk cache, other CPUs and the fallback."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ATTEND = """
import numpy as np, isthmus
from numba.core.event import install_recorder

def attend(ops, q, ends):
    return ops.sparse_attention(q, q, q, ops.edges(ends[0], ends[1], len(q), len(q)))

rng = np.random.default_rng(0)
given = rng.normal(size=(50, 8, 10)).astype("f4"), rng.integers(0, 50, (2, 200))
with install_recorder("numba:run_pass") as passes:
    for name in ("pyg", "jax"):
        backend = isthmus.get_backend(name, "cpu")
        wanted = isthmus.get_backend("reference").compile(attend)(*given)
        np.testing.assert_allclose(backend.get(backend.compile(attend)(*given)), wanted, atol=1e-5)
        print(sorted(backend.fused_operations()), backend.why_portable)
print(len(passes.buffer), "compiler events")
"""


def python(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(HERE.parent)} | environment
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_buffers_and_threads_are_safe_under_each_threading_layer(layer):
    libraries = os.pathsep.join([str(Path(sys.prefix, "lib")), os.environ.get("LD_LIBRARY_PATH", "")])
    if layer == "tbb" and not list(Path(sys.prefix, "lib").glob("libtbb*")):
        pytest.skip("TBB has no wheel for this platform")
    assert python(HERE / "scenarios.py", NUMBA_THREADING_LAYER=layer, LD_LIBRARY_PATH=libraries) == [layer]


def test_a_second_process_compiles_nothing(tmp_path):
    first, second = (python("-c", ATTEND, NUMBA_CACHE_DIR=str(tmp_path), CC="false") for _ in range(2))
    assert first[:2] == second[:2] == ["['sparse_attention'] None"] * 2
    assert first[2] != "0 compiler events"
    assert second[2] == "0 compiler events"


def test_without_kernels_the_portable_path_runs_and_says_why():
    assert python("-c", ATTEND, NUMBA_DISABLE_JIT="1")[:2] == ["[] NUMBA_DISABLE_JIT is set"] * 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 CPUs")
@pytest.mark.parametrize("lanes", [4, 16])
def test_other_vector_widths(lanes, tmp_path):
    """NEON's and AVX-512's widths, on instructions that every x86 CPU has: LLVM splits a wider register."""
    script = f"""
import sys
from isthmus_kernels.cpu import vector
assert vector.LANES == 4
vector.LANES = {lanes}
sys.path.append({str(HERE)!r})
import scenarios
scenarios.two_models()
print("equal")
"""
    cpu = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    assert python("-c", script, NUMBA_CACHE_DIR=str(tmp_path), **cpu) == ["equal"]
