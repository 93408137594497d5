import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from isthmus import IsthmusError, make_graph
from isthmus.data import Dataset
from isthmus.training import load_run
from training.toy import Pool, excess, quick_fit, read_csv, ring, rings, toy_data

VERSION_1 = Path(__file__).parent / "version_1"


@pytest.fixture(scope="module")
def run():
    return quick_fit(toy_data(), Pool(hidden=(4, 3)))


@pytest.fixture
def saved(run, tmp_path):
    run.save(tmp_path / "run")
    return tmp_path / "run"


def snapshot(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "lock" not in path.name
    }


def test_a_version_1_run_still_opens_and_predicts_the_same():
    """The folder stands for runs that users hold: fix the code, and never regenerate it."""
    expected = json.loads((VERSION_1 / "expected.json").read_text())
    graphs = [ring(kinds) for kinds in expected["rings"]]
    data = Dataset.from_graphs(graphs, 10 * excess(graphs) + 100)
    run = load_run(VERSION_1 / "run")
    np.testing.assert_allclose(run.predict(data, "reference")[:, 0], expected["predictions"], rtol=1e-6)
    own = run.evaluate(data, "reference")
    assert (own.split, own.score) == ("test", pytest.approx(run.metrics["test"], rel=1e-4))
    assert run.evaluate(Dataset.from_graphs(graphs, excess(graphs)), "reference").overlap == 16


def test_a_scripts_model_is_given_as_a_class_or_an_instance(run, saved):
    for model in (Pool, Pool(hidden=(4, 3))):
        loaded = load_run(saved, model)
        assert (loaded.model, loaded.metrics, loaded.record) == (run.model, run.metrics, run.record)
        np.testing.assert_array_equal(loaded.predict(toy_data()), run.predict(toy_data()))
    with pytest.raises(IsthmusError, match=r"defined in a script.*model=Pool"):
        load_run(saved)
    with pytest.raises(IsthmusError, match=r"trained as Pool\(width=8, hidden=\(4, 3\)\), not as"):
        load_run(saved, Pool())


@pytest.mark.parametrize("name", ["run.json", "metrics.json", "model.safetensors", "split.safetensors"])
def test_a_truncated_or_missing_file_is_named(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-9])
    with pytest.raises(IsthmusError, match=f"damaged: {name}"):
        load_run(saved, Pool)
    (saved / name).unlink()
    with pytest.raises(IsthmusError, match=name):
        load_run(saved, Pool)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "format version 2.*a newer one"), ({"targets": None}, "run.json has changed")],
)
def test_a_newer_or_altered_description_is_refused(saved, change, message):
    description = json.loads((saved / "run.json").read_text())
    (saved / "run.json").write_text(json.dumps(description, sort_keys=True))
    assert load_run(saved, Pool).metrics["metric"] == "rocauc"
    (saved / "run.json").write_text(json.dumps(description | change))
    with pytest.raises(IsthmusError, match=message):
        load_run(saved, Pool)


