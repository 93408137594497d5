import sys

import numpy as np
import pytest

from isthmus.training.metrics import Score, score


@pytest.fixture
def evaluator(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # Or importing ogb would contact the network.
    from ogb.graphproppred import Evaluator

    return Evaluator


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("metric", "name"),
    [("rocauc", "ogbg-moltox21"), ("ap", "ogbg-molpcba"), ("rmse", "ogbg-molesol"), ("accuracy", "ogbg-ppa")],
)
def test_metrics_equal_ogbs_with_ties_gaps_and_one_class_tasks(evaluator, metric, name, seed):
    oracle, rng = evaluator(name), np.random.default_rng(seed)
    shape = (60, oracle.num_tasks)
    labels = rng.normal(size=shape) if metric == "rmse" else (rng.random(shape) < 0.3).astype(float)
    predictions = rng.normal(size=shape).round(0 if metric == "accuracy" else seed)
    if oracle.num_tasks > 1:
        labels[:, 1], labels[:, 2] = 0, np.nan
    labels[rng.random(shape) < 0.2] = np.nan
    (expected,) = oracle.eval({"y_true": labels, "y_pred": predictions}).values()
    assert score(metric, labels, predictions, range(shape[1])).value == pytest.approx(expected, abs=1e-12)


def test_tasks_that_cannot_be_scored_are_named():
    labels = np.array([[0, 1, np.nan], [1, 1, np.nan]])
    result = score("rocauc", labels, np.array([[0.0, 0, 0], [1, 1, 1]]), ["mixed", "ones", "blank"])
    assert result == ("rocauc", 1.0, ("ones", "blank"), None)
    assert "ones, blank" in str(result)
    assert score("rocauc", labels[:, 1:2], labels[:, :1], ["ones"]).value is None


def test_lower_is_better_only_for_errors():
    assert Score("rmse", 1.0).beats_or_ties(Score("rmse", 2.0))
    assert not Score("rocauc", 0.6).beats_or_ties(Score("rocauc", 0.7))
