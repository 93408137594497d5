import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isthmus import IsthmusError
from isthmus.data import Targets, catalog, load_dataset
from isthmus.data.molecules import ATOMS, BONDS, canonical_smiles, featurize

NO_SPLITS = dict.fromkeys(f"split/scaffold/{split}" for split in ("train", "valid", "test"))


def assert_same_graphs(store, theirs):
    def joined(key, axis=0):
        return np.concatenate([graph[key] for graph in theirs], axis)

    assert_array_equal(store.n_node, [graph["num_nodes"] for graph in theirs])
    assert_array_equal(store.n_edge, [len(graph["edge_feat"]) for graph in theirs])
    assert_array_equal([store.senders, store.receivers], joined("edge_index", 1))
    assert_array_equal(store.node_categories, joined("node_feat"))
    assert_array_equal(store.edge_categories, joined("edge_feat"))


@pytest.mark.parametrize("name", ["ogbg-molhiv", "ogbg-molbace", "ogbg-molesol", "ogbg-molfreesolv"])
def test_graphs_labels_and_splits_equal_ogbs(name, data_root, tmp_path, monkeypatch):
    from ogb.graphproppred import GraphPropPredDataset

    copy = tmp_path / name.replace("-", "_")
    shutil.copytree(data_root / "ogb" / copy.name, copy, copy_function=shutil.copyfile)
    monkeypatch.setattr("torch.save", lambda *args, **kwargs: None)  # Its cache, which is slow to write.
    theirs, ours = GraphPropPredDataset(name, str(tmp_path)), load_dataset(name)
    assert_same_graphs(ours.graphs, theirs.graphs)
    assert_array_equal(ours.labels, theirs.labels.astype(np.float32))
    for split, indices in theirs.get_idx_split().items():
        assert_array_equal(ours.splits[split], indices)
    assert (ours.name, ours.targets.metric, ours.schema.outputs) == (
        name,
        theirs.eval_metric,
        theirs.num_tasks,
    )
    assert len(ours.columns()["smiles"]) == len(theirs)


def test_the_catalog_agrees_with_ogbs():
    import ogb

    with (Path(ogb.__file__).parent / "graphproppred/master.csv").open() as file:
        keys, *columns = zip(*csv.reader(file), strict=True)
    theirs = {column[0]: dict(zip(keys, column, strict=True)) for column in columns if "-mol" in column[0]}
    assert set(theirs) == set(catalog.OGB_SETS)
    for name, ours in catalog.OGB_SETS.items():
        assert (ours.metric, ours.task) == (theirs[name]["eval metric"], theirs[name]["task type"].split()[0])
        assert catalog.url_of(name) == theirs[name]["url"].replace("http:", "https:")


def test_features_equal_smiles2graphs():
    from ogb.utils import features, smiles2graph

    unusual = ["C", "CC(=O)[O-].[Na+]", "Cl[C@H](/C=C/C)Br", "F/C=C\\F", "[CH3]", "*C", "[Fe+6]", "N->[Pt]"]
    canonical = [canonical_smiles(smiles) for smiles in [*unusual, "FS(F)(F)(F)(F)F", "[2H]C#N"]]
    assert_same_graphs(featurize(canonical).graphs, [smiles2graph(smiles) for smiles in canonical])
    assert list(ATOMS.vocabulary) == features.get_atom_feature_dims()
    assert list(BONDS.vocabulary) == features.get_bond_feature_dims()


def test_sample_is_ogbs_features_of_canonical_smiles():
    from ogb.utils import smiles2graph
    from rdkit import Chem

    sample = load_dataset("sample")
    columns = sample.columns()
    canonical = [Chem.CanonSmiles(smiles) for smiles in columns["smiles"]]
    assert_same_graphs(sample.graphs, [smiles2graph(smiles) for smiles in canonical])
    assert len(sample) > 1000
    assert (sample.targets.task, sample.featurizer, sample.splits) == ("regression", "ogb-molecule", None)
    assert sample.labels[columns["name"].index("1520012"), 0] == np.float32(5.48)
    assert (
        len(set(zip(canonical, sample.groups, strict=True))) == len(set(canonical)) == len(set(sample.groups))
    )


