"""Training on, and predicting from, a user's own files."""

import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from isthmus import IsthmusError, get_backend
from isthmus.cli import main
from isthmus.data import Dataset, stream_dataset
from isthmus.models import GIN
from isthmus.training import fit, load_run
from training.toy import TINY_TRANSFORMER, Pool, assay, excess, quick_fit, read_csv, ring, rings, toy_data


@pytest.mark.parametrize("backend", ["pyg", "jax"])
def test_a_bound_costs_only_where_it_is_broken(backend, tmp_path):
    signs = ["", "<", ">"] * 10
    rows = [f"{'C' * (n + 1)}O,{sign}{n % 7}.5" for n, sign in enumerate(signs)]
    (path := tmp_path / "assay.csv").write_text("\n".join(["smiles,y", *rows]))
    settings = {"valid_fraction": 0, "test_fraction": 0.4}
    run = quick_fit(path, target="y", backend=backend, epochs=1, lr=1e-12, split="ordered", settings=settings)
    errors = run.predict(path, "reference")[:, 0] - (np.arange(30) % 7 + 0.5)
    exact = np.array(signs) == ""
    kept = ~exact & np.where(np.array(signs) == "<", errors < 0, errors > 0)
    assert 0 < kept[:18].sum() < 12
    squares = np.where(kept, 0, errors**2)
    loss = squares[:18].mean() / run.members[0].task.deviation[0] ** 2
    assert run.metrics["epochs"][0]["loss"] == pytest.approx(loss, rel=1e-4)
    assert run.metrics["test"] == pytest.approx(np.sqrt(squares[18:].mean()), rel=1e-4)
    bounds = (8, kept[18:].sum(), pytest.approx(np.sqrt(squares[18:][exact[18:]].mean()), rel=1e-4))
    assert tuple(run.metrics["bounds"]["test"].values()) == bounds
    assert run.evaluate(path, "reference").bounds == bounds


