from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from isthmus.data import load_dataset
from isthmus.graph import BatchSize, size_of
from isthmus.training.batching import COMPILATION_ROWS, choose_buckets, cut, pad_to_bucket, training_epochs
from isthmus.training.recipes import RECIPES, Training
from training.toy import ring


def counts(seed, graphs=200):
    rng = np.random.default_rng(seed)
    return SimpleNamespace(n_node=rng.integers(0, 40, graphs), n_edge=rng.integers(0, 90, graphs))


def as_lists(epochs):
    return [[batch.tolist() for batch in batches] for batches in epochs]


@pytest.mark.parametrize("seed", range(20))
def test_batches_are_as_full_as_their_limits_allow(seed):
    graphs, rng = counts(seed), np.random.default_rng(seed)
    order, limit = rng.permutation(200)[:150], BatchSize(*rng.integers(1, (400, 900, 12)).tolist())

    def fits(batch):
        return (np.array([graphs.n_node[batch].sum(), graphs.n_edge[batch].sum(), len(batch)]) <= limit).all()

    batches = list(cut(graphs, order, limit))
    assert np.concatenate(batches).tolist() == order.tolist()
    assert all(fits(batch) or len(batch) == 1 for batch in batches)
    assert not any(fits(np.r_[batches[i - 1], batches[i][0]]) for i in range(1, len(batches)))


def test_an_epoch_depends_on_the_seed_and_its_number_alone():
    graphs, indices = counts(0), np.arange(0, 200, 2)
    three = as_lists(training_epochs(graphs, indices, Training(epochs=3), seed=1))
    assert three[0] != three[1]
    assert all(sorted(np.concatenate(epoch)) == indices.tolist() for epoch in three)
    assert as_lists(training_epochs(graphs, indices, Training(steps=6), seed=1)) == [three[0], three[1][:2]]
    assert as_lists(training_epochs(graphs, indices, Training(steps=4), seed=1)) == three[:1]
    assert as_lists(training_epochs(graphs, indices, Training(epochs=3), seed=2)) != three


@pytest.mark.parametrize("seed", range(20))
def test_buckets_hold_every_batch_at_the_least_cost(seed):
    rng = np.random.default_rng(seed)
    nodes = rng.choice(np.geomspace(100, 9000, 40).astype(int), 12)
    repeats = rng.integers(1, 3 ** (seed % 6 + 1), 12)
    sizes = np.stack([nodes - 1, 2 * nodes, np.full(12, 8)], 1)

    def cost(limits):
        padded = [min(limit for limit in limits if limit >= size) for size in nodes]
        return repeats @ padded + COMPILATION_ROWS * len(limits)

    buckets = choose_buckets(sizes, repeats)
    assert len(buckets) <= 3
    assert all(any((size + np.array([1, 0, 1]) <= bucket).all() for bucket in buckets) for size in sizes)
    best = min(cost([*smaller, nodes.max()]) for count in range(3) for smaller in combinations(nodes, count))
    assert cost([bucket.nodes for bucket in buckets]) == best


def test_a_short_run_compiles_once():
    assert choose_buckets(np.array([[10, 0, 1], [28, 0, 1]])) == [(29, 0, 2)]


def test_a_batch_takes_the_first_bucket_that_holds_it_or_else_its_own_size():
    buckets = [BatchSize(5, 10, 2), BatchSize(9, 20, 2)]
    found = [size_of(pad_to_bucket(ring([0] * nodes), buckets)) for nodes in (4, 5, 30)]
    assert found == [*buckets, (30, 60, 1)]


def test_the_bounds_leave_molhiv_alone_and_divide_dd(data_root):
    training = RECIPES["dgl-tutorial"].training
    molhiv, dd = load_dataset(data_root / "ogb/ogbg_molhiv"), load_dataset(data_root / "tu/DD.zip")
    assert {len(e) for e in training_epochs(molhiv.graphs, molhiv.splits["train"], training, 0)} == {129}
    sizes = next(training_epochs(dd.graphs, np.arange(len(dd.graphs)), training, 0)).sizes(dd.graphs)
    assert (sizes <= (training.max_nodes, training.max_edges, 255)).all()
