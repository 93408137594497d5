import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch_geometric.data import Data
from torch_geometric.transforms import AddRandomWalkPE

from isthmus import IsthmusError, load_dataset
from isthmus.data.encodings import encode
from isthmus.data.random_walk import DENSE_NODES
from isthmus.graph import BatchSize, batch, make_graph, pad, unbatch
from isthmus.schema import Encoding

SEVEN = Encoding("random-walk", 7)


def pygs(graph, steps=7):
    edge_index = torch.tensor(np.stack([graph.senders, graph.receivers])).long()
    data = Data(edge_index=edge_index, num_nodes=len(graph.node_mask))
    return AddRandomWalkPE(steps)(data).random_walk_pe.numpy()


def directed(nodes, seed):
    """It has self-loops, dead ends and isolated nodes."""
    pairs = np.random.default_rng(seed).choice(nodes**2, min(2 * nodes, nodes**2), replace=False)
    return make_graph(nodes, *np.divmod(pairs, nodes))


def test_it_equals_pygs_on_both_sides_of_the_dense_limit():
    sizes = [1, 2, 5, 5, 17, 17, DENSE_NODES, DENSE_NODES + 1, 300]
    graphs = [directed(nodes, seed) for seed, nodes in enumerate(sizes)] + [make_graph(3), make_graph(200)]
    for graph in unbatch(encode(batch(graphs), SEVEN)):
        assert_allclose(graph.encoding, pygs(graph), atol=1e-6)


def test_it_equals_pygs_on_molecules():
    for graph in unbatch(load_dataset("sample").encoded(Encoding("random-walk", 20)).take(range(40))):
        assert_allclose(graph.encoding, pygs(graph, 20), atol=1e-6)


@pytest.mark.parametrize("nodes", [3, DENSE_NODES + 1])
def test_a_repeated_edge_is_taken_as_often_as_it_is_listed(nodes):
    graph = make_graph(nodes, [0, 0, 0, 1], [1, 1, 2, 0])
    assert_allclose(encode(graph, Encoding("random-walk", 4)).encoding[0], [0, 2 / 3, 0, 4 / 9], rtol=1e-6)


def test_empty_graphs_padding_and_no_steps():
    pair = make_graph(2, [0, 1], [1, 0])
    padded = pad(batch([make_graph(0), pair, make_graph(0)]), BatchSize(4, 5, 5))
    assert_array_equal(encode(padded, Encoding("random-walk", 2)).encoding, [[0, 1], [0, 1], [0, 0], [0, 0]])
    assert encode(make_graph(0), SEVEN).encoding.shape == (0, 7)
    assert encode(pair, Encoding("random-walk", 0)).encoding.shape == (2, 0)


def test_a_graph_past_the_limit_is_refused():
    with pytest.raises(IsthmusError, match=r"graph 1 has 100,001 nodes .* at most 10,000,000,000"):
        encode(batch([make_graph(2), make_graph(100_001)]), SEVEN)
