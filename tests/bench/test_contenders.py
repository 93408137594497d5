"""Every contender does the same work. They run in this process here, which saves their imports."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from tempfile import mkdtemp

import jax
import numpy as np
import pytest
from rdkit import Chem

from isthmus.data import Dataset
from isthmus.errors import IsthmusError
from isthmus.graph import Features, make_graph
from isthmus_bench import inputs, libraries, sources
from isthmus_bench.contenders import STANDARD_MODELS, Field
from isthmus_bench.job import Job, product_shapes
from isthmus_bench.runner import difference
from isthmus_bench.workloads import Choices, Workloads

TRANSFORMER = {"width": "12", "heads": "3", "layers": "1", "encoding_size": "2"}
PORTABLE = ["pyg", "isthmus-pyg-portable"]


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No real data, and none of the process-wide settings that contenders make outlives its test."""
    monkeypatch.setattr(
        os, "environ", {key: value for key, value in os.environ.items() if key != "ISTHMUS_DATA"}
    )
    sources.dataset.cache_clear()
    yield
    sources.dataset.cache_clear()
    jax.config.update("jax_default_device", None)
    jax.config.update("jax_default_matmul_precision", None)


def mixed(task):
    """Directed graphs with every kind of feature, and a missing label."""
    rng = np.random.default_rng(0)

    def features(rows):
        return Features(rng.integers(3, size=(rows, 2)), rng.standard_normal((rows, 2)))

    graphs = [
        make_graph(
            n,
            *rng.integers(n, size=(2, 2 * n)),
            nodes=features(n),
            edges=features(2 * n),
            globals=features(1),
        )
        for n in rng.integers(3, 9, 14)
    ]
    labels = {"multiclass": rng.integers(3, size=(14, 1)), "binary": rng.integers(2, size=(14, 2))}
    labels = labels.get(task, rng.standard_normal((14, 2))).astype(float)
    labels[3, 0] = np.nan
    return Dataset.from_graphs(graphs, labels, task=task)


def first_case(workload, **choices):
    return next(Workloads(Choices(**choices), Field()).cases()[workload]())


def assert_agree(case, names, folder):
    inputs = case.prepare(folder)
    np.savez(folder / "inputs.npz", **inputs.arrays)
    outputs = []
    for name in names:
        [contender] = [each for each in case.contenders if each.name == name]
        settings = inputs.settings | contender.options
        job = Job(
            contender.module, case.task, settings, "cpu", str(folder / "inputs.npz"), mkdtemp(dir=folder)
        )
        task = getattr(import_module(job.module), job.task)(job)
        first = (task.rehearsal or task.run)()
        outputs.append({key: np.asarray(value) for key, value in task.outputs(first).items()})
        task.run()
    assert any(np.any(array) for array in outputs[0].values())
    for name, found in zip(names[1:], outputs[1:], strict=True):
        assert difference(found, outputs[0]) <= case.tolerance, name


@pytest.mark.parametrize(
    ("workload", "model", "settings", "task", "names"),
    [
        ("train", None, TRANSFORMER, "binary", "isthmus-pyg-portable pyg jraph isthmus-pyg-module"),
        (
            "train",
            None,
            TRANSFORMER | {"layers": "0"},
            "regression",
            "pyg isthmus-jax-portable isthmus-jax-module",
        ),
        ("inference", None, TRANSFORMER, "binary", "isthmus-pyg-portable pyg jraph"),
        (
            "epoch",
            "graph-network",
            {"width": "8", "steps": "2"},
            "multiclass",
            "isthmus-pyg-portable pyg jraph",
        ),
    ],
)
def test_models_agree(workload, model, settings, task, names, tmp_path, monkeypatch):
    data = mixed(task)
    monkeypatch.setattr(sources, "users_dataset", lambda _: data)
    case = first_case(workload, data="mine", model=model, settings=settings, batch_size=5)
    assert_agree(replace(case, tolerance=1e-4), names.split(), tmp_path)


@pytest.mark.parametrize("model", STANDARD_MODELS)
@pytest.mark.parametrize("varied", [False, True])
def test_standard_models_train_as_those_of_pygs_layers_do(model, varied, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "users_dataset", lambda _: mixed("regression"))
    settings = {"width": "8", "layers": "2", "dropout": "0"}
    if varied:
        settings |= {"norm": "layer", "readout": "sum", "encoding_size": "3", "graph_features": "false"}
        settings |= {"residual": "false"} if model in ("gcn", "sage") else {"edge_features": "false"}
    case = first_case("train", data="mine", model=model, settings=settings, batch_size=5)
    assert_agree(replace(case, tolerance=1e-4), PORTABLE, tmp_path)


