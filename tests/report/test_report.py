"""The report, read as a browser would read it, and checked against scikit-learn and RDKit."""

import re
import sys
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import roc_auc_score

import isthmus
from isthmus.data import Dataset, load_dataset
from isthmus.data.fingerprints import fingerprints
from isthmus.data.targets import parse_labels
from isthmus.report import Findings, baselines, render_report
from isthmus.report.scoring import interval, judge, weighted_scorer
from isthmus.training.metrics import score

HISTORY = [{"loss": 1.0, "valid": 0.5}, {"loss": 0.5, "valid": None}, {"loss": 0.4, "valid": 0.7}]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self.pieces = html, [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, data):
        self.pieces.append(data)

    def count(self, name):
        return sum(found == name for found, _ in self.elements)


def read(findings):
    page = Page(render_report(findings))
    assert not re.search(r"\b(nan|inf)\b", page.html)
    return page


def graphs(labels, **options):
    return Dataset.from_graphs([isthmus.make_graph(2, [0], [1])] * len(labels), labels, **options)


def relabelled(dataset, labels):
    labels, targets = parse_labels(labels)
    return replace(dataset, labels=labels, targets=targets)


def last_rows(dataset, predictions, scored_on="test"):
    """The findings of a run that scored as many of the last graphs as there are predictions."""
    predictions = np.array(predictions, float).reshape(-1, dataset.targets.outputs)
    fold = tuple(np.split(np.arange(len(dataset)), [len(dataset) - len(predictions)]))
    return Findings(dataset, "Title", {"Model": "toy"}, [HISTORY], [3], [fold], predictions, scored_on)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def sample():
    return load_dataset("sample")


@pytest.fixture(scope="module")
def molecules(sample):
    kept = np.random.default_rng(0).permutation(len(sample))[:200]
    small = Dataset.from_graphs(sample.graphs.take(kept), sample.labels[kept], featurizer=sample.featurizer)
    return replace(small, canonical=np.array(sample.smiles())[kept].tolist())


@pytest.mark.parametrize("metric", ["rocauc", "ap", "accuracy", "rmse"])
def test_weighted_scores_are_the_scores_of_repeated_rows(metric, random):
    labels = random.choice([0, 1, np.nan], (12, 4), p=[0.5, 0.2, 0.3])
    labels[:, 3] = np.nan
    answers = random.integers(0, 4, labels.shape).astype(float)  # With ties.
    weights = random.poisson(0.4, (12, 200))
    weights[:, 0] = 0
    names = list("abcd")
    expected = [score(metric, labels.repeat(w, 0), answers.repeat(w, 0), names).value for w in weights.T]
    found = weighted_scorer(metric, labels, answers)(weights.astype(np.float32))
    np.testing.assert_allclose(found, np.array(expected, float), atol=1e-6)


def test_the_interval_is_as_wide_as_theory_says_and_replicates_dont_narrow_it(random):
    labels = random.integers(3, size=400)
    chances = np.eye(3)[np.where(np.arange(400) < 200, labels, (labels + 1) % 3)]

    def width(copies):
        dataset = graphs(labels.repeat(copies), groups=np.arange(400).repeat(copies))
        findings = last_rows(dataset, chances.repeat(copies, 0))
        [result] = judge(findings, [baselines.Contender("model", "the model", findings.predictions)])
        return np.ptp(interval(result.resampled))

    assert width(1) == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 400), rel=0.1)
    assert width(5) == pytest.approx(width(1))


def test_a_binary_task(random):
    labels = random.integers(2, size=300)
    predictions = (labels[100:] + 2 * random.random(200)) / 3
    page = read(last_rows(graphs(np.array(["no", "yes"])[labels]), predictions))
    assert f"test split {roc_auc_score(labels[100:], predictions):#.4g} 95% interval" in page.text
    assert "from 200 labels" in page.text
    assert "Random ranking 0.5000" in page.text
    assert "The positive class is “yes”" in page.text
    assert "Precision and recall" in page.text
    assert "ingerprint" not in page.text
    assert re.search(r"Graph (\d+)", page.text)[1] == str(100 + np.abs(predictions - labels[100:]).argmax())


