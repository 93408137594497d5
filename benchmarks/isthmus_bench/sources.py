"""The graphs that workloads run on: real ones that are already on disk, or else generated stand-ins."""

import os
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from isthmus.data import Dataset, load_dataset
from isthmus.data.catalog import OGB_SETS, TU_SETS
from isthmus.data.folders import stored_at
from isthmus.data.molecules import ATOMS, BONDS, FEATURIZER, molecule_schema, molecule_store
from isthmus.data.targets import parse_labels
from isthmus.errors import IsthmusError
from isthmus.graph import starts_of

# The graphs, the mean nodes in each, and the edges that close a ring for each node, of the real sets.
_STAND_INS = {
    "ogbg-molhiv": (41_127, 25.5, 0.14),
    "ogbg-molbace": (1_513, 34.1, 0.13),
    "MUTAG": (188, 17.9, 0.22),
    "DD": (1_178, 284.3, 1.55),
}


@cache
def dataset(name: str) -> Dataset:
    """One of the sets that the workloads name. If it was generated, its name says so."""
    if stored_at(name):
        return load_dataset(name)
    return replace(generate(*_STAND_INS[name], zlib.crc32(name.encode())), name=f"generated {name} stand-in")


@cache
def users_dataset(given: str) -> Dataset:
    if given in (*OGB_SETS, *TU_SETS) and not stored_at(given):
        if not os.path.isdir(given):
            raise IsthmusError(f"{given} is not on disk, and bench downloads nothing; train on it once first")
        given = os.path.abspath(given)
    return load_dataset(given)


def generate(count: int, mean_atoms: float, rings: float, seed: int) -> Dataset:
    """Molecule-like graphs: branched chains closed into rings, with OGB's feature columns."""
    rng = np.random.default_rng(seed)
    n_atom = np.maximum(np.round(mean_atoms * rng.lognormal(-0.08, 0.4, count)), 2).astype(np.int64)
    owner = np.repeat(np.arange(count), n_atom)
    atom = np.arange(len(owner)) - starts_of(n_atom)[owner]
    # Each atom bonds to one of the four before it, and may close rings further back.
    back = np.minimum(rng.choice([1, 2, 3, 4], len(atom), p=[0.7, 0.15, 0.1, 0.05]), atom)
    reach = np.column_stack([back, *(span * (rng.random(len(atom)) < rings / 2) for span in (5, 6))])
    row, column = np.nonzero((reach > 0) & (reach <= atom[:, None]))
    ends = np.column_stack([atom[row] - reach[row, column], atom[row]])
    atoms = rng.integers(np.minimum(ATOMS.vocabulary, 6), size=(len(atom), len(ATOMS.vocabulary)))
    bonds = rng.integers(BONDS.vocabulary, size=(len(ends), len(BONDS.vocabulary)))
    graphs = molecule_store(n_atom, np.bincount(owner[row], minlength=count), atoms, ends, bonds)
    labels, targets = parse_labels(rng.integers(2, size=count), "binary")
    return Dataset("generated", graphs, molecule_schema(1), labels, targets, FEATURIZER)


def power_law(nodes: int, edges: int) -> tuple[np.ndarray, np.ndarray]:
    """Senders and receivers in no order. Degrees in and out follow a power law of exponent 2.5."""
    rng = np.random.default_rng(0)
    popularity = rng.permutation(np.arange(1, nodes + 1) ** (-1 / 1.5))
    senders, receivers = rng.choice(nodes, (2, edges), p=popularity / popularity.sum()).astype(np.int32)
    return senders, receivers


def ogb_folder(name: str, scratch: Path) -> Path:
    """The set's raw files: the real folder if there is one, or else the same layout under `scratch`."""
    if (found := stored_at(name)) and (found / "raw").is_dir():
        return found.resolve()
    data, folder = dataset(name), scratch / name.replace("-", "_")
    graphs, bonds = data.graphs, slice(None, None, 2)  # The files list each bond in one direction.
    splits = data.splits or dict(
        zip(("test", "valid", "train"), np.split(np.arange(len(data)), [100, 200]), strict=True)
    )
    files = {
        "raw/node-feat": graphs.node_categories,
        "raw/edge-feat": graphs.edge_categories[bonds],
        "raw/edge": np.column_stack([graphs.senders, graphs.receivers])[bonds],
        "raw/num-node-list": graphs.n_node,
        "raw/num-edge-list": graphs.n_edge // 2,
        "raw/graph-label": data.labels,
    }
    for file, rows in (files | {f"split/scaffold/{part}": each for part, each in splits.items()}).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{file}.csv.gz", rows, "%d", ",")
    return folder
