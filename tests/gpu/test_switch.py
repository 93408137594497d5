import subprocess
import sys
import zipfile
from importlib.metadata import distribution, distributions
from pathlib import Path
from runpy import run_path

import pytest
import torch

from isthmus import IsthmusError
from isthmus_jax import paths as jax_paths
from isthmus_pyg import paths as pyg_paths

TOOL = Path(__file__).parents[2] / "tools" / "gpu_check.py"


@pytest.mark.parametrize("paths", [pyg_paths, jax_paths])
def test_a_gpu_takes_the_portable_path_unless_told_otherwise(paths, monkeypatch):
    why_not_fused = paths.why_not_fused.__wrapped__
    monkeypatch.delenv("ISTHMUS_GPU", raising=False)
    assert "ISTHMUS_GPU=fused" in why_not_fused("cuda:0")
    monkeypatch.setenv("ISTHMUS_GPU", "yes")
    with pytest.raises(IsthmusError, match="ISTHMUS_GPU must be portable or fused, not 'yes'"):
        why_not_fused("cuda:0")


def test_the_switch_chooses_triton_on_a_gpu_alone(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("ISTHMUS_GPU", "fused")
    monkeypatch.setitem(sys.modules, "jax_triton", None)
    assert pyg_paths.why_not_fused.__wrapped__("cuda:0") is None
    assert "jax-triton isn't installed" in jax_paths.why_not_fused.__wrapped__("cuda:0")
    for paths in (pyg_paths, jax_paths):
        assert type(paths.choose_ops(True, "cuda:0")).__name__.startswith("Triton")
        assert type(paths.choose_ops(True, "cpu")).__name__.startswith("Fused")


def test_gpu_check_stages_the_entry_points_and_only_the_missing_wheels(tmp_path):
    for name in ("numpy", "absent_package"):
        with zipfile.ZipFile(tmp_path / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", "")
    run_path(TOOL)["stage_site"](site := tmp_path / "site", tmp_path)
    assert [file.parent.name for file in site.glob("*/__init__.py")] == ["absent_package"]
    (staged,) = distributions(path=[str(site)])
    assert staged.version == distribution("isthmus").version
    assert staged.entry_points.select(group="isthmus.backends")["pyg"].load() is not None


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_gpu_check_says_when_there_is_no_gpu(tmp_path):
    done = subprocess.run([sys.executable, TOOL], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "there is no GPU cuda:0" in done.stderr
    assert not list(tmp_path.iterdir())
