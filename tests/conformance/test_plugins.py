"""The example plugin, really installed, and plugins that are broken."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.nn import PNAConv

import isthmus
from isthmus.cli import main
from isthmus.conformance import conform
from isthmus.model import Scope
from isthmus.reference import ReferenceBackend
from isthmus.registry import model_class

EXAMPLE = Path(__file__).parents[2] / "examples" / "isthmus-scipy"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", folder, EXAMPLE], check=True
    )
    return folder


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


def listed_backends(capsys):
    assert main(["backends", "--json"]) == 0
    listing = json.loads(capsys.readouterr().out)
    return {backend["name"]: backend for backend in listing["backends"]}, listing["name_clashes"]


def test_the_example_is_listed_and_its_backend_is_short(installed, capsys):
    assert listed_backends(capsys)[0]["scipy"]["available"]
    assert len((EXAMPLE / "isthmus_scipy" / "backend.py").read_text().splitlines()) < 200


def test_the_example_passes_from_pytest_in_its_own_folder(site):
    finished = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-v", "-p", "no:cacheprovider", "-c", "pyproject.toml"],
        cwd=EXAMPLE,
        env=os.environ | {"PYTHONPATH": str(site), "PYTHONSAFEPATH": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout
    for line in ("[spmm/values] PASSED", "[model/pna/invariance] PASSED", "[spmm/gradients] SKIPPED"):
        assert line in finished.stdout


def test_the_example_model_conforms_on_a_backend_that_trains(installed):
    assert conform("pyg", "cpu", only=["model/pna"]).counts() == {"passed": 10, "failed": 0, "unsupported": 0}


def test_pna_matches_pyg(installed, any_backend):
    from isthmus_scipy.pna import pna

    torch.manual_seed(0)
    x, edge_rows, cotangent = torch.randn(12, 5, requires_grad=True), torch.randn(24, 5), torch.randn(12, 5)
    edge_index = torch.randint(11, (2, 24))
    histogram = torch.bincount(torch.bincount(edge_index[1], minlength=12))
    assert histogram[:3].all()  # Degrees 0, 1 and 2 each take their own branch.
    scalers = ["identity", "amplification", "attenuation"]
    theirs = PNAConv(5, 5, ["mean", "min", "max", "std"], scalers, histogram, edge_dim=5)
    maps = {"edge": theirs.edge_encoder, "message": theirs.pre_nns[0][0], "update": theirs.post_nns[0][0]}
    leaves = {"x": x}
    for name, layer in (maps | {"output": theirs.lin}).items():
        leaves |= {f"pna.{name}.weight": layer.weight, f"pna.{name}.bias": layer.bias}
    expected = theirs(x, edge_index, edge_rows)
    (expected * cotangent).sum().backward()

    def objective(ops, weights, inputs):
        edge_rows, senders, receivers, cotangent = inputs
        edges, typical = ops.edges(senders, receivers, 12, 12), theirs.aggr_module.init_avg_deg_log
        y = pna(ops, Scope(weights, training=False), "pna", weights["x"], edge_rows, edges, typical)
        return ops.sum(ops.sum(y * cotangent, 1), 0), {"y": y}

    def ours(name, tensor):
        return tensor.detach().numpy().T if name.endswith("weight") else tensor.detach().numpy()

    weights = {name: ours(name, leaf) for name, leaf in leaves.items()}
    inputs = edge_rows.numpy(), *edge_index.int().numpy(), cotangent.numpy()
    if any_backend.name == "reference":
        _, results = any_backend.compile(objective)(weights, inputs)
    else:
        _, results, gradients = any_backend.get(any_backend.gradient(objective)(weights, inputs))
        for name, leaf in leaves.items():
            np.testing.assert_allclose(gradients[name], ours(name, leaf.grad), atol=1e-4, err_msg=name)
    np.testing.assert_allclose(results["y"], expected.detach(), atol=1e-5)


BROKEN = {
    "crashes": "raise RuntimeError('no driver')",
    "exits": "raise SystemExit(3)",
    "future": "import isthmus\nclass Plugin(isthmus.Backend): spec_version = 99",
    "reference": "raise AssertionError('a plugin that reuses a name must never be imported')",
}


@pytest.fixture
def broken(tmp_path, monkeypatch):
    for name, source in BROKEN.items():
        (tmp_path / f"broken_{name}.py").write_text(source)
    metadata = tmp_path / "aaa_broken-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: aaa-broken\nVersion: 1\n")
    backends = [f"{name} = broken_{name}:Plugin" for name in BROKEN]
    models = ["crashes = broken_crashes:Plugin", "graph-network = broken_reference:Plugin"]
    (metadata / "entry_points.txt").write_text(
        "\n".join(["[isthmus.backends]", *backends, "[isthmus.models]", *models])
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_broken_plugins_are_reported(broken, capsys):
    backends, clashes = listed_backends(capsys)
    for name, reason in {"crashes": "no driver", "exits": "SystemExit", "future": "spec version 99"}.items():
        assert reason in backends[name]["error"]
        assert main(["conform", name]) == 1
        assert reason in capsys.readouterr().err
    assert all(backends[name]["available"] for name in ("pyg", "jax", "reference"))
    assert [clash.split("'")[1] for clash in clashes] == ["reference", "graph-network"]


def test_broken_plugins_harm_nothing_else(broken):
    assert type(isthmus.get_backend("reference")) is ReferenceBackend
    assert isthmus.get_backend().name == "pyg"
    assert model_class("graph-network").__module__.startswith("isthmus.")
    results = {result.check: result for result in conform("reference", only=["model"]).results}
    assert results["model/graph-network/values"].status == "passed"
    assert results["model/crashes"].status == "unsupported"
    assert "no driver" in results["model/crashes"].detail
