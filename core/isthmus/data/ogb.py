"""The layout of the Open Graph Benchmark's molecule sets, `ogbg-mol*`."""

import csv
import io
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from isthmus.data.catalog import OGB_SETS
from isthmus.data.dataset import SPLITS, Dataset, check_splits, table_of
from isthmus.data.molecules import ATOMS, BONDS, FEATURIZER, molecule_schema, molecule_store
from isthmus.data.parents import parent_groups
from isthmus.data.store import GraphStore
from isthmus.data.tables import Source
from isthmus.data.targets import parse_labels
from isthmus.data.threads import map_threads
from isthmus.graph import check_range

_ATOMS, _BONDS, _ENDS = "raw/node-feat.csv.gz", "raw/edge-feat.csv.gz", "raw/edge.csv.gz"
_N_ATOM, _N_BOND = "raw/num-node-list.csv.gz", "raw/num-edge-list.csv.gz"
_LABELS, _MAPPING = "raw/graph-label.csv.gz", "mapping/mol.csv.gz"

# Each file's type and width, largest first so that the threads finish together.
_MATRICES: dict[str, tuple[Any, int]] = {
    _ATOMS: (np.uint8, len(ATOMS.vocabulary)),
    _BONDS: (np.uint8, len(BONDS.vocabulary)),
    _ENDS: (np.uint16, 2),
    _N_ATOM: (np.uint16, 1),
    _N_BOND: (np.uint32, 1),
}


def recognise_ogb(folder: str, files: Collection[str]) -> dict[str, list[str]]:
    """The name and the files of the set in a folder of this name, or nothing if it has another layout."""
    if not any(file in files for file in _MATRICES):
        return {}
    # An official zip unpacks to a short name, such as `hiv`, that a user's own folder might have too.
    official = {entry.archive: name for name, entry in OGB_SETS.items() if "RELEASE_v1.txt" in files}
    official |= {name.replace("-", "_"): name for name in OGB_SETS}
    used = [file for file in files if file in (*_MATRICES, _LABELS, _MAPPING) or file.startswith("split/")]
    return {official.get(folder, folder): [file for file in used if file.endswith(".csv.gz")]}


def read_ogb(source: Source) -> Dataset:
    official = OGB_SETS.get(source.name)
    graphs = _read_graphs(source)
    table, header = _read_mapping(source, len(graphs))
    if official or _LABELS in source.files:
        values = source.matrix(_LABELS, np.float32, gaps=True)
        source.check_rows(_LABELS, len(values), len(graphs), "graphs", _N_ATOM)
    else:
        values = np.zeros((len(graphs), 0))
    names = [name for name in map(str.strip, header) if name.lower() not in ("smiles", "mol_id", "")]
    with source.blame(_LABELS):
        named = len(set(names)) == len(names) == values.shape[1]
        labels, targets = parse_labels(values, official.task if official else None, names if named else None)
    splits = _read_splits(source, len(graphs))
    return Dataset(
        source.name,
        graphs,
        molecule_schema(targets.outputs),
        labels,
        replace(targets, metric=official.metric) if official else targets,
        FEATURIZER,
        splits=splits,
        groups=None if splits else parent_groups(graphs),
        table=table,
    )


def _read_graphs(source: Source) -> GraphStore:
    atoms, bonds, ends, *counts = map_threads(
        lambda file: source.matrix(file, *_MATRICES[file]), [*_MATRICES]
    )
    n_atom, n_bond = (count[:, 0].astype(np.int64) for count in counts)
    if not len(n_atom):
        raise source.error(_N_ATOM, "it lists no graphs")
    source.check_rows(_N_BOND, len(n_bond), len(n_atom), "graphs", _N_ATOM)
    source.check_rows(_ATOMS, len(atoms), n_atom.sum(), "atoms", _N_ATOM)
    source.check_rows(_BONDS, len(bonds), n_bond.sum(), "bonds", _N_BOND)
    source.check_rows(_ENDS, len(ends), n_bond.sum(), "bonds", _N_BOND)
    for file, matrix, spec in ((_ATOMS, atoms, ATOMS), (_BONDS, bonds, BONDS)):
        for column, size in enumerate(spec.vocabulary):
            check_range(matrix[:, column], size, f"{source.path(file)}: column {column + 1}")
    limits = n_atom.astype(ends.dtype).repeat(n_bond)
    for row in np.flatnonzero(np.maximum(*ends.T) >= limits)[:1]:
        raise source.error(
            _ENDS, f"row {row + 1} has atom {ends[row].max()} of a {limits[row]}-atom molecule"
        )
    return molecule_store(n_atom, n_bond, atoms, ends, bonds)


def _read_mapping(source: Source, graphs: int) -> tuple[bytes, list[str]]:
    """The table of SMILES and labels, and its header. Without one, graphs are known by their index."""
    if _MAPPING not in source.files:
        return table_of({"graph": range(graphs)}), []
    contents = source.read(_MAPPING)
    with source.blame(_MAPPING):
        text = contents.decode("utf-8-sig")
        rows = filter(None, csv.reader(io.StringIO(text, newline="")))
        header = next(rows, [])
        widths = np.fromiter(map(len, rows), int)
    source.check_rows(_MAPPING, len(widths), graphs, "graphs", _N_ATOM)
    for row in np.flatnonzero(widths != len(header))[:1]:
        raise source.error(
            _MAPPING, f"row {row + 2} has {widths[row]} cells, but the header has {len(header)}"
        )
    return text.encode(), header


def _read_splits(source: Source, graphs: int) -> dict[str, np.ndarray] | None:
    kinds = sorted({file.split("/")[1] for file in source.files if file.startswith("split/")})
    if not kinds and source.name not in OGB_SETS:
        return None
    kind = kinds[0] if len(kinds) == 1 and source.name not in OGB_SETS else "scaffold"
    files = {split: f"split/{kind}/{split}.csv.gz" for split in SPLITS}
    splits = {split: source.matrix(file, np.int64, 1)[:, 0] for split, file in files.items()}
    check_splits({source.path(files[split]): splits[split] for split in SPLITS}, graphs)
    if source.name in OGB_SETS:  # Its splits cover every graph, so any fewer rows means a truncated file.
        source.check_rows(f"split/{kind}", sum(map(len, splits.values())), graphs, "graphs", _N_ATOM)
    return splits
