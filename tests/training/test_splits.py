from dataclasses import replace

import numpy as np
import pytest

from isthmus import IsthmusError, make_graph
from isthmus.data import Dataset, GraphStore, ReadOptions, load_dataset
from isthmus.data.hashing import graph_hashes
from isthmus.graph import batch
from isthmus.training.recipes import RECIPES, Training
from isthmus.training.splits import splits_of
from training.toy import assay, ring, rings, toy_data


def split_of(data, training):
    return splits_of(data, training).folds[0]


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


def test_molecules_are_split_by_scaffold_unless_asked_otherwise(tmp_path):
    data = load_dataset(assay(tmp_path / "assay.csv"), ReadOptions(targets="length"))
    scaffolds = np.repeat(np.arange(9), 7)
    for asked, kind, whole in ((None, "scaffold", True), ("random", "random", False)):
        found = splits_of(data, Training(split=asked), {"split"} if asked else ())
        side = sides(found.folds[0])
        assert (found.kind, set(side)) == (kind, {0, 1, 2})
        assert all(len(set(side[scaffolds == each])) == 1 for each in range(9)) == whole


def test_one_scaffold_is_split_at_random_with_a_note_but_not_when_scaffold_is_asked_for(tmp_path):
    (tmp_path / "series.csv").write_text(
        "smiles,y\n" + "".join(f"{'C' * n}c1ccccc1,{n}.5\n" for n in range(20))
    )
    data = load_dataset(tmp_path / "series.csv", ReadOptions(targets="y"))
    kind, _, notes = splits_of(data, Training())
    assert kind == "random"
    assert "too few scaffolds" in notes[0]
    with pytest.raises(IsthmusError, match="too few scaffolds"):
        splits_of(data, Training(split="scaffold"), {"split"})


def test_an_explicit_choice_replaces_an_official_split_and_clashes_with_a_column():
    data = toy_data(splits={"train": range(40)})
    kind, (split,), notes = splits_of(data, Training(split="ordered"), {"split"})
    assert (kind, split["test"].tolist(), len(notes)) == ("ordered", [36, 37, 38, 39], 1)
    with pytest.raises(IsthmusError, match="the column 'set' gives the split"):
        splits_of(replace(data, options=ReadOptions(split_column="set")), Training(folds=2), {"folds"})


def test_a_column_never_leaves_a_structure_on_both_sides():
    data = toy_data(
        count=6, groups=[0, 1, 2, 1, 0, 3], splits={"train": [0, 1, 2], "valid": [3], "test": [4, 5]}
    )
    _, (split,), notes = splits_of(replace(data, options=ReadOptions(split_column="set")), Training())
    assert [part.tolist() for part in split.values()] == [[2], [3], [4, 5]]
    assert "Left out 2 " in notes[0]


@pytest.mark.parametrize("kind", ["random", "ordered"])
@pytest.mark.parametrize("seed", range(3))
def test_folds_test_each_labelled_graph_once_and_keep_groups(kind, seed):
    rng = np.random.default_rng(seed)
    groups, labels = np.sort(rng.integers(0, 150, 200)), rng.choice([0, 0, 0, 1, np.nan], 200)
    data = toy_data(lambda _: labels, count=200, groups=groups)
    folds = splits_of(data, Training(split=kind, folds=4, split_seed=seed)).folds
    labelled = np.flatnonzero(~np.isnan(labels)).tolist()
    assert sorted(np.hstack([fold["test"] for fold in folds])) == labelled
    for fold in folds:
        assert sorted(np.hstack(list(fold.values()))) == labelled
        assert sum(len(set(groups[part])) for part in fold.values()) == len(set(groups[labelled]))
        assert len(fold["valid"]) == pytest.approx(0.075 * len(labelled), abs=4)
        assert len(fold["test"]) == pytest.approx(len(labelled) / 4, abs=5)
        if kind == "random":
            assert labels[fold["test"]].sum() == pytest.approx(np.nansum(labels) / 4, abs=4)
