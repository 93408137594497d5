import json

import pytest

from isthmus.cli import main


def listed(capsys, *arguments):
    """The contenders of each case that would run."""
    assert main(["bench", "--list", *arguments]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    return {f"{workload} {size}": contenders for workload, size, *contenders in lines}


def test_the_short_selection_leaves_the_slowest_to_all(capsys):
    short, everything = listed(capsys), listed(capsys, "--all")
    assert {"isthmus-jax", "isthmus-pyg-portable", "pyg", "jraph+malloc"} <= set(short["train 256"])
    assert {"pyg-compiled", "isthmus-jax-module", "torch-products"} <= set(everything["train 256"]) - set(
        short["train 256"]
    )
    assert {"models gin", "layers transformer-256"} <= set(short)
    assert {"models gps", "layers sage-power-law", "predict 400000"} <= set(everything) - set(short)
    assert {"sparse-attention power-law-8x10", "encoding all", "train 32"} <= set(everything) - set(short)


def test_one_row_can_be_picked(capsys):
    picked = listed(capsys, "sparse-attention", "--size", "dd", "--heads", "3x33", "--contender", "pyg-c*d")
    assert picked == {"sparse-attention dd-3x33": ["pyg-compiled"]}


def test_a_model_gets_baselines_where_its_settings_allow(capsys):
    assert "pyg" in listed(capsys, "--model", "gin", "--set", "width=32", "--set", "dropout=0.1")["train 256"]
    assert "pyg" not in listed(capsys, "--model", "gin", "--set", "virtual_node=true")["train 256"]
    assert "pyg" not in listed(capsys, "--set", "dropout=0.1")["train 256"]
    own = ["train", "--model", "graph-network", "--backend", "jax", "--batch-size", "7"]
    assert "jraph" in listed(capsys, *own, "--set", "width=32")["train 7"]
    assert listed(capsys, *own, "--set", "attention=true") == {
        "train 7": ["isthmus-jax", "isthmus-jax-portable"]
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "unknown workload 'trian'; choose from train"),
        (["train", "--size", "7"], "unknown size '7'; choose from 32, 256"),
        (["batching", "--contender", "jraph"], "unknown contender 'jraph'; choose from isthmus, pyg"),
        (["--backend", "tensorflow"], "unknown backend 'tensorflow'"),
        (["--set", "depth=2"], "unknown setting 'depth'"),
        (["--set", "heads=7"], "must be a multiple of heads"),
        (["--data", "NCI1"], "NCI1 is not on disk, and bench downloads nothing"),
        (["--dgl-python", "no/such/python"], "there is no program 'no/such/python'"),
        (["--device", "cuda:99", "--backend", "pyg"], "there is no GPU called 'cuda:99'"),
        (["--rounds", "0"], "expected a whole number"),
    ],
)
def test_bad_arguments_get_one_message_before_any_work(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.delenv("ISTHMUS_DATA", raising=False)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    assert main(["bench", "--out", str(tmp_path / "out"), *arguments]) != 0
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_run_with_no_data_on_disk_says_that_its_graphs_are_generated(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("ISTHMUS_DATA", raising=False)
    quick = ["--size", "32", "--graphs", "70", "--rounds", "2", "--turn-ms", "1"]
    assert main(["bench", "batching", *quick, "--out", str(tmp_path)]) == 0
    assert "70 graphs of generated ogbg-molhiv stand-in" in capsys.readouterr().out
    [result] = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [(row["contender"], row["status"]) for row in result["rows"]] == [("isthmus", "ok"), ("pyg", "ok")]
    assert result["rows"][0]["difference"] == 0
    assert {file.name for file in tmp_path.iterdir()} == {
        "report.html",
        "results.json",
        "results.md",
        "speedup.svg",
    }
