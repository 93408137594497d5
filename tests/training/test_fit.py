import numpy as np
import pytest

from isthmus import IsthmusError, get_backend, make_graph
from isthmus.data import Dataset, load_dataset
from isthmus.graph import size_of
from isthmus.training import fit, load_run
from training.toy import TINY_TRANSFORMER, Pool, excess, losses_of, quick_fit, ring, rings, toy_data

SPLITS = {"train": range(20), "valid": range(20, 30), "test": range(30, 40)}


def watched(name):
    """A backend, and the list that gets the batch and the loss of each of its training steps."""
    backend, steps = get_backend(name, "cpu"), []
    make_trainer = backend.trainer

    def trainer(*arguments):
        made = make_trainer(*arguments)
        take_step = made.step

        def step(inputs, rate):
            steps.append((inputs[0], take_step(inputs, rate)))
            return steps[-1][1]

        made.step = step
        return made

    backend.trainer = trainer
    return backend, steps


@pytest.mark.parametrize(
    ("model", "settings", "label"),
    [
        ("graph-transformer", TINY_TRANSFORMER, lambda x: (x > 0).astype(int)),
        ("graph-network", {"width": 8}, lambda x: np.sign(x).astype(int)),
    ],
)
def test_backends_agree_on_losses_and_on_each_others_runs(model, settings, label, tmp_path):
    data, losses = toy_data(label), {}
    for name in ("pyg", "jax"):
        backend, steps = watched(name)
        quick_fit(
            data, model, backend=backend, steps=10, batch_size=7, settings=settings, out=tmp_path / name
        )
        losses[name] = [float(loss) for _, loss in steps]
    assert len(losses["jax"]) == 10
    np.testing.assert_allclose(losses["jax"], losses["pyg"], rtol=1e-3)
    for writer, reader in (("pyg", "jax"), ("jax", "pyg")):
        run = load_run(tmp_path / writer)
        np.testing.assert_allclose(run.predict(data, reader), run.predict(data, "reference"), atol=1e-4)


@pytest.mark.parametrize("backend", ["pyg", "jax"])
def test_a_run_on_a_cpu_records_the_fused_kernels_that_it_used(backend, tmp_path):
    data, options = toy_data(splits={"train": range(8)}), {"steps": 1, "settings": TINY_TRANSFORMER}
    quick_fit(data, "graph-transformer", backend=backend, device="cpu", out=tmp_path, **options)
    recorded = load_run(tmp_path).record["backend"]
    assert (recorded["name"], recorded["path"]) == (backend, "fused")
    assert any("attention" in name for name in recorded["fused_operations"])


def test_a_portable_run_says_so():
    recorded = quick_fit(toy_data(), backend=get_backend("pyg", "cpu", fused=False)).record["backend"]
    assert (recorded["path"], recorded["fused_operations"]) == ("portable", [])


@pytest.mark.parametrize("backend", ["pyg", "jax"])
def test_the_same_seed_gives_the_same_bits(backend):
    options = {"backend": backend, "batch_size": 16, "settings": TINY_TRANSFORMER}
    data = toy_data(splits={"train": range(32)})
    first, again = (quick_fit(data, "graph-transformer", seed=1, **options) for _ in range(2))
    assert losses_of(first) == losses_of(again)
    assert all(value.tobytes() == again.weights[name].tobytes() for name, value in first.weights.items())


def test_another_seed_gives_other_losses_on_the_same_split():
    first, second = (quick_fit(toy_data(), seed=seed) for seed in (0, 1))
    assert losses_of(first) != losses_of(second)
    assert first.split["test"].tolist() == second.split["test"].tolist()


@pytest.mark.parametrize("members", [{}, {"folds": 2, "ensemble": 2}])
def test_jax_compiles_at_most_three_steps_however_sizes_vary(members, monkeypatch):
    monkeypatch.setattr("isthmus.training.batching.COMPILATION_ROWS", 1)
    traces = []

    class Traced(Pool):
        def forward(self, ops, scope, graph):
            traces.append(scope.training)
            return super().forward(ops, scope, graph)

    graphs = [ring([0, 3] * size) for size in range(1, 41)]
    backend, steps = watched("jax")
    data = Dataset.from_graphs(graphs, np.arange(40.0))
    quick_fit(data, Traced(), backend=backend, epochs=4, batch_size=3, **members)
    assert traces.count(True) == len({size_of(batch) for batch, _ in steps}) == 3
    assert traces.count(False) <= (3 if members else 2)


@pytest.mark.parametrize("backend", ["pyg", "jax"])
def test_a_huge_graph_and_a_last_batch_of_one_node_train(backend):
    graphs = [*rings(4), ring([1, 2] * 4500), make_graph(1, nodes=[3])]
    data = Dataset.from_graphs(graphs, [0, 1] * 3, splits={"train": range(6)})
    settings = TINY_TRANSFORMER | {"encoding_size": 0, "shuffle": False, "max_nodes": 100}
    backend, steps = watched(backend)
    run = quick_fit(data, "graph-transformer", backend=backend, batch_size=4, epochs=1, settings=settings)
    assert [batch.node_mask.sum() for batch, _ in steps][1:] == [9000, 1]
    np.testing.assert_allclose(run.predict(data, backend), run.predict(data, "reference"), atol=1e-4)


