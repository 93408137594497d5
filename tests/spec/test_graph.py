import jraph
import numpy as np
import pytest

from isthmus import FeatureSpec, IsthmusError, Schema, make_graph
from isthmus.graph import BatchSize, batch, pad, size_of, unbatch, validate
from isthmus.tree import arrays_in
from isthmus_jax import to_jraph
from random_graphs import SCHEMA, random_batch, random_graph


@pytest.mark.parametrize("seed", range(20))
def test_batching_and_padding_round_trip_exactly(seed):
    rng = np.random.default_rng(seed)
    graphs = [random_graph(rng, nodes) for nodes in rng.choice([0, 0, 1, 2, 7], rng.integers(1, 6))]
    joined = batch(graphs)
    padded = pad(joined, BatchSize(*(size_of(joined) + rng.integers([1, 0, 1], 9))))
    for whole in (joined, padded):
        validate(whole, SCHEMA)
        for found, wanted in zip(arrays_in(unbatch(whole)), arrays_in(graphs), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_batches_and_masks_equal_jraphs():
    ours = random_batch()
    theirs = jraph.batch_np([to_jraph(graph) for graph in unbatch(ours)])
    for name in ("senders", "receivers", "n_node", "n_edge"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    padded, theirs = pad(ours, BatchSize(40, 120, 7)), jraph.pad_with_graphs(theirs, 40, 120, 7)
    for kind in ("node", "edge", "graph"):
        mask = getattr(jraph, f"get_{kind}_padding_mask")(theirs)
        np.testing.assert_array_equal(getattr(padded, f"{kind}_mask"), mask)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_graph(2, [0], [2]), "receiver 2, which is out of range"),
        (lambda: make_graph(2, [-1], [1]), "-1 is out of range"),
        (lambda: make_graph(2, [2**32], [1]), "out of range"),
        (lambda: make_graph(2, [0.5], [1]), "must be integers"),
        (lambda: make_graph(2, [0, 1], [1]), "receivers has shape"),
        (lambda: make_graph(2, nodes=np.zeros((3, 1))), "nodes has shape"),
        (lambda: batch([]), "no graphs"),
        (lambda: batch([make_graph(1, nodes=[1]), make_graph(1, nodes=[1.0])]), "same feature columns"),
        (lambda: pad(make_graph(2), BatchSize(2, 0, 2)), "spare node"),
        (lambda: validate(make_graph(1, nodes=[3]), Schema(FeatureSpec((3,)))), "3 is out of range"),
        (lambda: validate(make_graph(1, nodes=[0.5]), Schema(FeatureSpec((3,)))), "model expects 1 and 0"),
        (lambda: validate(make_graph(1)._replace(graph_mask=np.array([False]))), "masks"),
    ],
)
def test_a_bad_graph_is_refused(make, message):
    with pytest.raises(IsthmusError, match=message):
        make()


def test_an_edge_between_two_graphs_is_refused():
    joined = batch([make_graph(2, [0], [1]), make_graph(2)])
    with pytest.raises(IsthmusError, match="its graph has 2 nodes"):
        validate(joined._replace(receivers=np.array([2], np.int32)))
