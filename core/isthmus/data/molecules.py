"""Molecules as graphs, with the atom and bond features of the Open Graph Benchmark (Hu et al., 2020)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isthmus.data.store import GraphStore
from isthmus.errors import IsthmusError
from isthmus.schema import FeatureSpec, Schema

FEATURIZER = "ogb-molecule"

# The RDKit method behind each column, and its categories. A value that is not listed takes the last one.
_OTHER = object()
_ATOM_COLUMNS: dict[str, Sequence[object]] = {
    "GetAtomicNum": [*range(1, 119), _OTHER],
    "GetChiralTag": ["CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER", _OTHER],
    "GetTotalDegree": [*range(11), _OTHER],
    "GetFormalCharge": [*range(-5, 6), _OTHER],
    "GetTotalNumHs": [*range(9), _OTHER],
    "GetNumRadicalElectrons": [*range(5), _OTHER],
    "GetHybridization": ["SP", "SP2", "SP3", "SP3D", "SP3D2", _OTHER],
    "GetIsAromatic": [False, True],
    "IsInRing": [False, True],
}
_BOND_COLUMNS: dict[str, Sequence[object]] = {
    "GetBondType": ["SINGLE", "DOUBLE", "TRIPLE", "AROMATIC", _OTHER],
    "GetStereo": ["STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS", "STEREOANY"],
    "GetIsConjugated": [False, True],
}
ATOMS = FeatureSpec(tuple(map(len, _ATOM_COLUMNS.values())))
BONDS = FeatureSpec(tuple(map(len, _BOND_COLUMNS.values())))


def molecule_schema(outputs: int) -> Schema:
    return Schema(nodes=ATOMS, edges=BONDS, outputs=outputs)


def molecule_store(
    n_atom: np.ndarray, n_bond: np.ndarray, atoms: np.ndarray, ends: np.ndarray, bonds: np.ndarray
) -> GraphStore:
    """Graphs in which each bond, a row of `ends` and of `bonds`, is an edge followed by its reverse."""
    senders = ends.reshape(-1)
    receivers = np.empty_like(senders)
    receivers[0::2], receivers[1::2] = senders[1::2], senders[0::2]
    return GraphStore.from_arrays(
        n_atom,
        2 * n_bond,
        senders=senders,
        receivers=receivers,
        node_categories=atoms,
        edge_categories=bonds.repeat(2, axis=0),
    )


def canonical_smiles(smiles: str) -> str:
    """The one spelling of this molecule, which also fixes the order of its atoms."""
    from rdkit import Chem

    return Chem.MolToSmiles(_parse(smiles))


def featurize(canonical: Sequence[str]) -> GraphStore:
    """The graphs of these canonical SMILES."""
    counts, atoms, ends, bonds = [], [], [], []
    for smiles in canonical:
        molecule = _parse(smiles)
        its_atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
        its_bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
        counts.append((len(its_atoms), len(its_bonds)))
        atoms.append(_categories(its_atoms, _ATOM_LOOKUPS))
        bonds.append(_categories(its_bonds, _BOND_LOOKUPS))
        ends += [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in its_bonds]
    n_atom, n_bond = np.array(counts).T
    return molecule_store(n_atom, n_bond, np.vstack(atoms), np.array(ends, np.int32), np.vstack(bonds))


def _parse(smiles: str) -> Any:
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
    if molecule is None or not molecule.GetNumAtoms():
        raise IsthmusError(f"RDKit can't read the SMILES {smiles!r}")
    return molecule


class _Lookup(dict[object, int]):
    """The category of each value met so far, since spelling out an RDKit enum is slow."""

    def __init__(self, categories: Sequence[object]) -> None:
        self.categories = categories

    def __missing__(self, value: object) -> int:
        name = getattr(value, "name", value)
        self[value] = self.categories.index(name) if name in self.categories else len(self.categories) - 1
        return self[value]


_ATOM_LOOKUPS = {method: _Lookup(categories) for method, categories in _ATOM_COLUMNS.items()}
_BOND_LOOKUPS = {method: _Lookup(categories) for method, categories in _BOND_COLUMNS.items()}


def _categories(items: list[Any], lookups: dict[str, _Lookup]) -> np.ndarray:
    columns = [[lookup[getattr(item, method)()] for item in items] for method, lookup in lookups.items()]
    return np.array(columns, np.uint8).T
