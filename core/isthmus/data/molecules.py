"""Molecules as graphs, with the atom and bond features of the Open Graph Benchmark (Hu et al., 2020)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isthmus.data.records import Converted
from isthmus.data.store import GraphStore
from isthmus.data.structures import read_molecule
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
# These columns are the same throughout a molecule whose SMILES has none of their marks.
_MARKS = {"GetChiralTag": "@", "GetFormalCharge": "[", "GetNumRadicalElectrons": "[", "GetStereo": "/\\"}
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


def require_rdkit() -> Any:
    try:
        import rdkit
    except ImportError:
        raise IsthmusError('molecules need RDKit: pip install ".[chem]", or pip install rdkit') from None
    return rdkit


def canonical_smiles(smiles: str) -> str:
    """The one spelling of this molecule, or the given one if RDKit rejects it."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
    return smiles if molecule is None else Chem.MolToSmiles(molecule)


def featurize(structures: Sequence[str], molblocks: bool = False, standardize: bool = False) -> Converted:
    """The graphs of these SMILES or molblocks. Each is that of its canonical SMILES."""
    require_rdkit()
    from rdkit import Chem, rdBase

    atoms, bonds = _Columns(Chem.Atom, _ATOM_COLUMNS), _Columns(Chem.Bond, _BOND_COLUMNS)
    errors, spellings = [], []
    begins: list[int] = []
    ends: list[int] = []
    with rdBase.BlockLogs():
        for structure in structures:
            try:
                smiles, molecule = read_molecule(structure, molblocks, standardize)
            except IsthmusError as error:
                errors.append(str(error))
                continue
            errors.append("")
            spellings.append(smiles)
            # Indexing is several times as fast as `GetAtoms` and `GetBonds`.
            its_bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
            atoms.add(list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))), smiles)
            bonds.add(its_bonds, smiles)
            begins += map(Chem.Bond.GetBeginAtomIdx, its_bonds)
            ends += map(Chem.Bond.GetEndAtomIdx, its_bonds)
    n_atom, n_bond = np.array(atoms.counts, np.int32), np.array(bonds.counts, np.int32)
    pairs = np.array([begins, ends], np.int32).T
    return Converted(molecule_store(n_atom, n_bond, atoms.matrix(), pairs, bonds.matrix()), errors, spellings)


class _Columns:
    """Collects what RDKit says of atoms or bonds, a column at a time so that the loops run in C."""

    def __init__(self, kind: type, columns: dict[str, Sequence[object]]) -> None:
        self.counts: list[int] = []
        self.columns = [
            (getattr(kind, method), _Lookup(categories).__getitem__, _MARKS.get(method), bytearray())
            for method, categories in columns.items()
        ]

    def add(self, items: list[Any], smiles: str) -> None:
        self.counts.append(len(items))
        for method, category, marks, column in self.columns:
            if items and marks and not any(map(smiles.__contains__, marks)):
                column.extend(bytes([category(method(items[0]))]) * len(items))
            else:
                column.extend(map(category, map(method, items)))

    def matrix(self) -> np.ndarray:
        return np.stack([np.frombuffer(column, np.uint8) for *_, column in self.columns], axis=1)


class _Lookup(dict[object, int]):
    """The category of each value met so far, since spelling out an RDKit enum is slow."""

    def __init__(self, categories: Sequence[object]) -> None:
        self.categories = categories

    def __missing__(self, value: object) -> int:
        name = getattr(value, "name", value)
        self[value] = self.categories.index(name) if name in self.categories else len(self.categories) - 1
        return self[value]
