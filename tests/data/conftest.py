import gzip

import pytest


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """An empty cache."""
    monkeypatch.setenv("ISTHMUS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_files(folder, files):
    for name, text in files.items():
        if text is not None:
            path, contents = folder / name, text if isinstance(text, bytes) else text.encode()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(contents) if name.endswith(".gz") else contents)
    return folder


@pytest.fixture
def make_tu(tmp_path):
    """Write a path of three nodes and a single edge. Arguments replace parts; None leaves one out."""

    def make(name="TOY", **changes):
        parts = {
            "A": "1, 2\n2, 1\n2, 3\n3, 2\n4, 5\n5, 4\n",
            "graph_indicator": "1\n1\n1\n2\n2\n",
            "graph_labels": "1\n-1\n",
            "node_labels": "3\n4\n3\n5\n3\n",
            "edge_labels": "0\n0\n1\n1\n0\n0\n",
        }
        return write_files(
            tmp_path / name, {f"{name}_{part}.txt": text for part, text in (parts | changes).items()}
        )

    return make


@pytest.fixture
def make_ogb(tmp_path):
    """Write ethane, methane and propane in OGB's layout. `changes` replaces files; None leaves one out."""

    def make(name="mine", changes=()):
        files = {
            "raw/node-feat": "5,0,4,5,3,0,2,0,0\n" * 6,
            "raw/edge-feat": "0,0,0\n" * 3,
            "raw/edge": "0,1\n0,1\n1,2\n",
            "raw/num-node-list": "2\n1\n3\n",
            "raw/num-edge-list": "1\n0\n2\n",
            "raw/graph-label": "1,\n0,0\n,1.0\n",
            "mapping/mol": 'a ,"b, c",SMILES,mol_id\n1,,CC,é\n0,0,C,\n,1,CCC,"x,y"\n',
            "split/scaffold/train": "2\n",
            "split/scaffold/valid": "0\n",
            "split/scaffold/test": "1\n",
        }
        return write_files(
            tmp_path / name, {f"{file}.csv.gz": text for file, text in (files | dict(changes)).items()}
        )

    return make
