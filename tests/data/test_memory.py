import json
import shutil

import jraph
import networkx as nx
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset

from isthmus import IsthmusError, make_graph
from isthmus.data import Dataset, ReadOptions, conversion, load_dataset, stream_dataset

NODES = [np.array([2]), np.array([0, 1, 0]), np.array([1, 1])]
ENDS = [np.zeros((2, 0), int), np.array([[0, 1, 1, 2], [1, 0, 2, 1]]), np.array([[0, 1], [1, 0]])]
WEIGHTS = [np.zeros(0), np.array([0.5, 0.5, 2, 2]), np.array([3.0, 3.0])]
LABELS = [0.5, 1.5, -2.0]
GRAPHS = list(zip(NODES, ENDS, WEIGHTS, LABELS, strict=True))

OURS = [make_graph(len(x), *ends, nodes=x, edges=w) for x, ends, w, _ in GRAPHS]
PYG = [Data(*map(torch.tensor, graph)) for graph in GRAPHS]
JRAPH = [
    jraph.GraphsTuple(x, w, e[1], e[0], None, np.array([len(x)]), np.array([len(w)])) for x, e, w, _ in GRAPHS
]
DICTS = [{"node_feat": x, "edge_index": ends, "edge_feat": w, "y": y} for x, ends, w, y in GRAPHS]
LINES = [
    {
        "num_nodes": len(x),
        "edges": e.T[::2].tolist(),
        "node_categories": x.tolist(),
        "edge_values": [*w[::2]],
        "y": y,
    }
    for x, e, w, y in GRAPHS
]
EXPECTED = Dataset.from_graphs(OURS, LABELS)


def network(x, ends, weights, y):
    graph = nx.Graph(y=y)
    graph.add_nodes_from((f"n{node}", {"element": "CNO"[kind]}) for node, kind in enumerate(x))
    graph.add_weighted_edges_from((f"n{a}", f"n{b}", w) for a, b, w in zip(*ends, weights, strict=True))
    return graph


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.mark.parametrize(
    "data",
    [
        PYG,
        Batch.from_data_list(PYG),
        list(zip(JRAPH, LABELS, strict=True)),
        [(jraph.batch_np(JRAPH), LABELS)],
        zip(OURS, np.array(LABELS), strict=True),
        DICTS,
        [network(*graph) for graph in GRAPHS],
    ],
    ids=["pyg", "pyg batch", "jraph", "jraph batch", "ours", "dicts", "networkx"],
)
def test_every_library_gives_the_same_data(data):
    dataset = load_dataset(data)
    assert (dataset.fingerprint, dataset.schema) == (EXPECTED.fingerprint, EXPECTED.schema)


def test_a_graph_file_gives_the_same_data_in_any_chunks(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "graphs.jsonl", LINES)
    assert load_dataset(path).fingerprint == EXPECTED.fingerprint
    monkeypatch.setattr(conversion, "CHUNK_RECORDS", 1)
    assert [chunk.dataset.schema.edges for chunk in stream_dataset(path)] == [EXPECTED.schema.edges] * 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edges": [[0, 9], [1, 2]]}, "9 is out of range"),
        ({"num_nodes": 10**12}, "limit is 1,000,000"),
        ({"node_categories": [0, 1]}, "for 3 nodes"),
        ({"node_categories": [0, 1, 0.5]}, "integers"),
        ({"edge_values": [1, float("nan")]}, "finite"),
        ({"edge_values": None}, "earlier graphs have 1"),
    ],
)
def test_a_bad_line_is_an_unusable_record(tmp_path, change, cause):
    dataset = load_dataset(write_lines(tmp_path / "graphs.jsonl", [*LINES, LINES[1] | change]))
    ((record, _, reason),) = dataset.unusable
    assert (len(dataset), record) == (3, 4)
    assert cause in reason