def test_a_folder_of_any_name_has_its_task_inferred(make_ogb):
    data = load_dataset(make_ogb())
    assert data.targets == Targets("binary", ("a", "b, c"), ("0", "1"), "rocauc")
    assert_array_equal(data.labels, [[1, np.nan], [0, 0], [np.nan, 1]])
    assert data.columns()["mol_id"] == ["é", "", "x,y"]
    assert data.splits["train"].tolist() == [2]
    other = load_dataset(make_ogb("other", {"raw/graph-label": '0.5\n""\n2\n', "mapping/mol": None}))
    assert other.targets == Targets("regression", ("label",), (), "rmse")
    assert_array_equal(other.labels, [[0.5], [np.nan], [2]])


def test_an_official_zip_is_known_by_its_release_file(make_ogb):
    folder = make_ogb("pcba")
    assert load_dataset(folder).targets.metric == "rocauc"
    (folder / "RELEASE_v1.txt").touch()
    data = load_dataset(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))
    assert (data.name, data.targets.metric) == ("ogbg-molpcba", "ap")


def test_without_splits_a_molecule_is_one_group_in_any_atom_order(make_ogb):
    atoms = "".join(f"{element},0,4,5,3,0,2,0,0\n" for element in (5, 5, 7, 7, 5, 5, 5, 7, 5))
    changes = {"raw/node-feat": atoms, "raw/edge": "0,1\n1,2\n" * 3, "raw/edge-feat": "0,0,0\n" * 6}
    counts = {"raw/num-node-list": "3\n3\n3\n", "raw/num-edge-list": "2\n2\n2\n"}
    data = load_dataset(make_ogb(changes=changes | counts | NO_SPLITS))
    assert data.splits is None
    assert data.groups[0] == data.groups[1] != data.groups[2]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("raw/edge", None, "missing"),
        ("raw/graph-label", None, "missing"),
        ("split/scaffold/valid", None, "missing"),
        ("raw/edge", "0,1\n0,1\n", "2 rows, but raw/num-edge-list.csv.gz gives 3 bonds"),
        ("raw/edge", "0,2\n0,1\n1,2\n", "row 1 has atom 2"),
        ("raw/edge", "0,1\n0,-1\n1,2\n", "Row #2"),
        ("raw/edge-feat", "0,0,0\n0,0,0\n0,0", "Row #3"),
        ("raw/edge-feat", "0,0,2\n" * 3, "column 3: 2 is out of range"),
        ("raw/node-feat", "5,0\n" * 6, "9 comma-separated"),
        ("raw/node-feat", "", "0 rows"),
        ("raw/num-node-list", "", "no graphs"),
        ("raw/num-edge-list", "1\n2\n", "2 rows"),
        ("raw/graph-label", "1\n0\n", "2 rows"),
        ("raw/graph-label", "1\n0\n2\n", "two classes"),
        ("mapping/mol", "a,smiles\n1,C\n", "1 rows"),
        ("mapping/mol", "a,smiles\n1,C\n1,C\n1", "row 4 has 1 cells"),
        ("mapping/mol", b"\xff\xfe", "decode"),
        ("split/scaffold/test", "3\n", "out of range"),
        ("split/scaffold/test", "2\n", "graph 2 is listed twice"),
    ],
)
def test_a_bad_file_is_named(make_ogb, file, text, message):
    with pytest.raises(IsthmusError, match=f"{file}.csv.gz: .*{message}"):
        load_dataset(make_ogb("ogbg_moltox21", {file: text}))


def test_truncated_files_are_named(make_ogb):
    with pytest.raises(IsthmusError, match="split/scaffold: it has 2 rows"):
        load_dataset(make_ogb("ogbg_moltox21", {"split/scaffold/train": ""}))
    path = make_ogb() / "raw/edge.csv.gz"
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(IsthmusError, match=r"edge\.csv\.gz: the file is truncated"):
        load_dataset(path.parent.parent)
