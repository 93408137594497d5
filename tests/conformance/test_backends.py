"""Our own backends pass the whole suite, through the command."""

import json

import pytest

import isthmus
from isthmus import registry
from isthmus.cli import main
from isthmus.conformance import blocks, dense, sparse
from isthmus.conformance.suite import select

FUSED = ["relu", "linear", "embed", "batch_norm", "gather", "sddmm", "spmm", "sparse_attention"]
FUSED += [f"segment_{kind}" for kind in ("sum", "mean", "max", "min", "softmax")]
FUSED += ["sigmoid", "dropout", "layer_norm", "additive_scores", "rectified_sum", "graph_attention"]


def conform(name, capsys):
    status = main(["conform", name, "--device", "cpu", "--json"])
    results = json.loads(capsys.readouterr().out)["results"]
    failures = [
        (r["check"], r["path"], r["cases"][-1:], r["detail"]) for r in results if r["status"] == "failed"
    ]
    assert (status, failures) == (0, [])
    return results


@pytest.mark.parametrize("name", ["pyg", "jax"])
def test_both_paths_pass_everything(name, capsys):
    results = conform(name, capsys)
    assert all(result["status"] == "passed" and result["cases"] for result in results)
    portable = [result for result in results if result["path"] == "portable"]
    assert [result["check"] for result in portable] == [check.name for check in select()]
    assert not any(result["kernels"] for result in portable)
    fused = {result["check"] for result in results if result["path"] == "fused"}
    assert fused >= {f"{operation}/{kind}" for operation in FUSED for kind in ("values", "gradients")}
    assert fused >= {f"model/{model}/training" for model in ("graph-network", "graph-transformer")}


def test_the_reference_lacks_only_gradients_and_training(capsys):
    for result in conform("reference", capsys):
        learns = {"gradients", "training", "optimizer", "trainer"} & set(result["check"].split("/"))
        assert result["status"] == ("unsupported" if learns else "passed")


def test_every_operation_and_model_has_checks():
    names = {part for check in select() for part in check.name.split("/")}
    indexing = {"checked", "segments", "edges"}  # Every sparse case goes through these.
    assert {
        name for name in vars(isthmus.Ops) if name[0] != "_" and callable(getattr(isthmus.Ops, name))
    } - indexing <= names
    assert set(registry.model_names()) <= names


def test_no_rounding_can_take_a_composed_case_across_a_kink():
    """Otherwise the suite could pass on one processor and fail on another."""
    for operation in (*dense.operations(), *sparse.operations(), *blocks.operations()):
        if operation.name.startswith(("linear", "fuse")):
            for case in operation.cases:
                assert case.clearance() > 2e-6, (operation.name, case.name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tensorflow"], "unknown backend 'tensorflow'"),
        (["reference", "--only", "segment"], "no check is called 'segment'"),
        (["reference", "--device", "cuda"], "finds no device 'cuda'"),
    ],
)
def test_a_bad_option_gets_one_message(arguments, message, capsys):
    assert main(["conform", *arguments]) == 1
    assert message in capsys.readouterr().err
