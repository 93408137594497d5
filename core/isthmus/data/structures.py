"""From a SMILES or a molblock to the one form of its molecule, or to the reason that there is none."""

from functools import cache
from typing import Any

from isthmus.errors import IsthmusError

MAX_ATOMS = 2_000
"""RDKit's time grows faster than a molecule's size, and far past this its recursion crashes."""


def read_molecule(structure: str, molblock: bool, standardize: bool) -> tuple[str, Any]:
    """The canonical SMILES, and the molecule read from it, whose atoms are thus in canonical order."""
    from rdkit import Chem

    try:
        given = Chem.MolToSmiles(_from_molblock(structure)) if molblock else structure.strip()
        molecule = _from_smiles(given)
        if ":" in given:  # Atom maps would change the canonical order.
            for atom in molecule.GetAtoms():
                atom.SetAtomMapNum(0)
            molecule = _from_smiles(Chem.MolToSmiles(molecule))
        if standardize:
            chooser, uncharger = _standardizers()
            molecule = _from_smiles(Chem.MolToSmiles(uncharger.uncharge(chooser.choose(molecule))))
        smiles = Chem.MolToSmiles(molecule)
        return smiles, molecule if smiles == given else _from_smiles(smiles)
    except (RuntimeError, Chem.MolSanitizeException) as error:
        raise IsthmusError(f"RDKit failed on the molecule: {' '.join(str(error).split())}") from None


def _from_smiles(smiles: str) -> Any:
    from rdkit import Chem

    if not smiles:
        raise IsthmusError("the SMILES is empty")
    if not (smiles.isascii() and smiles.isprintable()):  # RDKit would read up to the character and stop.
        raise IsthmusError("the SMILES has a character that no SMILES can have")
    if len(smiles) > MAX_ATOMS:
        _check_size(Chem.MolFromSmiles(smiles, sanitize=False))
    molecule = Chem.MolFromSmiles(smiles, _smiles_settings())
    if molecule is None:
        raise _rejection("SMILES", None if " " in smiles else Chem.MolFromSmiles(smiles, sanitize=False))
    return molecule


def _from_molblock(block: str) -> Any:
    from rdkit import Chem

    if block.count("\n") > MAX_ATOMS:
        _check_size(Chem.MolFromMolBlock(block, sanitize=False))
    molecule = Chem.MolFromMolBlock(block)
    if molecule is None:
        raise _rejection("molblock", Chem.MolFromMolBlock(block, sanitize=False))
    if not molecule.GetNumAtoms():
        raise IsthmusError("the molblock has no atoms")
    return molecule


def _check_size(unchecked: Any) -> None:
    if unchecked is not None and (atoms := unchecked.GetNumAtoms()) > MAX_ATOMS:
        raise IsthmusError(f"the molecule has {atoms:,} atoms, and the limit is {MAX_ATOMS:,}")


def _rejection(what: str, unchecked: Any) -> IsthmusError:
    from rdkit import Chem

    problems = [] if unchecked is None else Chem.DetectChemistryProblems(unchecked)
    cause = " ".join(problems[0].Message().split()) if problems else "its syntax is wrong"
    return IsthmusError(f"RDKit rejects the {what}: {cause}")


@cache
def _smiles_settings() -> Any:
    from rdkit import Chem

    settings = Chem.SmilesParserParams()
    settings.parseName = False  # Or "C CO" would be methane, named CO.
    return settings


@cache
def _standardizers() -> tuple[Any, Any]:
    from rdkit.Chem.MolStandardize import rdMolStandardize

    return rdMolStandardize.LargestFragmentChooser(preferOrganic=True), rdMolStandardize.Uncharger()