def test_an_adjacency_matrix_is_weighted_edges():
    matrix = np.array([[0, 2], [0, 3]])
    for data in ([matrix], matrix[None], [csr_array(matrix)], [torch.tensor(matrix)]):
        graphs = load_dataset(data).graphs
        assert_array_equal(
            [graphs.senders, graphs.receivers, graphs.edge_values[:, 0]], [[0, 1], [1, 1], [2, 3]]
        )


def test_words_keep_the_numbers_that_training_gave_them():
    networks = [network(*graph) for graph in GRAPHS]
    options = load_dataset(networks, ReadOptions(threshold=0)).options
    assert next(stream_dataset(networks[:1], options)).dataset.graphs.node_categories.tolist() == [[2]]
    networks[0].nodes["n0"]["element"] = "S"
    with pytest.raises(IsthmusError, match="graph 0: the node attribute 'element' is 'S'"):
        load_dataset(networks, options)


def test_a_named_target_is_remembered_and_never_replaced_by_y():
    graphs = [graph | {"rank": index} for index, graph in enumerate(DICTS)]
    dataset = load_dataset(graphs, ReadOptions(targets="rank", task="regression"))
    assert dataset.labels.tolist() == [[0], [1], [2]]
    assert load_dataset(graphs, dataset.options).fingerprint == dataset.fingerprint
    with pytest.raises(IsthmusError, match="no column 'rnak'"):
        load_dataset(graphs, ReadOptions(targets="rnak"))


def test_a_lone_graph_without_edges_keeps_their_features():
    assert load_dataset(PYG[:1]).schema.edges == EXPECTED.schema.edges


def test_options_apply_to_graphs_in_memory():
    graphs = [graph | {"energy": -graph["y"]} for graph in DICTS]
    dataset = load_dataset(graphs, ReadOptions(targets="energy", threshold=0))
    assert (dataset.targets.names, dataset.labels.tolist()) == (("energy",), [[0], [0], [1]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no graphs"),
        (7, "not int"),
        ([PYG[1], object()], "not object"),
        ([PYG[1], Data(PYG[1].x.float(), PYG[1].edge_index)], "graph 1: it has 0 columns of node categories"),
        ([Data(torch.tensor([1]), torch.tensor([[0], [1]]))], "graph 0: an edge's node: 1 is out of range"),
        ([graph | {"y": graph["node_feat"]} for graph in DICTS], "are they the nodes'"),
        ([np.zeros((2, 3))], "square"),
        ([JRAPH[1]._replace(nodes={"a": NODES[1]})], "nodes must be numbers"),
        ([network(*GRAPHS[1]), PYG[1]], "NetworkX"),
    ],
)
def test_bad_graphs_are_refused(data, message):
    with pytest.raises(IsthmusError, match=message):
        load_dataset(data)


def test_a_pyg_data_set_says_what_its_features_mean(make_tu, tmp_path):
    shutil.copytree(make_tu(), tmp_path / "pyg/TOY/raw")
    theirs = TUDataset(tmp_path / "pyg", "TOY")
    dataset = load_dataset(theirs)
    assert_array_equal(dataset.graphs.node_values, theirs.x)
    assert (dataset.labels.tolist(), dataset.featurizer) == ([[1], [0]], "custom TOY")
    assert load_dataset(list(theirs), dataset.options).featurizer == "custom TOY"
    assert load_dataset(theirs, ReadOptions(featurizer="custom OTHER")).featurizer == "custom TOY"


def test_an_ogb_data_set_equals_its_folder(data_root, tmp_path):
    from ogb.graphproppred import GraphPropPredDataset

    folder = shutil.copytree(data_root / "ogb/ogbg_molfreesolv", tmp_path / "ogbg_molfreesolv")
    folder.chmod(0o755)
    (folder / "processed").mkdir()
    theirs, ours = load_dataset(GraphPropPredDataset("ogbg-molfreesolv", str(tmp_path))), load_dataset(folder)
    assert (theirs.fingerprint, theirs.schema) == (ours.fingerprint, ours.schema)
    assert_array_equal(theirs.scaffolds(), ours.scaffolds())
