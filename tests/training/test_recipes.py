import numpy as np
import pytest

from isthmus import IsthmusError, fit, load_dataset
from isthmus.models import GIN, GraphNetwork, GraphTransformer
from isthmus.training import recipes
from isthmus.training.recipes import RECIPES, Training, resolve, suited
from training.toy import Pool, ring, toy_data


def test_a_model_alone_gets_settings_that_suit_it():
    dgl = RECIPES["dgl-tutorial"].training
    assert resolve(None, "graph-transformer", {}, {}) == (GraphTransformer(), dgl, set())
    assert resolve(None, GraphTransformer(layers=2), {}, {})[1] == dgl
    assert resolve(None, "graph-network", {}, {}) == (GraphNetwork(), Training(), set())
    assert resolve(RECIPES["dgl-tutorial"], Pool(), {}, {}) == (Pool(), dgl, set())


def test_a_recipes_settings_belong_to_its_own_model():
    recipe = RECIPES["molecules"]
    assert resolve(recipe, "gin", {"width": 8}, {})[0] == GIN(**recipe.settings | {"width": 8})
    assert resolve(recipe, "graph-network", {}, {})[:2] == (GraphNetwork(), recipe.training)


def test_the_data_chooses_the_recipe_and_bounds_its_length(monkeypatch):
    sample = load_dataset("sample")
    assert suited(toy_data()) == ("graphs", RECIPES["graphs"])
    assert suited(sample) == ("molecules", RECIPES["molecules"])
    monkeypatch.setattr(recipes, "MANY_MOLECULES", len(sample))
    monkeypatch.setattr(
        recipes, "MOST_WORK", 7 * int(sample.graphs.n_node.sum() + sample.graphs.n_edge.sum())
    )
    name, recipe = suited(sample)
    assert (name, recipe.training.epochs) == ("many-molecules", 7)


@pytest.mark.parametrize("recipe", ["molecules", "many-molecules", "graphs"])
def test_a_default_recipe_ignores_the_order_of_the_nodes(recipe):
    kinds = [0, 3, 1, 2, 2, 0, 1, 3]
    run = fit(toy_data(), recipe=recipe, epochs=1, backend="pyg", progress=False)
    found = run.predict([ring(kinds), ring(np.roll(kinds, 3)), ring(kinds[::-1]), ring(sorted(kinds))])[:, 0]
    np.testing.assert_allclose(found[:3], found[0], atol=1e-6)
    assert abs(found[3] - found[0]) > 1e-6


def test_options_override_the_recipe_and_epochs_replace_its_steps():
    _, training, chosen = resolve(
        RECIPES["jraph-tutorial"], None, {"lr": "0.5"}, {"epochs": 3, "lr": 0.1, "steps": None}
    )
    assert (training.epochs, training.steps, training.lr, training.batch_size) == (3, None, 0.1, 1)
    assert chosen == {"epochs", "lr"}


def test_text_takes_the_type_of_its_field():
    text = {"steps": "2", "attention": "True", "edges_to_nodes": "max", "weight_decay": "1"}
    model, training, _ = resolve(
        None, "graph-network", text | {"decay_epochs": "none", "schedule": "step"}, {}
    )
    assert model == GraphNetwork(steps=2, attention=True, edges_to_nodes="max")
    assert training == Training(weight_decay=1.0, schedule="step")
    assert resolve(None, Pool(), {"hidden": "[4, 2]"}, {})[0] == Pool(hidden=(4, 2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"widht": "3"}, "unknown setting 'widht'; the model has width, .*training has .*weight_decay"),
        ({"width": "1.5"}, "width must be a whole number, not '1.5'"),
        ({"width": True}, "width must be a whole number"),
        ({"width": "0"}, "width must be .* at least 1"),
        ({"attention": "no"}, "attention must be true or false"),
        ({"schedule": "linear"}, "constant or step or cosine"),
        ({"lr": "nan"}, "lr must be finite"),
        ({"batch_size": "0"}, "batch_size must be .* at least 1"),
        ({"test_fraction": "0.9"}, "less than 1"),
        ({"decay_epochs": "3"}, "needs schedule=step"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(IsthmusError, match=message):
        resolve(None, "graph-network", settings, {})


def test_schedules():
    step = Training(lr=1.0, schedule="step", decay_epochs=2)
    assert [step.rate(epoch, epoch * 7, 35) for epoch in range(5)] == [1, 1, 0.5, 0.5, 0.25]
    assert [Training(lr=1.0).rate(0, step, 10) for step in (0, 5)] == pytest.approx([1, 0.5])
    assert RECIPES["dgl-tutorial"].training.rate(49, 6449, 6450) == 1e-3