def test_the_best_validation_epoch_is_kept():
    # The validation labels have the opposite sign, so learning makes their score worse.
    data = toy_data(lambda x: x * np.repeat([1, -1, 1], [20, 10, 10]), splits=SPLITS)
    run = quick_fit(data, epochs=12, lr=0.03)
    scores = [epoch["valid"] for epoch in run.metrics["epochs"]]
    assert run.metrics["best_epoch"] == np.argmin(scores) + 1 < 12
    errors = run.predict(data, "reference") - data.labels
    for part in ("valid", "test"):
        assert run.metrics[part] == pytest.approx(np.sqrt(np.mean(errors[SPLITS[part]] ** 2)), rel=1e-4)


def test_regression_is_learned_and_reported_in_the_users_units():
    plain, scaled = (toy_data(label, count=100) for label in (lambda x: x, lambda x: 1000 * x + 50_000))
    first, second = (quick_fit(data, epochs=30, lr=0.03) for data in (plain, scaled))
    assert first.metrics["test"] < 0.2 * plain.labels.std()
    assert second.metrics["test"] == pytest.approx(1000 * first.metrics["test"], rel=0.02)
    np.testing.assert_allclose(second.predict(scaled), 1000 * first.predict(plain) + 50_000, atol=20)


def test_missing_labels_are_left_out_and_one_class_tasks_are_named():
    def label(x):
        return np.stack([np.where(np.arange(40) % 3, x > 0, np.nan), np.zeros(40)], 1)

    data = toy_data(label, names=["gappy", "never"], splits=SPLITS)
    run = quick_fit(data, epochs=1, batch_size=3, lr=1e-9)
    probabilities, labels = run.predict(data)[:20], data.labels[:20]
    expected = np.nanmean(-labels * np.log(probabilities) - (1 - labels) * np.log1p(-probabilities))
    assert losses_of(run) == [pytest.approx(expected, rel=1e-4)]
    assert run.metrics["left_out"] == {"valid": ["never"], "test": ["never"]}
    assert run.evaluate(data).left_out == ("never",)


def test_a_custom_loss_is_minimised():
    def towards_three(ops, outputs, labels):
        return (outputs - 3) * (outputs - 3)

    data = toy_data(splits={"train": range(40)})
    run = quick_fit(data, loss=towards_three, epochs=60, lr=0.03)
    assert run.predict(data).mean() == pytest.approx(1 / (1 + np.exp(-3)), abs=0.02)
    assert run.record["training"]["loss"] == "towards_three"
    assert (run.metrics["valid"], run.metrics["best_epoch"]) == (None, 60)


def test_weight_decay_reaches_the_optimiser():
    settings = {"weight_decay": 0.5, "schedule": "constant"}
    data = toy_data(splits={"train": range(40)})
    run = quick_fit(data, loss=lambda ops, outputs, labels: outputs * 0, steps=2, lr=0.2, settings=settings)
    for name, start in Pool().init(data.schema).items():
        np.testing.assert_allclose(run.weights[name], start * 0.9**2, rtol=1e-5)


def test_a_loss_that_is_not_finite_stops_the_run_and_writes_nothing(tmp_path):
    graphs = [make_graph(1, nodes=[value]) for value in (0.0, 1.0, 1e30, 3.0)]
    data = Dataset.from_graphs(graphs, [0.5, 1, 0, 1], splits={"train": range(4)})
    with pytest.raises(
        IsthmusError, match=r"the loss is inf at step 3 of epoch 1; the node features reach 1e\+30"
    ):
        quick_fit(data, batch_size=1, settings={"shuffle": False}, out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "reference"}, "can predict but not train"),
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"seed": -1}, "seed must be"),
        ({"recipe": "mine"}, "unknown recipe 'mine'; choose from molecules, .*jraph-tutorial"),
        ({"model": Pool}, "an instance of isthmus.Model"),
        ({"model": Pool(width=np.ones(2))}, "must be JSON values"),
        ({"settings": {"test_fraction": 0.3}}, "has an official split"),
        ({"loss": lambda ops, x, _: ops.log(-1 - x * x), "progress": False}, "the loss is nan at step 1 "),
        ({"data": Dataset.from_graphs([make_graph(2, nodes=[1, x]) for x in (0.0, np.nan)])}, "graph 1 of"),
        ({"split": "scaffold"}, "needs molecules"),
        ({"folds": 1}, "folds must be"),
        ({"folds": 41}, "too few distinct labelled graphs"),
        ({"folds": 2, "settings": {"test_fraction": 0.3}}, "can't be set with folds"),
        ({"patience": 2, "split": "random", "settings": {"valid_fraction": 0}}, "needs validation data"),
        ({"labels": [1]}, "labels goes with a list of graphs"),
        ({"data": rings(2), "labels": [1]}, "2 graphs, but 1 labels"),
        ({"resume": True}, "resume needs out"),
        ({"epoch": 3}, "unknown option 'epoch'"),
        ({"data": Dataset.from_graphs(rings(9))}, "no labelled graph"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    graphs = rings()
    with pytest.raises(IsthmusError, match=message):
        fit(**{"data": Dataset.from_graphs(graphs, excess(graphs), splits=SPLITS)} | options)


def test_the_jraph_recipe_takes_mutag_one_graph_a_step_in_file_order(data_root):
    data, (backend, steps) = load_dataset(data_root / "tu/MUTAG"), watched("pyg")
    run = fit(data, recipe="jraph-tutorial", backend=backend, settings={"width": 8}, progress=False)
    assert [batch.n_node.item() for batch, _ in steps] == data.graphs.n_node[np.arange(500) % 150].tolist()
    assert run.split["test"].tolist() == list(range(150, 188))
    assert (run.metrics["valid"], run.metrics["best_epoch"]) == (None, 4)
    with pytest.raises(IsthmusError, match=r"trained on MUTAG.* PROTEINS .*mean something else"):
        run.predict(data_root / "tu/PROTEINS")