def test_a_run_is_replaced_only_when_asked_and_keeps_the_users_files(saved):
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(IsthmusError, match="already holds a run"):
        quick_fit(toy_data(), out=saved, loss=lambda *_: pytest.fail("training started"))
    quick_fit(toy_data(), out=saved, overwrite=True)
    assert load_run(saved, Pool).model == Pool()
    assert (saved / "notes.txt").read_text() == "mine"
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("out", [".", "run.json", "run.json/below"])
def test_overwrite_replaces_nothing_but_a_run(run, tmp_path, out):
    (tmp_path / "run.json").write_text('{"tool": "another"}')
    before = snapshot(tmp_path)
    with pytest.raises(IsthmusError, match=r"isn't a run|can't write"):
        run.save(tmp_path / out, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("failing", ["model.safetensors", ".isthmus-staged"])
def test_a_failed_save_leaves_the_old_run(saved, monkeypatch, failing):
    before, newer, replace = snapshot(saved.parent), quick_fit(toy_data()), Path.replace

    def full_disk(source, target):
        if target.name == failing:
            raise OSError("No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(OSError, match="No space"):
        newer.save(saved, overwrite=True)
    assert snapshot(saved.parent) == before


def test_own_data_is_scored_on_its_test_split_and_other_data_whole(run):
    own = run.evaluate(toy_data(name="renamed"))
    assert (own.split, own.graphs, own.score) == ("test", 4, run.metrics["test"])
    graphs = [*(rings()[index] for index in run.split["train"][:5]), *rings(20, seed=9)]
    other = run.evaluate(Dataset.from_graphs(graphs, (excess(graphs) > 0).astype(int), names=["active"]))
    assert (other.split, other.graphs, other.overlap) == ("all", 25, 5)
    assert "scored against 'active'" in str(other)


def test_other_datas_classes_are_matched_by_label():
    words = np.array(["level", "more", "fewer"])
    run = quick_fit(toy_data(lambda x: words[np.sign(x).astype(int)], count=100), epochs=20, lr=0.03)
    graphs = [ring([3] * 8), ring([2, 3] * 5)]
    assert run.evaluate(Dataset.from_graphs(graphs, ["more", "more"], task="multiclass")).score == 1
    with pytest.raises(IsthmusError, match="the class 'most'"):
        run.evaluate(Dataset.from_graphs(graphs, ["more", "most"]))
    with pytest.raises(IsthmusError, match=r"has labels for label \(regression\)"):
        run.evaluate(Dataset.from_graphs(graphs, [0.5, 2.0]))


@pytest.mark.parametrize("nodes", [[[0, 0]], [0.5]])
def test_data_of_another_schema_is_refused(run, nodes):
    with pytest.raises(IsthmusError, match="the run expects nodes with"):
        run.predict(Dataset.from_graphs([make_graph(1, nodes=nodes)]))


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("classes", [(-1, 1), (1, 2), ("inactive", "active")])
def test_labels_are_mapped_back(classes, task, tmp_path):
    data = toy_data(lambda x: np.array(classes)[(x > 0).astype(int)], task=task, splits={"train": range(40)})
    clear = Dataset.from_graphs([ring([0, 1] * 5), ring([2, 3] * 5)])
    quick_fit(data, epochs=15, lr=0.03).predict(clear, out=tmp_path / "out.csv")
    assert [row["pred_label"] for row in read_csv(tmp_path / "out.csv")] == list(map(str, classes))


def test_the_inputs_cells_stay_text_and_keep_their_columns(run, tmp_path):
    usable = ["[O-]C(=O)C", "-1.5e-3", "+2", 'a,\n"b" é', ""]
    formulas = ["=1+1", "-2+3", "@SUM(A1)", " =A1", "+A1"]
    columns = {"=note": usable + formulas, "error": range(10)}
    predictions = run.predict(Dataset.from_graphs(rings(10), columns=columns), out=tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert list(rows[0]) == ["'=note", "error", "pred_label", "error_"]
    assert [row["'=note"] for row in rows] == usable + [f"'{cell}" for cell in formulas]
    np.testing.assert_allclose([float(row["pred_label"]) for row in rows], predictions[:, 0], rtol=1e-8)


def test_a_graph_with_no_prediction_keeps_its_row(tmp_path):
    def data(*values):
        return Dataset.from_graphs([make_graph(1, nodes=[value]) for value in values], [0.5, 1.5, 2.5])

    run = quick_fit(data(0.0, 1.0, 2.0))
    run.predict(data(0.0, np.nan, 2.0), out=tmp_path / "out.csv")
    found = [(bool(row["pred_label"]), bool(row["error"])) for row in read_csv(tmp_path / "out.csv")]
    assert found == [(True, False), (False, True), (True, False)]
    with pytest.raises(IsthmusError, match="NaN or infinite for 1 of 3 graphs"):
        run.evaluate(data(0.0, np.nan, 2.0))


def test_predictions_replace_only_predictions(run, saved):
    out = saved / "out.csv"
    for count in (3, 5):
        run.predict(toy_data(count=count), out=out)
    assert len(read_csv(out)) == 5
    with pytest.raises(IsthmusError, match="is the input"):
        run.predict(saved / ".." / "run" / "out.csv", out=out)
    shutil.copy(saved / "run.json", out)
    with pytest.raises(IsthmusError, match="isn't a file of predictions"):
        run.predict(toy_data(), out=out)