@pytest.mark.parametrize(
    ("slope", "rows", "claim"),
    [
        (1, 100, "The model beats the training mean."),
        (0, 100, "The model doesn't clearly beat the training mean."),
        (-1, 100, "The model does worse than the training mean."),
        (1, 5, "There is too little data to compare"),
    ],
)
def test_the_verdict(slope, rows, claim, random):
    labels = random.normal(size=400)
    predictions = slope * labels[-rows:] + 0.01 * random.normal(size=rows) + labels[:-rows].mean()
    assert claim in read(last_rows(graphs(labels), predictions)).text


def test_bounds():
    labels, relations = [2.0, 4.0, 9.0, 5.0, 5.0, 7.0, 1.0], [0, 0, -1, -1, -1, 1, 0]
    dataset = replace(graphs(labels), relations=np.array(relations, np.int8)[:, None])
    findings = last_rows(dataset, [0.0, 9.0, 20.0, 4.0])
    page = read(findings)
    assert "Model 2.500 − 2 of 3 3.000" in page.text
    assert re.findall(r"Graph \d Measured (.*?) Predicted", page.text) == ["≤ 5", "1"]
    assert "Measured at most this" in page.text
    assert "Measured at least this" in page.text
    np.testing.assert_allclose(baselines.trivial(findings).predictions, 3)


def test_a_confusion_matrix_has_a_row_for_each_true_class():
    dataset = graphs(list("abcaaabbc"))
    page = read(last_rows(dataset, np.eye(3)[[0, 0, 2, 0, 0, 2]]))
    assert "True class a a 2 1 b b 2 c c 1 Right answers" in page.text


def test_many_classes_are_capped(random):
    page = read(last_rows(graphs(np.arange(300) % 50), random.dirichlet(np.ones(50), 100)))
    assert page.count("rect") == 20 * 20
    assert "the 20 commonest of 50 classes" in page.text


def test_many_targets_with_missing_labels_and_one_class(molecules, random):
    labels = random.choice([0, 1, np.nan], (200, 40))
    labels[:, 1], labels[150:, 2], labels[:150, 3] = 0, np.nan, np.nan
    dataset, predictions = relabelled(molecules, labels), random.random((50, 40))
    page = read(last_rows(dataset, predictions))
    expected = score("rocauc", labels[150:], predictions, dataset.targets.names).value
    assert f"{expected:#.4g} 95% interval" in page.text
    assert f"from {np.isfinite(np.delete(labels[150:], 1, 1)).sum():,} labels" in page.text
    assert "one class or no labels: label_1, label_2." in page.text
    assert "the 12 of 38 targets" in page.text
    assert "16 random mixtures" in page.text
    assert page.count("figure") == 2 * 12 + 2


@pytest.mark.parametrize(
    ("labels", "rows", "scored_on", "expected"),
    [
        ([0, 1, 1, 1], 2, "test", "There is no ROC-AUC"),
        ([0, 1, None, None], 2, "test", "there is no score"),
        ([0, 1, 0, 1], 0, "valid", "there is no score"),
        ([0, 1, 0, 1], 2, "valid", "There is no test split"),
        ([0.5, 0.5, 0.5], 1, "test", "No prediction is wrong"),
        (["same"] * 3, 1, "test", "There is no ROC-AUC"),
    ],
)
def test_splits_with_little_to_score(labels, rows, scored_on, expected):
    page = read(last_rows(graphs(labels), [0.5] * rows, scored_on))
    assert expected in page.text
    assert "Training loss" in page.text


def test_folds_are_no_ranking():
    first, second = np.arange(20), np.arange(20, 40)
    findings = last_rows(graphs([0] * 15 + [1] * 20 + [0] * 5), np.linspace(0, 1, 40), "cross-validation")
    folds = {"folds": [(second, first), (first, second)], "histories": [HISTORY] * 2, "best_epochs": [1, 2]}
    assert "Random ranking 0.5000" in read(replace(findings, **folds)).text


