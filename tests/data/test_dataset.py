import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isthmus import Features, FeatureSpec, IsthmusError, Schema, make_graph
from isthmus.data import Dataset, GraphStore
from isthmus.graph import BatchSize, batch, pad, size_of
from isthmus.tree import arrays_in

NAN = float("nan")
THREE = [make_graph(2, [0], [1], nodes=[0, 4]), make_graph(1, nodes=[1]), make_graph(1, nodes=[2])]


def featured_graph(rng, nodes, categories):
    def features(rows):
        return Features(rng.integers(categories, size=(rows, 2)), rng.normal(size=(rows, 3)))

    edges = rng.integers(3 * nodes + 1)
    return make_graph(
        nodes,
        *rng.integers(max(nodes, 1), size=(2, edges)),
        nodes=features(nodes),
        edges=features(edges),
        globals=features(1),
        encoding=rng.normal(size=(nodes, 2)),
    )


@pytest.mark.parametrize("largest", [2, 256, 257, 65_537])
def test_take_equals_batching_the_same_graphs(largest):
    rng = np.random.default_rng(largest)
    graphs = [featured_graph(rng, nodes, largest) for nodes in (0, 5, largest, 1, 9, 0)]
    joined = batch(graphs)
    store = GraphStore.from_batch(pad(joined, BatchSize(*(rows + 3 for rows in size_of(joined)))))
    assert len(store) == len(graphs)
    for indices in ([0], [5, 2, 2, 0], *rng.integers(6, size=(3, 5))):
        expected = batch([graphs[index] for index in indices])
        for ours, theirs in zip(arrays_in(store.take(indices)), arrays_in(expected), strict=True):
            assert_array_equal(ours, theirs, strict=True)
    assert size_of(store.take([])) == (0, 0, 0)


@pytest.mark.parametrize("indices", [[3], [-1], [0.5], [True, False, True], 1])
def test_take_refuses_what_is_not_a_list_of_its_graphs(indices):
    with pytest.raises(IsthmusError, match="graph ind"):
        GraphStore.from_batch(batch(THREE)).take(indices)


def test_a_store_checks_its_batch():
    with pytest.raises(IsthmusError, match="out of range"):
        GraphStore.from_batch(THREE[0]._replace(receivers=np.array([2], np.int32)))
    with pytest.raises(IsthmusError, match="out of range"):
        GraphStore.from_batch(THREE[1]._replace(nodes=Features(np.array([[-1]]), np.zeros((1, 0)))))


@pytest.mark.parametrize(
    ("given", "task", "classes", "labels"),
    [
        ([1, -1, 1], "binary", ("-1", "1"), [1, 0, 1]),
        ([2.0, NAN, 1.0], "binary", ("1", "2"), [1, NAN, 0]),
        ([1, 1, None], "binary", ("0", "1"), [1, 1, NAN]),
        ([True, False, True], "binary", ("False", "True"), [1, 0, 1]),
        (["yes", NAN, "no"], "binary", ("no", "yes"), [1, NAN, 0]),
        (["yes", "", "no"], "binary", ("no", "yes"), [1, NAN, 0]),
        ([10, 9, 2], "multiclass", ("2", "9", "10"), [2, 1, 0]),
        ([0.5, None, 2], "regression", (), [0.5, NAN, 2]),
    ],
)
def test_labels_are_mapped_and_their_task_inferred(given, task, classes, labels):
    data = Dataset.from_graphs(THREE, given)
    assert (data.targets.task, data.targets.classes) == (task, classes)
    assert data.schema == Schema(nodes=FeatureSpec((5,)), outputs=3 if task == "multiclass" else 1)
    assert_array_equal(data.labels, np.array(labels, np.float32)[:, None], strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [0, 1]}, "labels has 2 rows, but there are 3"),
        ({"labels": [[0], [1, 2], [0]]}, "same number"),
        ({"labels": [0, 1, 2], "task": "binary"}, "two classes"),
        ({"labels": ["a", "b", "c"], "task": "regression"}, "finite numbers"),
        ({"labels": [0, 1, 2], "task": "ranking"}, "unknown task"),
        ({"labels": [0, 1, 2], "names": ["a", "b"]}, "names"),
        ({"groups": [0]}, "groups has 1 rows"),
        ({"splits": {"train": [0], "val": [1]}}, "not train, val"),
        ({"splits": {"train": [0, 1], "test": [1]}}, "listed twice"),
        ({"splits": {"train": [True, False, True]}}, "graph indices"),
        ({"schema": Schema(nodes=FeatureSpec((3,)))}, "out of range"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(IsthmusError, match=message):
        Dataset.from_graphs(THREE, **options)


def test_the_fingerprint_follows_the_contents_and_not_the_name():
    def fingerprint(graphs=THREE, labels=(0, 1, 0), **options):
        return Dataset.from_graphs(graphs, labels, **options).fingerprint

    assert fingerprint() == fingerprint(name="renamed")
    others = [fingerprint(THREE[::-1]), fingerprint(labels=(0, 1, 1)), fingerprint(splits={"train": [0]})]
    assert len({fingerprint(), *others}) == 4


def test_own_columns_stay_as_written():
    columns = {"name, full": ['say "hi"', "two\nlines", ""]}
    assert Dataset.from_graphs(THREE, columns=columns).columns() == columns
