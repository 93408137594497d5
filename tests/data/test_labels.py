import argparse
import json
import operator
from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from isthmus import IsthmusError
from isthmus.data import ReadOptions, load_dataset, stream_dataset
from isthmus.data.cells import Notation, parse_numbers
from isthmus.data.options import add_arguments, from_arguments

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def read(tmp_path):
    """Load a file with the target `y`, these other columns, and a different molecule in each row."""

    def read(y, columns=(), **options):
        table = {"smiles": ["C" * (row + 1) for row in range(len(y))], "y": y} | dict(columns)
        path = tmp_path / "assay.csv"
        path.write_text("\n".join(";".join(row) for row in [table, *zip(*table.values(), strict=True)]))
        dataset = load_dataset(path, ReadOptions(**{"targets": "y"} | options))
        if "decimal" not in options:  # What a run stores must read its data the same way again.
            stored = ReadOptions(**json.loads(json.dumps(asdict(dataset.options))))
            assert load_dataset(path, stored).fingerprint == dataset.fingerprint
            assert load_dataset(dataset, stored) is dataset
        return dataset

    return read


@pytest.mark.parametrize(
    ("cells", "task", "classes", "labels"),
    [
        (["1", "-1", "1.0"], "binary", ("-1", "1"), [1, 0, 1]),
        (["1", "2", "n.d."], "binary", ("1", "2"), [0, 1]),
        (["0", "1", "inconclusive"], "binary", ("0", "1"), [0, 1]),
        (["yes", "No ", "NA", "no"], "binary", ("no", "yes"), [1, 0, 0]),
        (["none", "low", "high"], "multiclass", ("high", "low", "none"), [2, 1, 0]),
        (["0", "1", "2"] * 2, "multiclass", ("0", "1", "2"), [0, 1, 2] * 2),
        (["10", "200", "3000"] * 2, "regression", (), [10, 200, 3000] * 2),
        (["5.5", "n.d.", "N/A", "-", "insoluble", "1e-1"], "regression", (), [5.5, 0.1]),
        (["10", ">100"], "regression", (), [10, 100]),
    ],
)
def test_the_task_is_inferred_and_said(read, cells, task, classes, labels):
    dataset = read(cells)
    assert (dataset.targets.task, dataset.targets.classes) == (task, classes)
    assert_allclose(dataset.labels[:, 0], labels)
    assert task in dataset.notes[0]
    assert len(labels) == len(cells) or f"{len(cells) - len(labels)} of {len(cells)}" in dataset.notes[1]


def test_the_task_can_be_overridden(read):
    assert read(["0", "1"], task="regression").targets.task == "regression"
    assert read(["1", "2", "2a"], task="multiclass").targets.classes == ("1", "2", "2a")


def test_several_targets_keep_their_gaps(read):
    dataset = read(["1", "", ""], {"z": ["", "0", ""]}, targets=["y", "z"])
    assert_array_equal(dataset.labels, [[1, np.nan], [np.nan, 0]])


@pytest.mark.parametrize(
    ("log", "labels", "relations"),
    [
        (None, [10_000, 10, 100], [1, -1, 0]),
        ("log10", [4, 1, 2], [1, -1, 0]),
        ("neglog10", [-4, -1, -2], [-1, 1, 0]),
        ("nM", [5, 8, 7], [-1, 1, 0]),
    ],
)
def test_bounds_flip_under_a_negative_log(read, log, labels, relations):
    inline = read([">10000", "<= 10", "100"], log=log)
    named = read(["10000", "10", "100"], {"r": ["'>'", "<=", ""]}, relation_column="r", log=log)
    for dataset in (inline, named):
        assert (dataset.labels[:, 0].tolist(), dataset.relations[:, 0].tolist()) == (labels, relations)


def test_a_bound_passes_a_test_only_if_all_its_values_do():
    operators = {"<": operator.lt, "<=": operator.le, ">=": operator.ge, ">": operator.gt}
    possible = np.arange(0, 4.5, 0.5)
    for relation, holds in (operators | {"=": operator.eq}).items():
        numbers = parse_numbers("y", [f"{relation}{value}" for value in (1, 2, 3)], Notation())
        for test, passes in operators.items():
            outcomes = [set(passes(possible[holds(possible, value)], 2)) for value in (1, 2, 3)]
            assert_array_equal(
                numbers.satisfy(test, 2), [o.pop() if len(o) == 1 else np.nan for o in outcomes]
            )


@pytest.mark.parametrize("options", [{"threshold": "<=1000"}, {"threshold": 6, "log": "nM"}])
def test_a_threshold_leaves_out_bounds_that_settle_nothing(read, options):
    dataset = read(["1000", ">1000", ">100", "<5000", "<10", "2000"], **options)
    assert (dataset.rows.tolist(), dataset.labels[:, 0].tolist()) == ([1, 2, 5, 6], [1, 0, 1, 0])
    assert (dataset.targets.task, dataset.relations) == ("binary", None)


