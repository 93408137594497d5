import pytest

from isthmus import IsthmusError
from isthmus.models import GraphNetwork, GraphTransformer
from isthmus.training.recipes import RECIPES, Training, resolve
from training.toy import Pool


def test_a_model_alone_gets_settings_that_suit_it():
    dgl = RECIPES["dgl-tutorial"].training
    assert resolve(None, "graph-transformer", {}, {}) == (GraphTransformer(), dgl, set())
    assert resolve(None, GraphTransformer(layers=2), {}, {})[1] == dgl
    assert resolve(None, "graph-network", {}, {}) == (GraphNetwork(), Training(), set())
    assert resolve("dgl-tutorial", Pool(), {}, {}) == (Pool(), dgl, set())


def test_options_override_the_recipe_and_epochs_replace_its_steps():
    _, training, chosen = resolve(
        "jraph-tutorial", None, {"lr": "0.5"}, {"epochs": 3, "lr": 0.1, "steps": None}
    )
    assert (training.epochs, training.steps, training.lr, training.batch_size) == (3, None, 0.1, 1)
    assert chosen == {"epochs", "lr"}


def test_text_takes_the_type_of_its_field():
    text = {"steps": "2", "attention": "True", "edges_to_nodes": "max", "weight_decay": "1"}
    model, training, _ = resolve(None, None, text | {"decay_epochs": "none", "schedule": "step"}, {})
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
        resolve(None, None, settings, {})


def test_schedules():
    step = Training(lr=1.0, schedule="step", decay_epochs=2)
    assert [step.rate(epoch, epoch * 7, 35) for epoch in range(5)] == [1, 1, 0.5, 0.5, 0.25]
    assert [Training(lr=1.0).rate(0, step, 10) for step in (0, 5)] == pytest.approx([1, 0.5])
    assert RECIPES["dgl-tutorial"].training.rate(49, 6449, 6450) == 1e-3