def test_unusable_rows_are_listed_and_keep_their_place(tmp_path):
    path = assay(tmp_path / "assay.csv", extra="=bad(,1,1\n,2,2\nCCO,3,3")
    run = quick_fit(path, target="length", out=tmp_path / "run")
    listed = read_csv(tmp_path / "run/unusable.csv")
    assert [(row["record"], row["input"]) for row in listed] == [("64", "'=bad("), ("65", "")]
    assert run.evaluate(path).unusable == 2
    predictions = run.predict(path, out=tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")[-4:]
    assert [(bool(row["pred_length"]), bool(row["error"])) for row in rows] == [
        (1, 0),
        (0, 1),
        (0, 1),
        (1, 0),
    ]
    (tmp_path / "one.smi").write_text("OCC\n")
    np.testing.assert_allclose(run.predict(tmp_path / "one.smi"), predictions[-1:], rtol=1e-5)
    quick_fit(assay(path), target="length", out=tmp_path / "run", overwrite=True)
    assert not (tmp_path / "run/unusable.csv").exists()


def test_a_file_with_no_usable_row_still_gets_its_rows(tmp_path):
    run = quick_fit(assay(tmp_path / "assay.csv"), target="length", ensemble=2)
    (tmp_path / "bad.csv").write_text("smiles\nC(\n")
    assert np.isnan(run.predict(tmp_path / "bad.csv")).tolist() == [[True]]
    assert np.isnan(run.embed(tmp_path / "bad.csv")).tolist() == [[True] * 16]


def test_a_run_reads_later_data_as_it_read_its_own(tmp_path):
    path = assay(tmp_path / "assay.csv")
    quick_fit(path, target="length", log="log10", standardize=True, out=tmp_path / "run")
    run = load_run(tmp_path / "run", Pool)
    assert run.evaluate(path).score == pytest.approx(run.metrics["test"], rel=1e-5)
    (tmp_path / "new.csv").write_text("SMILES,length\nCCCN,100\nCCC[NH3+].[Cl-],100\n")
    free, salt = run.predict(tmp_path / "new.csv")[:, 0]
    assert salt == pytest.approx(free)
    assert run.evaluate(tmp_path / "new.csv").score == pytest.approx(abs(2 - free), rel=1e-5)
    assert quick_fit(path, target="capped", start=run).options.standardize


def test_graphs_in_memory_train_with_labels():
    graphs = rings()
    run = quick_fit(graphs, labels=excess(graphs) + 0.5)
    assert run.evaluate(graphs, labels=excess(graphs) + 0.5).split == "test"
    assert run.predict(graphs).shape == (40, 1)


def test_a_long_stream_holds_few_chunks_and_compiles_few_shapes(monkeypatch):
    shapes, alive, rng = [], [], np.random.default_rng(0)

    class Traced(Pool):
        def forward(self, ops, scope, graph):
            shapes.append(graph.size)
            return super().forward(ops, scope, graph)

    def chunks(data, options, shard):
        for index in range(40):
            graphs = rings(rng.integers(1, 200), index) + [ring([1] * 9000 + [2] * index)] * (index % 9 == 8)
            for chunk in stream_dataset(Dataset.from_graphs(graphs), options):
                alive.append(weakref.ref(chunk.dataset))
                assert sum(each() is not None for each in alive) <= 2
                yield chunk

    run = quick_fit(toy_data(), Traced())
    monkeypatch.setattr("isthmus.training.run.stream_dataset", chunks)
    shapes.clear()
    assert len(run.predict(None, get_backend("jax", "cpu"))) > 3000
    assert len(shapes) == 3


def test_the_report_is_written_and_its_failure_loses_nothing(tmp_path, monkeypatch, capsys):
    options = {"target": "length", "out": tmp_path / "run", "report": True, "overwrite": True}
    quick_fit(assay(tmp_path / "assay.csv"), folds=3, **options)
    assert "scaffold, 3 folds" in (tmp_path / "run/report.html").read_text()
    monkeypatch.setattr("isthmus.report.render_report", lambda findings: 1 / 0)
    quick_fit(tmp_path / "assay.csv", **options)
    assert "its report failed: ZeroDivisionError" in capsys.readouterr().err
    assert len(load_run(tmp_path / "run", Pool).members) == 1
    assert not (tmp_path / "run/report.html").exists()


def test_dd_trains_in_batches_bounded_by_edges(data_root):
    options = {"backend": "pyg", "progress": False, "settings": {"width": 8}}
    run = fit(data_root / "tu/DD.zip", epochs=2, batch_size=256, **options)
    first, second = (epoch["loss"] for epoch in run.metrics["epochs"])
    assert second < first
    assert np.isfinite(run.predict(data_root / "tu/DD.zip")).all()


def test_another_target_needs_the_log_repeated_or_cleared(tmp_path, capsys):
    rows = [f"{'C' * n}O,{10.0**-n * 1e9},{n}" for n in range(1, 13)] + ["CN,,weak"]
    (data := tmp_path / "in.csv").write_text("\n".join(["smiles,nM,p", *rows]))
    quick_fit(data, GIN(width=4), target="nM", log="nM", out=tmp_path / "run")
    command = ["evaluate", str(tmp_path / "run"), str(data), "--target", "p", "--backend", "reference"]
    assert main(command) == 1
    assert "repeat that option or give --log none" in capsys.readouterr().err
    assert main([*command, "--log", "none"]) == 0
    run, fewer = load_run(tmp_path / "run"), pd.read_csv(data)[2:]
    found = run.evaluate(fewer, target="p", log="")
    assert found.score == pytest.approx(run.evaluate(fewer).score)
    assert "1 of 11 usable rows have no label" in str(found)


def test_every_stacked_model_reads_a_feature_column(tmp_path):
    data = assay(tmp_path / "assay.csv")
    data.write_text(data.read_text().replace(">", ""))
    run = quick_fit(data, "graph-transformer", settings=TINY_TRANSFORMER, target="length", features="capped")
    low, high = run.predict(pd.DataFrame({"smiles": ["CCO"] * 2, "capped": [1, 400]}))
    assert low != high


def test_smiles_in_a_list_take_labels_and_active_is_the_positive_class():
    smiles, labels = ["C" * n + "O" for n in range(1, 21)], ["inactive", "active"] * 10
    run = quick_fit(smiles, labels=labels)
    assert run.targets.classes == ("inactive", "active")
    found = run.evaluate(smiles[:6], labels=[each.title() for each in labels[:6]])
    assert found.score == pytest.approx(roc_auc_score([0, 1] * 3, run.predict(smiles[:6])[:, 0]))


def test_an_unseen_category_costs_only_its_own_row(tmp_path):
    run, graphs = quick_fit(toy_data()), [ring([0, 1, 2]), ring([0, 9, 1]), ring([3, 3, 1])]
    found = run.predict(graphs, out=tmp_path / "out.csv")
    np.testing.assert_allclose(found[::2], run.predict(graphs[::2]), rtol=1e-6)
    assert "the category 9" in read_csv(tmp_path / "out.csv")[1]["error"]
    with pytest.raises(IsthmusError, match=r"graph 1 .* the category 9"):
        run.evaluate(graphs, labels=[0, 1, 0])


def test_predictions_that_were_edited_or_misnamed_are_refused(tmp_path):
    run, out = quick_fit(toy_data()), tmp_path / "out.csv"
    run.predict(rings(3), out=out)
    out.write_text(edited := "notes," + out.read_text())
    for options in ({}, {"shard": (1, 2)}):
        with pytest.raises(IsthmusError, match="--overwrite"):
            run.predict(rings(3), out=out, **options)
    assert out.read_text() == edited
    run.predict(rings(5), out=out, overwrite=True)
    assert len(read_csv(out)) == 5
    with pytest.raises(IsthmusError, match="written as CSV"):
        run.predict(rings(3), out=tmp_path / "out.xlsx")


def test_many_different_integers_are_amounts():
    assert toy_data(lambda excess: np.arange(len(excess))).targets.task == "regression"
    assert toy_data(lambda excess: np.arange(len(excess)) % 12).targets.task == "multiclass"