@pytest.mark.parametrize(
    ("cells", "columns", "options", "message"),
    [
        (["1,250", "3"], {}, {}, "'1,250' in 'y' may have a decimal mark or a thousands separator"),
        (["1.250", "3"], {}, {}, "--decimal"),
        (["1,5", "2.5"], {}, {}, "one decimal mark"),
        (["1.5", "20 uM"], {}, {}, "'20 uM'"),
        (["1.5", "10-20"], {}, {}, "'10-20'"),
        (["1.5", "-2"], {}, {"log": "nM"}, "negative values"),
        (["1", ">2"], {}, {"task": "binary"}, "needs --threshold"),
        (["a", "b"], {}, {"threshold": 1}, "must hold numbers"),
        (["1", "2"], {}, {"threshold": "1,5"}, "plain number"),
        (["", "n.d."], {}, {}, "no usable row has a label"),
        (["1.5", "2"], {"Units": ["nM", "uM"]}, {}, "mixes units"),
        (["1.5", "2"], {"Units": ["µM", "µM"]}, {"log": "nM"}, "says µM"),
        (["1.5", "2"], {"op": ["=", ">"]}, {}, "--relation-column 'op'"),
        (["1.5", "2"], {"op": ["=", "gt"]}, {"relation_column": "op"}, "not 'gt'"),
        (["1.5", "2"], {"s": ["train", "x"]}, {"split_column": "s"}, "not 'x'"),
        (["1.5", "2"], {}, {"where": "y=7"}, "no row is left.*'1.5', '2'"),
        (["1.5", "2"], {}, {"features": "y"}, "can't be a target"),
        (["1.5", "2"], {}, {"targets": "z"}, "no column 'z'"),
    ],
)
def test_doubtful_labels_are_refused(read, cells, columns, options, message):
    with pytest.raises(IsthmusError, match=message):
        read(cells, columns, **options)


def test_doubts_can_be_settled(read):
    assert [read(["1,250", "3.000", "7"], decimal=mark).labels.max() for mark in ".,"] == [1250, 3000]
    assert len(read(["1.5", "2"], {"Dose unit": ["g", "mg"]}, ignore="dose unit")) == 2


@pytest.mark.parametrize(
    ("where", "rows"),
    [(["kind=ki|IC50"], [1, 2]), (["kind != Ki"], [2, 3]), (["kind="], [3]), (["MW>0<300", "y>1"], [2])],
)
def test_filters_choose_rows_for_training_only(read, tmp_path, where, rows):
    dataset = read(
        ["0.5", "1.5", "2.5"], {"kind": ["Ki", "IC50", ""], "MW>0": ["90", "200", ""]}, where=where
    )
    assert dataset.rows.tolist() == rows
    assert len(next(stream_dataset(tmp_path / "assay.csv", dataset.options)).dataset) == 3


def test_replicates_and_leaks_are_reported(read):
    columns = {"smiles": ["CO", "OC", "CO", "CN"], "set": ["Train", "test", "train", "val"]}
    dataset = read(["1", "3", ">9", "4.5"], columns, split_column="set")
    assert [part.tolist() for part in dataset.splits.values()] == [[0, 2], [3], [1]]
    assert "deviation of 1.41, and differ by up to 2." in dataset.notes[-2]
    assert "1 held-out rows share" in dataset.notes[-1]


def test_columns_are_features_only_when_asked_and_keep_their_scaling(read, tmp_path):
    columns = {"pH": ["6", "8", ""]}
    assert read(["1.5", "2", "3"], columns).schema.globals.width == 0
    dataset = read(["1.5", "2", "3"], columns, features="pH")
    assert dataset.graphs.global_values.tolist() == [[-1], [1]]
    assert dataset.unusable == [(3, "CCC", "the feature 'pH' isn't a number")]
    (tmp_path / "new.csv").write_text("pH,smiles\n10,C\n")
    for data in (tmp_path / "new.csv", load_dataset(tmp_path / "new.csv", ReadOptions(features="pH"))):
        assert next(stream_dataset(data, dataset.options)).dataset.graphs.global_values.tolist() == [[3]]


def test_options_apply_to_a_folder_and_keep_its_split(make_ogb):
    dataset = load_dataset(make_ogb(), ReadOptions(targets="b, c"))
    assert (dataset.rows.tolist(), dataset.labels.tolist()) == ([2, 3], [[0], [1]])
    assert [part.tolist() for part in dataset.splits.values()] == [[1], [], [0]]
    assert dataset.smiles() == ["C", "CCC"]


def test_a_chembl_export_is_refused_until_it_is_read_rightly(data_root):
    path, target = data_root / "exports/chembl_vegfr1.csv", "Standard Value"
    with pytest.raises(IsthmusError, match=r"--relation-column 'Standard Relation'.*Standard Units=nM"):
        load_dataset(path, ReadOptions(targets=target))
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    arguments = [
        "--target",
        target,
        "--where=Standard Units=nM",
        "--relation-column=Standard Relation",
        "--log=nM",
    ]
    dataset = load_dataset(path, from_arguments(parser.parse_args(arguments)))
    assert np.bincount(dataset.relations[:, 0] + 1).tolist() == [310, 1112, 7]
    theirs = np.array([cell or "nan" for cell in dataset.columns()["pChEMBL Value"]], float)
    assert np.nanmax(np.abs(dataset.labels[:, 0] - theirs)) < 0.011
