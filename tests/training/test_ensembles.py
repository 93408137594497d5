"""Folds, seeds, fine-tuning and embeddings."""

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

from isthmus import IsthmusError, make_graph
from isthmus.data import Dataset
from isthmus.training import load_run
from training.toy import TINY_TRANSFORMER, Pool, excess, quick_fit, read_csv, rings, same_bits, toy_data


def numbers(**options):
    return toy_data(lambda x: x + 0.5, **options)


@pytest.fixture(scope="module")
def learned():
    return quick_fit(numbers(count=100), epochs=20, lr=0.03)


def test_a_cross_validated_run_is_scored_out_of_fold_only(tmp_path):
    data = numbers()
    trained = quick_fit(data, folds=3, out=tmp_path)
    run = load_run(tmp_path, Pool)
    assert same_bits(run, trained)
    each, out_of_fold = run.predict_each(data), np.full((40, 1), np.nan)
    for fold, member, predictions in zip(run.folds, run.members, each, strict=True):
        out_of_fold[fold["test"]] = predictions[fold["test"]]
        assert member.task.mean[0] == pytest.approx(data.labels[fold["train"]].mean())
    own, expected = run.evaluate(data), root_mean_squared_error(data.labels, out_of_fold)
    assert (own.split, own.graphs) == ("folds", 40)
    assert [own.score, run.metrics["test"]] == pytest.approx([expected] * 2, rel=1e-5)
    assert expected != pytest.approx(root_mean_squared_error(data.labels, each.mean(0)), rel=1e-3)
    last = run.folds[2]["test"]
    assert run.metrics["folds"][2] == pytest.approx(root_mean_squared_error(data.labels[last], each[2, last]))
    with pytest.raises(IsthmusError, match="3 models"):
        _ = run.weights


def test_seeds_predict_as_the_mean_of_lone_runs_with_a_spread(tmp_path):
    data = toy_data()
    lone = np.array([quick_fit(data, seed=seed).predict(data)[:, 0] for seed in (5, 6, 7)])
    quick_fit(data, seed=5, ensemble=3).predict(data, out=tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose([float(row["pred_label"]) for row in rows], lone.mean(0), rtol=1e-6)
    np.testing.assert_allclose([float(row["spread_label"]) for row in rows], lone.std(0, ddof=1), rtol=1e-6)


def test_fine_tuning_on_the_same_target_starts_from_every_weight(learned):
    other = numbers(seed=1)
    tuned = quick_fit(other, start=learned, steps=1, lr=1e-12)
    for name, value in learned.weights.items():
        np.testing.assert_allclose(tuned.weights[name], value, atol=1e-9)
    assert (tuned.record["start"]["same_targets"], tuned.record["start"]["test_overlap"]) == (True, 0)


@pytest.mark.parametrize("label", [lambda x: np.sign(x).astype(int), lambda x: (x > 0).astype(int)])
def test_new_targets_get_a_new_output_layer_and_the_overlap_is_counted(learned, label, capsys):
    graphs = [rings(100)[index] for index in learned.split["train"][:3]] + rings(20, seed=1)
    data = Dataset.from_graphs(
        graphs, label(excess(graphs)), splits={"train": range(5, 23), "test": range(5)}
    )
    tuned = quick_fit(data, start=learned, steps=1, lr=1e-12, progress=True)
    for name, value in tuned.weights.items():
        expected = Pool().init(data.schema) if name.startswith("head.1") else learned.weights
        np.testing.assert_allclose(value, expected[name], atol=1e-9)
    assert "trained on 3 of the 5 test graphs" in capsys.readouterr().err
    assert tuned.overlap(data, np.arange(23)) == 21


def test_fine_tuning_refuses_another_model_or_other_features(learned):
    with pytest.raises(IsthmusError, match="keeps the earlier run's model"):
        quick_fit(numbers(), start=learned, settings={"width": 4})
    with pytest.raises(IsthmusError, match="the run expects nodes"):
        quick_fit(Dataset.from_graphs([make_graph(1, nodes=[x]) for x in (0.5, 1.5)], [0, 1]), start=learned)


@pytest.mark.parametrize(
    ("model", "settings", "head"),
    [
        ("graph-network", {"width": 8}, ["steps.0.globals.output"]),
        ("graph-network", {"width": 8, "update_globals": False}, ["head"]),
        ("graph-transformer", TINY_TRANSFORMER, ["head.0", "head.1", "head.2"]),
    ],
)
def test_an_embedding_is_what_the_head_reads(model, settings, head):
    data = toy_data()
    run = quick_fit(data, model, settings=settings, steps=1)
    x = embeddings = run.embed(data, "reference")
    assert embeddings.shape == (40, settings["width"])
    for index, name in enumerate(head):
        x = (np.maximum(x, 0) if index else x) @ run.weights[f"{name}.weight"] + run.weights[f"{name}.bias"]
    np.testing.assert_allclose(1 / (1 + np.exp(-x)), run.predict(data, "reference"), atol=1e-9)
    for backend in ("pyg", "jax"):
        np.testing.assert_allclose(run.embed(data, backend), embeddings, atol=1e-4, rtol=1e-4)
