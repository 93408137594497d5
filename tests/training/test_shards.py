"""Predicting one part of an input."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

from isthmus import IsthmusError
from isthmus.cli import main
from isthmus.data import conversion, load_dataset
from isthmus.data.shards import Shard
from isthmus.models import GIN
from isthmus.training import fit
from training.toy import assay, quick_fit, ring, rings, toy_data


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(conversion, "CHUNK_RECORDS", 8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quick_fit(assay(tmp_path_factory.mktemp("assay") / "assay.csv"), target="length", ensemble=2)


def test_shards_cover_every_record_once_and_differ_by_at_most_a_chunk():
    for total in range(0, 70, 3):
        for count in (1, 2, 3, 7, 20):
            parts = [Shard(index, count).records(total) for index in range(count)]
            assert [record for part in parts for record in part] == list(range(total))
            assert np.ptp([-(-len(part) // 8) for part in parts]) <= 1
            assert len(parts[0]) or not total


@pytest.mark.parametrize("kind", ["csv", "sdf", "frame", "dataset"])
@pytest.mark.parametrize("count", [3, 11])
def test_the_shards_join_to_the_whole(run, kind, count, tmp_path):
    data = assay(tmp_path / "in.csv", extra='bad(,"two\nlines",1\n\n=1+1,2,2')
    if kind == "sdf":
        blocks = [Chem.MolToMolBlock(Chem.MolFromSmiles("C" * n)) for n in range(1, 30)]
        blocks[-1] += "> <late>\nonly here\n\n"
        (data := tmp_path / "in.sdf").write_text("$$$$\n".join(blocks))
    elif kind != "csv":
        data = pd.read_csv(data) if kind == "frame" else load_dataset(data, run.options)
    whole = run.predict(data, "reference", out=tmp_path / "whole.csv")
    parts = [
        run.predict(data, "reference", out=tmp_path / f"{n}.csv", shard=(n, count)) for n in range(count)
    ]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    joined = b"".join((tmp_path / f"{n}.csv").read_bytes() for n in range(count))
    assert joined == (tmp_path / "whole.csv").read_bytes()


def test_a_shard_featurises_only_its_own_rows(run, tmp_path, monkeypatch):
    seen, featurize = [], conversion.featurize
    monkeypatch.setattr(
        conversion, "featurize", lambda smiles, *rest: seen.extend(smiles) or featurize(smiles)
    )
    smiles = ["C" * n for n in range(1, 41)]
    (tmp_path / "in.smi").write_text("\n".join(smiles))
    assert len(run.embed(tmp_path / "in.smi", "reference", shard="2/3")) == 8
    assert seen == smiles[32:]


@pytest.mark.parametrize("backend", ["pyg", "jax"])
def test_a_shard_that_pads_differently_still_has_the_bits_of_the_whole(backend):
    run, graphs = quick_fit(toy_data(), GIN(width=16)), rings(8) + [ring([1, 2, 0] * 100)] * 8
    parts = [replace(run).predict(graphs, backend, shard=(n, 2)) for n in range(2)]
    np.testing.assert_array_equal(np.concatenate(parts), run.predict(graphs, backend))


def test_the_command_repeats_a_shard_but_replaces_nothing_else(tmp_path, capsys):
    data, out = assay(tmp_path / "in.csv"), tmp_path / "part.csv"
    fit(
        data,
        "graph-network",
        target="length",
        steps=1,
        out=tmp_path / "run",
        report=False,
        settings={"width": 8},
    )
    command = ["predict", str(tmp_path / "run"), str(data), "--backend", "reference", "--out", str(out)]
    assert main([*command, "--shard", "1/2"]) == main([*command, "--shard", "1/2"]) == 0
    assert len(out.read_text().splitlines()) == 31
    out.write_text("my notes\n")
    assert main([*command, "--shard", "1/2"]) == 1
    assert "isn't a file of predictions" in capsys.readouterr().err
    assert out.read_text() == "my notes\n"


@pytest.mark.parametrize("shard", ["2/2", "0/0", "-1/2", "1", "a/b", (0.5, 2)])
def test_a_bad_shard_is_refused(run, shard):
    with pytest.raises(IsthmusError, match="counts from 0 to N - 1"):
        run.predict(["C"], shard=shard)
