import csv
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rdkit import Chem
from rdkit.Chem import AllChem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from isthmus.data import ReadOptions, conversion, load_dataset, stream_dataset
from isthmus.data.cache import digest

pytestmark = pytest.mark.usefixtures("cache")

AWKWARD = [
    "C[C@H](N)C(=O)O",
    "C/C=C\\C(=O)[O-].[Na+]",
    "[CH3]",
    "C",
    "*c1ccccc1",
    "[2H]C([2H])Cl",
    "CN(=O)=O",
    "F[Pt@SP1](Cl)(Br)I",
    "O=C1NC=CC=C1",
    "N->[Cu+2]<-N",
]


def contents(dataset):
    return digest(*dataset.graphs.arrays().values())


def column(path, name):
    with path.open() as file:
        return [row[name] for row in csv.DictReader(file)]


def assert_like_ogb(dataset, spellings):
    from ogb.utils import smiles2graph

    assert dataset.smiles() == [Chem.CanonSmiles(smiles) for smiles in spellings]
    for index, smiles in enumerate(dataset.smiles()):
        ours, theirs = dataset.graphs.take([index]), smiles2graph(smiles)
        assert_array_equal(ours.nodes.categories, theirs["node_feat"])
        assert_array_equal(ours.edges.categories, theirs["edge_feat"])
        assert_array_equal([ours.senders, ours.receivers], theirs["edge_index"])


def test_awkward_molecules_have_the_features_of_ogb():
    assert_like_ogb(load_dataset(AWKWARD), AWKWARD)