def test_dropout_is_on_in_the_timed_baseline_and_off_in_the_check(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "users_dataset", lambda _: mixed("binary"))
    settings = {"width": "8", "dropout": "0.5"}
    case = first_case("models", data="mine", model="gin", settings=settings, batch_size=5)
    inputs = case.prepare(tmp_path)
    with pytest.raises(AssertionError, match="isthmus-pyg"):
        assert_agree(first_case("train", data="mine", model="gin", settings=settings), PORTABLE, tmp_path)
    assert inputs.settings["checked with"] == {"config": inputs.settings["config"] | {"dropout": 0}}


@pytest.mark.parametrize("layer", ["transformer", "gatv2", "gine", "gcn", "sage"])
def test_layers_agree(layer, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "POWER_LAW_NODES", 40)
    monkeypatch.setattr(inputs, "POWER_LAW_EDGES", 300)
    cases = Workloads(Choices(heads=(8, 10)), Field()).cases()["layers"]()
    case = next(each for each in cases if each.size == f"{layer}-power-law")
    assert_agree(case, ["pyg", "isthmus-pyg", *(["pyg-spmm"] if layer in ("gcn", "sage") else [])], tmp_path)


def test_featurizers_agree(tmp_path):
    assert_agree(first_case("featurization", graphs=50), ["ogb", "isthmus"], tmp_path)


def test_predict_writes_a_row_for_each_molecule(tmp_path):
    choices = Choices(graphs=30, settings={"width": "8", "layers": "1"})
    [case] = Workloads(choices, Field(["pyg", "reference"])).cases()["predict"]()
    assert_agree(case, ["isthmus-reference", "isthmus-pyg"], tmp_path)
    assert [len(file.read_text().splitlines()) for file in tmp_path.glob("*/scored.csv")] == [31, 31]


def test_a_library_holds_distinct_valid_molecules():
    awkward = ["ClC(Cl)=C=CC#N", "[Cu+2].[O-]c1cc[nH]c1", "C/C=C/C", "FC(F)(F)C=1CCC(F)C=1", "O=C=O", "C#CO"]
    made = libraries.substituted(awkward, 3 * 512)
    assert len(set(made)) == len(made)
    assert len({Chem.CanonSmiles(each) for each in made}) == len(made)
    with pytest.raises(IsthmusError, match="at most 1,536 distinct"):
        libraries.substituted(awkward, 3 * 512 + 1)


@pytest.mark.parametrize(
    ("workload", "extra"), [("attention", []), ("sparse-attention", []), ("aggregation", ["pyg-spmm"])]
)
def test_kernels_agree(workload, extra, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "users_dataset", lambda _: mixed("binary"))
    case = first_case(workload, data="mine", heads=(8, 10))
    scatter = [
        each.name for each in case.contenders if each.name == "torch-scatter" and not each.why_missing()
    ]
    assert_agree(case, ["pyg", "jraph", "isthmus-pyg", "isthmus-jax", *extra, *scatter], tmp_path)


def test_encodings_agree_down_to_graphs_with_too_few_nodes(tmp_path, monkeypatch):
    data = sources.generate(40, 9, 0.3, seed=0)
    assert data.graphs.n_node.min() < 8 < data.graphs.n_node.max()
    monkeypatch.setattr(sources, "users_dataset", lambda _: data)
    assert_agree(first_case("encoding", data="mine"), ["pyg", "isthmus"], tmp_path)


def test_loaders_agree_on_generated_files(tmp_path):
    assert_agree(first_case("loading"), ["ogb", "ogb-pyg", "isthmus"], tmp_path)


def test_the_floors_multiply_by_every_weight_of_a_layer(tmp_path):
    case = first_case("train", settings=TRANSFORMER, batch_size=2, graphs=4)
    inputs = case.prepare(tmp_path)
    np.savez(tmp_path / "inputs.npz", **inputs.arrays)
    job = Job("", "training", inputs.settings, "cpu", str(tmp_path / "inputs.npz"), str(tmp_path))
    weights = [each for name, each in job.weights.items() if name.startswith("layers.") and each.ndim == 2]
    assert sum(inputs * outputs for _, inputs, outputs in product_shapes(job)) == sum(w.size for w in weights)
    for floor in (each for each in case.contenders if each.kind == "floor"):
        import_module(floor.module).training(job).run()


def test_generated_graphs_are_shaped_like_the_real_ones():
    graphs = sources.dataset("ogbg-molhiv").graphs
    assert (graphs.n_node.sum(), graphs.n_edge.sum()) == pytest.approx((1_049_163, 2_259_376), rel=0.02)
    degrees = np.bincount(sources.power_law(10_000, 200_000)[1])
    assert degrees.max() > 100 * np.median(degrees)


def test_dgls_interpreter_needs_nothing_from_isthmus():
    blocked = "import sys; sys.modules['isthmus'] = None"
    code = f"{blocked}; import isthmus_bench.worker, isthmus_bench.baselines.torch_tasks"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
