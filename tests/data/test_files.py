import gzip
import io

import openpyxl
import pandas as pd
import pytest
from rdkit import Chem

from isthmus import IsthmusError
from isthmus.data import ReadOptions, load_dataset, stream_dataset

pytestmark = pytest.mark.usefixtures("cache")

CLEAN = "id,smiles,y\n007,CCO,1250.5\ncafé,c1ccccc1,-2.25\n1e3,CCN,3\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(contents, name="assay.csv", **options):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return load_dataset(path, ReadOptions(**options))

    return read


def assert_clean(dataset):
    assert dataset.smiles() == ["CCO", "c1ccccc1", "CCN"]
    assert dataset.labels.tolist() == [[1250.5], [-2.25], [3]]
    assert next(iter(dataset.columns().values())) == ["007", "café", "1e3"]
    assert (dataset.rows.tolist(), dataset.unusable) == ([1, 2, 3], [])


def table():
    return pd.read_csv(io.StringIO(CLEAN), dtype={"id": str})


def sdf():
    blocks = [(row, Chem.MolToMolBlock(Chem.MolFromSmiles(row.smiles))) for row in table().itertuples()]
    return "".join(f"{row.id}{block}>  <y>  (1)\n{row.y}\n\n$$$$\n" for row, block in blocks)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


ROWS = [list(table()), *table().to_numpy().tolist()]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", CLEAN),
        ("a.CSV.gz", gzip.compress(CLEAN.encode())),
        ("a.tsv", CLEAN.replace(",", "\t")),
        ("a.csv", SEMICOLONS.replace(".", ",")),
        ("a.csv", SEMICOLONS.replace("1250.5", "1.250,5").replace("-2.25", "−2,25")),
        ("a.csv", CLEAN.replace("1250.5", '"1,250.5"')),
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", CLEAN.replace("\n", "\n\n,,\n")),
        ("a.csv", CLEAN.replace("\n", ",\n").replace("y,", "y")),
        ("a.csv", "SMILES export, May\n\n" + CLEAN),
        ("a.csv", "sep=;\nSMILES of plate 4;;\n" + SEMICOLONS),
        ("a.csv", CLEAN.replace("smiles,y", " Canonical_SMILES , Y ")),
        ("a.smi", "# plate 4\n" + CLEAN.replace(",", " ")),
        ("a.sdf", sdf()),
        ("a.sdf.gz", gzip.compress(sdf().replace("$$$$", "$$$$\n").replace("\n", "\r\n").encode())),
        ("a.xlsx", workbook(notes=[["by", "me"]], data=[["Plate 4"], [], *ROWS])),
        ("a.parquet", table().astype({"y": "float32"}).to_parquet()),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_every_way_of_saving_gives_the_same_data(read, name, contents):
    assert_clean(read(contents, name, targets="y"))


def test_a_data_frame_is_a_table():
    assert_clean(load_dataset(table()))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named_and_is_not_assumed_of_later_files(read, encoding):
    with pytest.raises(IsthmusError, match=r"assay\.csv: the file isn't UTF-8.*--encoding"):
        read(CLEAN.encode(encoding))
    dataset = read(CLEAN.encode(encoding), encoding=encoding)
    assert_clean(dataset)
    assert dataset.options == ReadOptions(targets="y", task="regression")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.sdf", "", "no records"),
        ("a.csv", "smiles,y\n", "no records"),
        ("a.csv", "CCO,1\nCCN,2\n", "no column is named SMILES.*add a header"),
        ("a.csv", "smiles,Parent SMILES\nC,C\n", "--smiles-column: 'smiles', 'Parent SMILES'"),
        ("a.csv", "smiles,a,b\nC,1,2\n", "--target; the candidates are 'a', 'b'"),
        ("a.csv", "smiles,y\nC,1\nCC,2,5\n", "row 3 has 3 cells"),
        ("a.csv", "smiles,y,note\nC,1,\nCC,2,5,\n", "row 3 has 4 cells"),
        ("a.csv", 'smiles,y\nC,"1\nCC,2\n', "line 2 has a stray or unclosed quote"),
        ("a.csv", "smiles,y\nC(,1\n", "no record is usable; in record 1, RDKit rejects"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "truncated"),
        ("a.xlsx", CLEAN, "isn't an xlsx"),
        ("a.xlsx", workbook(one=ROWS, two=ROWS), "--sheet from 'one', 'two'"),
        ("a.parquet", CLEAN, "isn't a Parquet"),
        ("a.xls", CLEAN, r"a file that ends in \.csv"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_file_that_cannot_be_read_gets_its_cause(read, name, contents, message):
    with pytest.raises(IsthmusError, match=message):
        read(contents, name)


def test_the_column_and_the_sheet_can_be_named(read):
    assert_clean(read(CLEAN.replace("smiles", "Structure"), smiles_column="structure"))
    assert_clean(read(workbook(one=ROWS[:2], two=ROWS), "a.xlsx", sheet="two"))


def test_repeated_names_lose_no_cells_and_are_no_target(read):
    contents = "smiles,y,y,z\nC,1,2,3.5\n"
    assert read(contents, targets="z").columns() == {
        "smiles": ["C"],
        "y": ["1"],
        "y (2)": ["2"],
        "z": ["3.5"],
    }
    with pytest.raises(IsthmusError, match="several columns are named 'y'"):
        read(contents, targets="y")


@pytest.mark.parametrize(
    ("name", "contents", "cells"),
    [
        ("a.csv", "smiles\nC\n\nCC\n\n", ["C", "", "CC"]),
        ("a.smi", "C\tmarsh gas\n\tnothing\nCC\n", ["marsh gas", "nothing", ""]),
        ("a.sdf", sdf().replace("  6  6  0", "  9  6  0"), ["1250.5", "-2.25", "3.0"]),
    ],
    ids=["csv", "smi", "sdf"],
)
def test_a_record_without_a_molecule_keeps_its_place_and_cells(read, tmp_path, name, contents, cells):
    assert [row for row, *_ in read(contents, name).unusable] == [2]
    (chunk,) = stream_dataset(tmp_path / name)
    assert (chunk.usable.tolist(), list(chunk.columns.values())[-1]) == ([0, 2], cells)


def test_an_edited_file_is_read_again(read):
    assert [read(f"smiles\n{smiles}\n").smiles() for smiles in ("CO", "CN")] == [["CO"], ["CN"]]
