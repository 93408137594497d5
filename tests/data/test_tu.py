import shutil
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isthmus import FeatureSpec, IsthmusError, Schema
from isthmus.data import Targets, load_dataset


def dense(categories, values, spec):
    return np.hstack([values, *(np.eye(size)[categories[:, i]] for i, size in enumerate(spec.vocabulary))])


def assert_equals_pyg(data, folder, root):
    from torch_geometric.data import Batch
    from torch_geometric.datasets import TUDataset

    shutil.copytree(folder, root / data.name / "raw", copy_function=shutil.copyfile)
    theirs = Batch.from_data_list(list(TUDataset(root, data.name, use_node_attr=True, use_edge_attr=True)))
    ours = data.graphs.take(range(len(data)))
    assert_array_equal(ours.n_node, theirs.ptr.diff())
    assert_array_equal([ours.senders, ours.receivers], theirs.edge_index)
    assert_array_equal(data.labels, theirs.y.reshape(len(data), -1))
    for kind, expected in (("nodes", theirs.x), ("edges", theirs.edge_attr)):
        features = dense(*getattr(ours, kind), getattr(data.schema, kind))
        assert_array_equal(features, np.zeros((len(features), 0)) if expected is None else expected)


@pytest.mark.parametrize("name", ["MUTAG", "PROTEINS", "ENZYMES", "IMDB-BINARY"])
def test_graphs_equal_pygs(name, data_root, tmp_path):
    assert_equals_pyg(load_dataset(name), data_root / "tu" / name, tmp_path)


def test_a_zip_equals_pygs(data_root, tmp_path):
    zipfile.ZipFile(data_root / "tu/DD.zip").extractall(tmp_path)
    assert_equals_pyg(load_dataset("DD"), tmp_path / "DD", tmp_path / "pyg")


def test_unsorted_repeated_and_looping_edges_with_attributes_equal_pygs(make_tu, tmp_path):
    folder = make_tu(
        A="5, 4\n2, 1\n2, 2\n1, 2\n2, 1\n3, 1\n",
        edge_labels=None,
        edge_attributes="1, 2\n3, 4\n5, 6\n7, 8\n9, 10\n11, 12.5\n",
        node_labels="-1, 7\n0, 7\n1, 9\n1, 7\n0, 7\n",
        node_attributes="0.5\n1e-3\n2\n3\n4\n",
        graph_attributes="0.25, 1\n-3, 2\n",
    )
    data = load_dataset(folder)
    assert_equals_pyg(data, folder, tmp_path / "pyg")
    assert data.targets == Targets("regression", ("label_0", "label_1"), (), "rmse")
    assert load_dataset(tmp_path / "pyg/TOY").fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("text", "classes"), [("1\n-1\n", ("-1", "1")), ("10\n2\n", ("2", "10")), ("yes\nno\n", ("no", "yes"))]
)
def test_classes_are_numbered_in_order_and_remembered(make_tu, text, classes):
    data = load_dataset(make_tu(graph_labels=text))
    assert data.targets == Targets("multiclass", ("label",), classes, "accuracy")
    assert data.labels.tolist() == [[1], [0]]
    assert data.columns() == {"graph": ["1", "2"], "label": text.split()}


def test_a_set_needs_no_features_labels_or_edges(make_tu):
    data = load_dataset(make_tu(A="5, 5\n", graph_labels=None, node_labels=None, edge_labels=None))
    assert data.schema == Schema(outputs=0)
    assert data.labels.shape == (2, 0)
    assert data.graphs.take([0, 1]).n_node.tolist() == [3, 2]


def test_the_featurizer_differs_when_categories_mean_something_else(make_tu):
    data = load_dataset(make_tu())
    assert data.schema.nodes == FeatureSpec((3,))
    assert load_dataset(make_tu(node_labels="5\n5\n5\n4\n3\n")).featurizer == data.featurizer
    assert load_dataset(make_tu(node_labels="4\n5\n6\n4\n4\n")).featurizer != data.featurizer
    assert load_dataset(make_tu("OTHER")).featurizer != data.featurizer


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.rstrip(),
        lambda text: b"\n" + text + b"\n \n",
        lambda text: text.replace(b" ", b""),
    ],
)
def test_files_saved_another_way_give_the_same_graphs(make_tu, resave):
    folder = make_tu()
    expected = load_dataset(folder).fingerprint
    for path in folder.iterdir():
        path.write_bytes(resave(path.read_bytes()))
    assert load_dataset(folder).fingerprint == expected


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("A", None, "missing"),
        ("graph_indicator", None, "missing"),
        ("A", "", "truncated"),
        ("A", "0, 1\n", "row 1 .* from 1 to 5"),
        ("A", "1, 2\n5, 6\n", "row 2 .* from 1 to 5"),
        ("A", "3, 4\n", "two graphs"),
        ("A", "1, 2\n2,", "Row #2"),
        ("A", "1;2\n", "2 comma-separated"),
        ("A", "1, 2\n".encode("utf-16"), "utf-8"),
        ("graph_indicator", "", "no nodes"),
        ("graph_indicator", "0\n0\n0\n1\n1\n", "ascend from 1"),
        ("graph_indicator", "1\n2\n1\n2\n2\n", "row 3"),
        ("graph_indicator", "1\n1\n1\n2\n2000000000\n", "only 5 nodes"),
        ("node_labels", "1\n2\n", "2 rows, but TOY_graph_indicator.txt gives 5 nodes"),
        ("node_labels", "0\n0\n0\n0\n2000000000\n", "limit"),
        ("node_attributes", "0\n0\nnan\n0\n0\n", "row 3"),
        ("edge_labels", "1\n", "1 rows, but TOY_A.txt gives 6 edges"),
        ("graph_labels", "1\n", "1 rows"),
        ("graph_labels", "label\n1\n", "Row #1"),
        ("graph_attributes", "1\ninf\n", "finite"),
    ],
)
def test_a_bad_file_is_named(make_tu, part, text, message):
    with pytest.raises(IsthmusError, match=f"TOY_{part}.txt: .*{message}"):
        load_dataset(make_tu(**{part: text}))


def test_one_edge_with_two_labels_is_refused(make_tu):
    with pytest.raises(IsthmusError, match="rows 1 and 3 give one edge two different labels"):
        load_dataset(make_tu(A="1, 2\n2, 1\n1, 2\n", edge_labels="0\n0\n1\n"))


@pytest.mark.parametrize("rows", [0, 20, 39])
def test_edges_cut_between_two_rows_are_noticed(make_tu, rows):
    edges = [f"{a}, {b}\n" for node in range(1, 40, 2) for a, b in ((node, node + 1), (node + 1, node))]
    indicator = "".join(f"{graph}\n" * 2 for graph in range(1, 21))
    rest = {"graph_indicator": indicator, "graph_labels": None, "node_labels": None, "edge_labels": None}
    with pytest.raises(IsthmusError, match=r"TOY_A\.txt: it seems truncated"):
        load_dataset(make_tu(A="".join(edges[:rows]), **rest))
    # A self-loop on the last node, which is dropped, is the documented way to say that nothing is lost.
    assert load_dataset(make_tu(A="".join(edges[:rows]) + "40, 40\n", **rest)).graphs.n_edge.sum() == rows
