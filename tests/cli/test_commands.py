import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from isthmus.cli import main
from training.toy import assay, read_csv


@pytest.fixture(autouse=True)
def no_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)  # A prompt would now raise.


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with `PATHS`, a TU set of 40 paths whose class is their nodes' kind, and a run on it."""
    home = tmp_path_factory.mktemp("home")
    sizes, kinds = np.arange(2, 42), np.arange(40) % 2
    graph = np.repeat(np.arange(1, 41), sizes)
    left = np.flatnonzero(graph[:-1] == graph[1:]) + 1
    edges = np.stack([np.r_[left, left + 1], np.r_[left + 1, left]], 1)
    files = {"A": edges, "graph_indicator": graph, "graph_labels": 2 * kinds - 1}
    (home / "PATHS").mkdir()
    for name, rows in (files | {"node_labels": kinds.repeat(sizes)}).items():
        np.savetxt(home / "PATHS" / f"PATHS_{name}.txt", rows, "%d", ", ")
    options = "--backend pyg --epochs 8 --lr 0.01 --batch-size 8 --set width=8 --set weight-decay=0.01"
    assert main(["train", str(home / "PATHS"), "--out", str(home / "run"), *options.split()]) == 0
    return home


@pytest.fixture
def isthmus(home, monkeypatch, capsys):
    """Runs a command line in `home`, and returns its status and its two streams."""
    monkeypatch.chdir(home)
    return lambda line: (main(line.split()), *capsys.readouterr())


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs a package whose every entry point is broken in some way."""
    info = tmp_path / "faulty-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[isthmus.backends]\ncrash = faulty_import:B\nreference = faulty_import:B\n"
        "lacking = not_installed:B [extra]\nstuck = faulty_start:Stuck\n"
        "[isthmus.commands]\ncrash = faulty_import\ntrain = faulty_import\n"
    )
    (tmp_path / "faulty_import.py").write_text("raise RuntimeError('boom')")
    (tmp_path / "faulty_start.py").write_text(
        "from isthmus.reference import ReferenceBackend\n"
        "class Stuck(ReferenceBackend):\n    devices = classmethod(lambda cls: 1 / 0)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_train_writes_the_documented_files(home):
    metrics, run = (json.loads((home / "run" / name).read_text()) for name in ("metrics.json", "run.json"))
    assert list(metrics) == ["metric", "valid", "test", "best_epoch", "epochs"]
    assert [list(epoch) for epoch in metrics["epochs"]] == [["loss", "valid", "train_seconds"]] * 8
    assert metrics["test"] == 1
    assert (run["version"], run["model"]["name"], run["model"]["settings"]["width"]) == (
        1,
        "gin",
        8,
    )
    assert [run["training"][key] for key in ("lr", "batch_size", "weight_decay")] == [0.01, 8, 0.01]
    assert {"isthmus", "torch"} < set(run["versions"])


def test_evaluate_says_what_it_scored(isthmus):
    status, out, _ = isthmus("evaluate run PATHS --backend reference")
    assert (status, out.splitlines()[0]) == (0, "accuracy 1.000")
    assert "saved test split, 4 graphs" in out
    result = json.loads(isthmus("evaluate run PATHS --json")[1])
    assert (result["metric"], result["score"], result["split"]) == ("accuracy", 1, "test")


def test_predict_writes_a_row_for_each_graph(isthmus, home):
    assert isthmus("predict run PATHS --out new/out.csv")[0] == 0
    rows = list(csv.DictReader(io.StringIO((home / "new/out.csv").read_text())))
    assert list(rows[0]) == ["graph", "label", "pred_label", "prob_-1", "prob_1", "error"]
    assert [row["pred_label"] for row in rows] == ["-1", "1"] * 20


def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(isthmus, monkeypatch):
    line = "train PATHS --out again --overwrite --steps 2 --set width=4"
    status, out, log = isthmus(line)
    assert (status, [row[:9] for row in log.splitlines()[-2:]]) == (0, ["epoch 1/2", "epoch 2/2"])
    assert "test accuracy" in out
    assert "Split: random; 32 train, 4 valid, 4 test." in log
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/2 [" in isthmus(line)[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("fly", "invalid choice: 'fly'"),
        ("train PATHS", "required: --out"),
        ("train PATHS --out run", "already holds a run"),
        ("train PATHS --out PATHS --overwrite", "isn't a run"),
        ("train ./absent --out x", "absent"),
        ("train PATHS --out x --epochs 0", "epochs must be"),
        ("train PATHS --out x --epochs 1 --steps 1", "not allowed with"),
        ("train PATHS --out x --set width", "expected KEY=VALUE"),
        ("train PATHS --out x --set depth=3", "unknown setting 'depth'"),
        ("train PATHS --out x --model gnn", "unknown model 'gnn'"),
        ("train PATHS --out x --backend tf", "unknown backend 'tf'"),
        ("train PATHS --out x --device tpu", "no device 'tpu'"),
        ("evaluate absent PATHS", "no such folder"),
        ("evaluate PATHS run", "holds no run.json"),
        ("predict run PATHS --out PATHS", "is the input"),
        ("predict run PATHS --out PATHS/PATHS_A.txt", "isn't a file of predictions"),
        ("predict run PATHS --out run/run.json/out.csv", "run.json"),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(isthmus, home, line, message):
    before = set(home.rglob("*"))
    status, out, error = isthmus(line)
    assert (status != 0, out, error.count("\n")) == (True, "", 1)
    assert error.startswith("isthmus: error: ")
    assert message in error
    assert set(home.rglob("*")) == before


def test_ctrl_c_ends_quietly(isthmus, home, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("isthmus.training.loop.Loop._inputs", interrupt)
    status, out, log = isthmus("train PATHS --out stopped")
    assert (status, out, log.splitlines()[2:]) == (130, "", ["isthmus: interrupted"])
    assert not (home / "stopped").exists()


def test_ctrl_c_after_a_checkpoint_says_how_to_continue(isthmus, home, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    line = "train PATHS --out paused --epochs 2 --set width=4 --no-report"
    with monkeypatch.context() as patch:
        patch.setattr("isthmus.training.folder.write", interrupt)
        assert "isthmus: interrupted; the same command with --resume" in isthmus(line)[2]
    assert "pass --resume" in isthmus(line)[2]
    status, _, log = isthmus(f"{line} --resume")
    assert (status, "Resuming after epoch" in log) == (0, True)
    assert not {"report.html", "checkpoint.safetensors"} & {path.name for path in (home / "paused").iterdir()}


def test_from_an_assay_file_to_predictions_embeddings_and_a_fine_tuned_run(isthmus, home, monkeypatch):
    assay(home / "assay.csv", extra="C(,1,1")
    assert "length" in isthmus("train assay.csv --out cv")[2]
    status, out, log = isthmus("train assay.csv --target capped --folds 3 --epochs 2 --set width=8 --out cv")
    assert status == 0
    assert log.index("Split: scaffold, 3 folds of 63 graphs") < log.index("epoch 1/2")
    for expected in ("out-of-fold rmse", "of 36 bounds kept", "Unusable rows: 1,", "report.html"):
        assert expected in out
    result = json.loads(isthmus("evaluate cv assay.csv --json")[1])
    assert (result["split"], result["bounds"]["labels"], result["unusable"]) == ("folds", 36, 1)
    assert "64 rows to cv.csv; 1 have no prediction" in isthmus("predict cv assay.csv --out cv.csv")[1]
    assert list(read_csv(home / "cv.csv")[0])[-3:] == ["pred_capped", "spread_capped", "error"]
    out = isthmus(
        "train assay.csv --target length --threshold 4 --split random --from cv --epochs 1 --out tuned"
    )[1]
    assert "the test score is optimistic" in out
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "%|" in isthmus("embed tuned assay.csv --out vectors.csv")[2]
    assert list(read_csv(home / "vectors.csv")[0])[-2:] == ["embedding_7", "error"]


def test_backends_reports_broken_plugins_beside_working_ones(isthmus, plugin):
    status, out, _ = isthmus("backends --json")
    report = json.loads(out)
    found = {backend["name"]: backend for backend in report["backends"]}
    assert status == 0
    assert {name for name in found if not found[name]["available"]} == {"crash", "lacking", "stuck"}
    assert found["reference"]["versions"] == {"numpy": np.__version__}
    assert "faulty is ignored" in report["name_clashes"][0]
    _, out, warnings = isthmus("backends")
    for expected in ("boom", "pip install '.[extra]'", "ZeroDivisionError", "cpu: portable path (this"):
        assert expected in out
    assert "reuses the name 'reference'" in warnings


def test_a_broken_command_harms_no_other(isthmus, plugin, capsys):
    assert "the crash command failed to load: RuntimeError('boom')" in isthmus("crash")[2]
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert "Train a model" in capsys.readouterr().out


def imported_by(line, folder):
    """What a fresh process prints for a command line, and the packages that it imports."""
    command = [sys.executable, "-X", "importtime", "-m", "isthmus.cli", *line.split()]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, {row.rpartition("|")[2].strip().partition(".")[0] for row in done.stderr.splitlines()}


def test_help_lists_every_command_and_imports_nothing_heavy(home):
    out, packages = imported_by("--help", home)
    assert all(
        name in out for name in ("backends", "train", "evaluate", "predict", "embed", "conform", "bench")
    )
    assert "Unavailable" not in out
    assert not packages & {"numpy", "torch", "jax", "numba"}


def test_the_reference_backend_serves_a_run_with_no_framework(home):
    _, packages = imported_by("predict run PATHS --out served.csv --backend reference", home)
    assert packages & {"numpy", "torch", "jax", "numba"} == {"numpy"}
