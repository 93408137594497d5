import numpy as np
import pytest

from isthmus import make_graph
from isthmus.data import Dataset, GraphStore
from isthmus.data.hashing import graph_hashes
from isthmus.graph import batch
from isthmus.training.recipes import RECIPES, Training
from isthmus.training.splits import split_of
from training.toy import ring, rings, toy_data


def sides(split):
    side = np.full(sum(map(len, split.values())), -1)
    for number, indices in enumerate(split.values()):
        side[indices] = number
    return side


def test_sorted_classes_are_spread_over_the_parts_by_the_split_seed():
    data = toy_data(lambda _: np.repeat([0, 1, 2], [120, 60, 20]), count=200)
    splits = [split_of(data, Training(split_seed=seed)) for seed in (0, 0, 1)]
    for split in splits:
        found = [np.bincount(data.labels[indices, 0].astype(int)).tolist() for indices in split.values()]
        assert found == [[96, 48, 16], [12, 6, 2], [12, 6, 2]]
        assert sides(split).min() == 0
    assert sides(splits[0]).tolist() == sides(splits[1]).tolist() != sides(splits[2]).tolist()


@pytest.mark.parametrize("kind", ["random", "ordered"])
@pytest.mark.parametrize("seed", range(5))
def test_a_group_stays_on_one_side_even_a_huge_one(kind, seed):
    groups = np.r_[np.zeros(45), np.random.default_rng(seed).integers(1, 40, 55)]
    side = sides(split_of(toy_data(count=100, groups=groups), Training(split=kind, split_seed=seed)))
    assert all(len(set(side[groups == group])) == 1 for group in groups)
    if kind == "random":
        assert np.abs(np.bincount(side) - [80, 10, 10]).max() <= 4


def test_copies_of_a_graph_stay_together_however_they_are_numbered():
    graphs = rings(50)
    copies = [ring(np.roll(graph.nodes.categories[::-1, 0], 3)) for graph in graphs]
    side = sides(split_of(Dataset.from_graphs(graphs + copies, np.linspace(0, 1, 100)), Training()))
    assert side[:50].tolist() == side[50:].tolist()
    assert np.bincount(side).tolist() == [80, 10, 10]


def test_hashes_see_structure_and_every_kind_of_feature():
    def path(receivers=(1, 2), nodes=(0.0, 1, 2), edges=(0, 1), whole=0):
        return make_graph(3, [0, 1], receivers, nodes=nodes, edges=edges, globals=whole)

    graphs = [path(), path(receivers=(2, 2)), path(nodes=(1.0, 0, 2)), path(edges=(1, 0)), path(whole=1)]
    assert len(set(graph_hashes(GraphStore.from_batch(batch(graphs)), np.arange(5)))) == 5


def test_the_jraph_recipe_splits_in_file_order_unless_there_is_an_official_split():
    training = RECIPES["jraph-tutorial"].training
    assert sides(split_of(toy_data(count=188), training)).tolist() == [0] * 150 + [2] * 38
    official = toy_data(count=4, splits={"train": [3, 1], "valid": [2], "test": [0]})
    assert sides(split_of(official, training)).tolist() == [2, 0, 1, 0]
