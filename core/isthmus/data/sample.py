"""`sample`: the ChEMBL compounds and potencies (assay CHEMBL2321810) that come with RDKit."""

import csv
from pathlib import Path

import numpy as np

from isthmus.data.dataset import Dataset, table_of
from isthmus.data.molecules import FEATURIZER, featurize, molecule_schema, require_rdkit
from isthmus.data.parents import parent_groups
from isthmus.data.tables import Source
from isthmus.data.targets import parse_labels
from isthmus.errors import IsthmusError

_STRUCTURES, _POTENCIES = "CHEMBL2321810.smi", "CHEMBL2321810_act.csv"


def find_sample() -> Source:
    rdkit = require_rdkit()
    folder = Path(rdkit.__file__).parent / "Contrib/FreeWilson/data"
    if not folder.is_dir():
        raise IsthmusError(f"this build of RDKit lacks the sample data ({folder}): pip install rdkit has it")
    files = {file: (folder / file).read_bytes() for file in (_STRUCTURES, _POTENCIES)}
    # Features change between RDKit's releases, so its version is part of what the cache is keyed by.
    return Source("sample", str(folder), files | {"version": rdkit.__version__.encode()})


def read_sample(source: Source) -> Dataset:
    smiles, names = zip(*map(str.split, source.read(_STRUCTURES).decode().splitlines()), strict=True)
    potency = {
        row["Name"]: row["Act"] for row in csv.DictReader(source.read(_POTENCIES).decode().splitlines())
    }
    potencies = [potency[name] for name in names]
    graphs = featurize(smiles).graphs
    labels, targets = parse_labels(np.array(potencies, float), "regression", ["potency"])
    return Dataset(
        source.name,
        graphs,
        molecule_schema(targets.outputs),
        labels,
        targets,
        FEATURIZER,
        groups=parent_groups(graphs),
        table=table_of({"name": names, "smiles": smiles, "potency": potencies}),
    )