def test_users_text_stays_text_and_nothing_is_loaded(molecules):
    text = "</title><b>IC50 < 5 & 'x' \"y\""
    labels, targets = parse_labels([[text, "z"], ["z", text]] * 100, names=[text, "other"])
    changes = {"name": text, "notes": (text,), "unusable": [(7, text, text)] * 300}
    canonical = [f"{smiles} {text}" for smiles in molecules.canonical]
    dataset = replace(molecules, labels=labels, targets=targets, canonical=canonical, **changes)
    page = read(replace(last_rows(dataset, [[0.9, 0.1]] * 50), title=text, facts={text: text}))
    assert page.text.count(text) > 400
    assert "300 records could not be used" in page.text
    assert "The first 200" in page.text
    assert page.count("b") == page.count("script") == 0
    assert not [name for name, attributes in page.elements if {"src", "href"} & set(attributes)]


def test_fingerprints_count_the_environments_that_rdkit_counts(molecules):
    generator = GetMorganGenerator(radius=2, includeRedundantEnvironments=True)
    theirs, ours = {}, {}
    matrix = fingerprints(molecules.graphs, np.arange(200), bits=2**40).tocoo()
    for row, bit, times in zip(matrix.row, matrix.col, matrix.data, strict=True):
        ours.setdefault(bit, {})[row] = times
    for row, smiles in enumerate(molecules.canonical):
        counts = generator.GetSparseCountFingerprint(Chem.MolFromSmiles(smiles)).GetNonzeroElements()
        for bit, times in counts.items():
            theirs.setdefault(bit, {})[row] = times

    def columns(found):
        return Counter(frozenset(column.items()) for column in found.values())

    assert columns(ours) == columns(theirs)


def test_the_forest_is_as_good_as_a_plain_one_on_rdkits_fingerprints(molecules):
    generator, labels = GetMorganGenerator(radius=2), molecules.labels[:, 0]
    counts = [generator.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(s)) for s in molecules.canonical]
    plain = RandomForestRegressor(random_state=0).fit(counts[:150], labels[:150]).predict(counts[150:])
    ours = baselines.forest(last_rows(molecules, np.zeros(50))).predictions[:, 0]
    errors = [np.sqrt(np.mean((each - labels[150:]) ** 2)) for each in (ours, plain, labels[:150].mean())]
    assert errors[0] < 1.1 * errors[1] < errors[2]


def test_the_forest_sees_neither_scored_labels_nor_missing_ones_as_zeros(molecules):
    labels = np.c_[molecules.labels, np.where(np.arange(200) % 2, 7.5, np.nan)]
    predictions = baselines.forest(last_rows(relabelled(molecules, labels), np.zeros(100))).predictions
    np.testing.assert_allclose(predictions[:, 1], 7.5)
    labels[150:] += 10
    again = baselines.forest(last_rows(relabelled(molecules, labels), np.zeros(100))).predictions
    np.testing.assert_array_equal(again, predictions)


def test_a_win_over_a_capped_forest_is_qualified(molecules, monkeypatch):
    monkeypatch.setattr(baselines, "MOST_FOR_BRANCHES", 40)
    page = read(last_rows(molecules, molecules.labels[150:] + 0.01))
    assert "The model beats the fingerprint forest." in page.text
    assert "A forest without the limits stated below may do better." in page.text
    assert "only 40 of the molecules" in page.text
    assert len(re.findall(r"<article>.*?<svg", page.html)) == 12


def test_without_the_chem_extra(molecules, monkeypatch):
    for name in ("sklearn", "rdkit"):
        monkeypatch.setitem(sys.modules, name, None)
    page = read(last_rows(molecules, np.zeros(50)))
    assert "There is no fingerprint forest" in page.text
    assert "the training mean" in page.text
    assert molecules.canonical[150 + molecules.labels[150:].argmax()] in page.text