def test_workers_give_the_features_of_ogb(data_root, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    spellings = column(data_root / "molecules/BBBP.csv", "smiles")[::2]
    dataset = load_dataset(spellings)
    assert_like_ogb(dataset, [spellings[row - 1] for row in dataset.rows])
    assert [row for row, *_ in dataset.unusable] == [
        row for row, smiles in enumerate(spellings, 1) if Chem.MolFromSmiles(smiles) is None
    ]


def test_spelling_changes_nothing(tmp_path):
    drugs = ["C[C@H](N)C(=O)Oc1ccccc1", "C/C=C/c1ccc[nH]1", "O=C1C[C@@H]2CC[C@H](O)N12"]
    molecules = [Chem.MolFromSmiles(smiles) for smiles in drugs]
    expected = contents(load_dataset(drugs))
    for seed in range(1, 4):
        random = [Chem.MolToRandomSmilesVect(molecule, 1, seed)[0] for molecule in molecules]
        assert contents(load_dataset(random)) == expected
    explicit = [Chem.MolToSmiles(Chem.AddHs(molecule), kekuleSmiles=True) for molecule in molecules]
    assert contents(load_dataset(explicit)) == expected
    assert contents(load_dataset(["[CH3:7][C@H]([NH2:2])C(=O)Oc1ccccc1", *drugs[1:]])) == expected
    with Chem.SDWriter(tmp_path / "3d.sdf") as writer:
        for molecule in map(Chem.AddHs, molecules):
            AllChem.EmbedMolecule(molecule, randomSeed=1)
            order = np.random.default_rng(0).permutation(molecule.GetNumAtoms())
            writer.write(Chem.RenumberAtoms(molecule, order.tolist()))
    assert contents(load_dataset(tmp_path / "3d.sdf")) == expected


def test_unusable_molecules_keep_their_place():
    causes = {"": "empty", "C(": "syntax", "C CO": "syntax", "CCé": "character", "CN(C)(C)(C)C": "valence"}
    spellings = ["CC", *causes, "C" * 100_000, "CCC"]
    (chunk,) = stream_dataset(spellings)
    assert (chunk.usable.tolist(), chunk.dataset.smiles()) == ([0, 7], ["CC", "CCC"])
    assert chunk.columns == {"smiles": spellings}
    for error, cause in zip(chunk.errors[1:-1], [*causes.values(), "limit is 2,000"], strict=True):
        assert cause in error
    (chunk,) = stream_dataset(["C("])
    assert (len(chunk.dataset), chunk.dataset.schema) == (0, load_dataset(["C"]).schema)


def test_salts_are_stripped_only_when_asked():
    salts = ["CC(=O)[O-].[Na+]", "C[NH3+].[Cl-]"]
    kept, options = load_dataset(salts), ReadOptions(standardize=True)
    assert kept.graphs.n_node.tolist() == [5, 3]
    for data in (salts, kept):
        stripped = load_dataset(data, options)
        assert (contents(stripped), stripped.options.standardize) == (
            contents(load_dataset(["CC(=O)O", "CN"])),
            True,
        )
        assert contents(next(stream_dataset(data, options)).dataset) == contents(stripped)


def test_forms_of_a_compound_share_a_parent_and_a_scaffold():
    compounds = [
        [
            "CC(N)C(=O)O",
            "C[C@H]([NH3+])C(=O)O.[Cl-]",
            "[Na+].CC(N)C(=O)[O-]",
            "CC(N)C(=O)O[Na]",
            "[2H]C(C)(N)C(=O)O",
        ],
        ["O=c1cccc[nH]1", "Oc1ccccn1", "O=C1CC=CC=N1"],
        ["c1ccccc1"],
        ["C1CCCCC1"],
        ["CN", "CN.OS(=O)(=O)O"],
        ["[H+]"],
    ]
    dataset = load_dataset([form for forms in compounds for form in forms])
    expected = np.repeat(range(len(compounds)), [len(forms) for forms in compounds])
    assert_array_equal(dataset.groups[:, None] == dataset.groups, expected[:, None] == expected)
    assert len(set(zip(expected, dataset.scaffolds(), strict=True))) == len(compounds)


def test_scaffolds_never_divide_one_of_rdkit():
    dataset = load_dataset("sample")
    theirs, ours = [MurckoScaffoldSmiles(smiles) for smiles in dataset.smiles()], dataset.scaffolds()
    assert len(set(zip(theirs, ours, strict=True))) == len(set(theirs))
    assert len(set(ours)) > 0.9 * len(set(theirs))


def test_loading_is_cached_and_streaming_is_not(cache, monkeypatch):
    list(stream_dataset(AWKWARD))
    assert not cache.exists()
    first = load_dataset(AWKWARD)
    monkeypatch.setattr(conversion, "featurize", None)
    again = load_dataset(AWKWARD)
    assert (again.fingerprint, again.smiles()) == (first.fingerprint, first.smiles())


def test_streaming_reads_no_further_than_it_must(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "CHUNK_RECORDS", 100)
    path = tmp_path / "many.smi"
    path.write_text("".join(f"{'C' * (row % 5)}O {row:0200}\n" for row in range(950)))
    chunks = list(stream_dataset(path))
    assert [int(name) for chunk in chunks for name in chunk.columns["name"]] == list(range(950))
    assert_array_equal(np.hstack([chunk.dataset.graphs.n_node for chunk in chunks]), np.arange(950) % 5 + 1)
    assert chunks[0].progress < 0.2 < chunks[-1].progress == 1


def test_workers_do_not_run_an_unguarded_script_again(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    script = tmp_path / "script.py"
    script.write_text("from isthmus.data import *; print('once', len(load_dataset(['CCO'] * 1000)))")
    result = subprocess.run([sys.executable, "-W", "error", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("once 1000\n", "")


@pytest.mark.parametrize(
    ("file", "target", "records", "unusable"),
    [
        ("molecules/ESOL_delaney-processed.csv", "measured log solubility in mols per litre", 1128, 0),
        ("exports/chembl_vegfr1.csv", "pChEMBL Value", 2390, 33),
        ("exports/biogen_logS.csv", "logS", 2173, 0),
        ("exports/cmet_ligands.sdf", "r_exp_dg", 24, 0),
        ("exports/first_5K.smi", (), 4999, 8),
    ],
)
def test_real_files_load_and_stream(data_root, file, target, records, unusable):
    dataset = load_dataset(data_root / file, ReadOptions(targets=target))
    errors = [error for chunk in stream_dataset(data_root / file, dataset.options) for error in chunk.errors]
    assert (len(errors), len(dataset.unusable)) == (records, unusable)
    assert [row for row, error in enumerate(errors, 1) if error] == [row for row, *_ in dataset.unusable]
    assert len(dataset) == (1075 if "chembl" in file else records - unusable)
