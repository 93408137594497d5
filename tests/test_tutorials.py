"""The tutorials' code and commands run, and do what the pages say."""

import csv
import json
import runpy
import shlex
import shutil

import numpy as np
import pytest

from guides import DOCS, blocks, write_script
from isthmus.cli import main

CHEAP = ["--epochs", "1", "--set", "width=16"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def commands(page):
    script = "".join(code for language, code in blocks(page) if language == "console")
    return [shlex.split(line) for line in script.replace("\\\n", "").splitlines()]


def test_molecules(tmp_path, data_root, capsys):
    page = "tutorial-molecules.md"
    shutil.copyfile(data_root / "exports" / "chembl_vegfr1.csv", "chembl_vegfr1.csv")
    shutil.copyfile(data_root / "exports" / "cmet_ligands.sdf", "library.sdf")
    runpy.run_path(str(write_script(page, tmp_path / "prepare.py")))
    for program, command, *rest in commands(page):
        assert program == "isthmus"
        assert main([command, *rest, *(CHEAP if command == "train" else [])]) == 0

    printed = " ".join(capsys.readouterr().err.split())
    notes = next(code for language, code in blocks(page) if language == "text")
    assert " ".join(notes.split()) in printed

    metrics = json.loads((tmp_path / "runs/vegfr1/metrics.json").read_text())
    report = (tmp_path / "runs/vegfr1/report.html").read_text(encoding="utf-8")
    bounds = metrics["bounds"]["test"]
    assert f"<td>Model</td><td>{metrics['test']:#.4g}</td>" in report
    assert f"<td>{bounds['kept']} of {bounds['labels']}</td><td>{bounds['exact']:#.4g}</td>" in report
    assert "Fingerprint forest" in report

    with open("scored.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    [column] = [name for name in rows[0] if name.startswith("pred_")]
    assert f"`{column}`" in (DOCS / page).read_text(encoding="utf-8")
    assert len(rows) == 24
    assert all(2 < float(row[column]) < 10 for row in rows)


def test_graphs(tmp_path):
    names = runpy.run_path(str(write_script("tutorial-graphs.md", tmp_path / "tutorial.py")))
    run = names["run"]
    report = (tmp_path / "runs/families/report.html").read_text(encoding="utf-8")
    assert f"<td>Model</td><td>{run.metrics['test']:#.4g}</td>" in report
    assert "The model beats the commonest class." in report
    assert names["predicted"] == list(names["families"])
    np.testing.assert_allclose(names["chances"].sum(1), 1, rtol=1e-5)
    assert len(names["vectors"]) == 3
