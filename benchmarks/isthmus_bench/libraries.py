"""Files of distinct molecules, as long as a screening library."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from isthmus.data import load_dataset
from isthmus.errors import IsthmusError
from isthmus_bench import sources
from isthmus_bench.case import Inputs

REHEARSED = 4_096
"""How many molecules the contenders of `predict` compile on, and must agree on."""

_LINKS = ("C", "N", "O", "S", "C(C)", "C(F)", "C(O)", "C(=O)")
_CHAINS = ["".join(links) + "Cl" for links in product(_LINKS, repeat=3)]  # Uncapped, some are the same chain.
# Outside brackets, a carbon with no branch, ring closure or more than one double bond has a hydrogen.
_SITE = re.compile(r"\[[^\]]*\]|(?<![=#])([Cc])(?![l\d%(#]|[-=:/\\][\d%])")


def for_featurization(data: str | None, count: int, scratch: Path) -> Inputs:
    name, smiles = _molecules(data)
    if len(smiles) < count:
        name, smiles = f"{name}, each with a chain added", substituted(smiles, count)
    chosen = [smiles[index] for index in np.random.default_rng(0).permutation(len(smiles))[:count]]
    settings = {"file": _written(scratch / "molecules.csv", chosen)}
    return Inputs(f"Graphs from {count:,} SMILES of {name}, with no cache", settings=settings, unit="pass")


def for_predict(data: str | None, count: int, model: str, settings: dict[str, str], scratch: Path) -> Inputs:
    from isthmus.training import fit

    (name, smiles), rehearsed = _molecules(data), min(count, REHEARSED)
    library = substituted(smiles, count + rehearsed)
    # The weights don't change the work, so one step of training will do.
    quietly = {"report": False, "progress": False}
    fit("sample", model, settings=settings, steps=1, out=scratch / "run", **quietly)  # type: ignore[arg-type]
    return Inputs(
        f"{model} from CSV to CSV, on {count:,} distinct molecules: those of {name}, each with a chain added",
        settings={
            "run": str(scratch / "run"),
            "file": _written(scratch / "library.csv", library[:count]),
            "other file": _written(scratch / "rehearsal.csv", library[count:]),
            "rows": count,
        },
        unit="file",
    )


def substituted(smiles: Sequence[str], count: int) -> list[str]:
    """So many molecules, each another pair of one of these and a chain in place of one of its hydrogens."""
    sites = [
        (each, ends[len(ends) // 2])
        for each in smiles
        if (ends := [site.end() for site in _SITE.finditer(each) if site[1]])
    ]
    if count > (most := len(sites) * len(_CHAINS)):
        raise IsthmusError(f"these molecules give at most {most:,} distinct ones, and {count:,} are needed")
    pairs = np.divmod(np.random.default_rng(0).choice(most, count, replace=False), len(_CHAINS))
    return [
        f"{text[:end]}({_CHAINS[chain]}){text[end:]}"
        for site, chain in zip(*pairs, strict=True)
        for text, end in [sites[site]]
    ]


def _molecules(data: str | None) -> tuple[str, list[str]]:
    """The distinct SMILES of the user's data, or of molhiv, or else of the sample that comes with RDKit."""
    for dataset in (
        [sources.users_dataset(data)] if data else [sources.dataset("ogbg-molhiv"), load_dataset("sample")]
    ):
        columns = {name.lower(): cells for name, cells in dataset.columns().items()}
        if smiles := columns.get("smiles") or dataset.smiles():
            return dataset.name, list(dict.fromkeys(each.split()[0] for each in smiles))
    raise IsthmusError(f"{dataset.name} has no SMILES")


def _written(path: Path, smiles: Sequence[str]) -> str:
    path.write_text("\n".join(["smiles", *smiles, ""]))
    return str(path)
