"""Training settings, and the recipes that name a model together with them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from isthmus.data.dataset import Dataset
from isthmus.data.molecules import FEATURIZER
from isthmus.errors import IsthmusError
from isthmus.model import Model
from isthmus.models.settings import require_at_least
from isthmus.optimizer import Schedule
from isthmus.registry import model_class
from isthmus.training.provenance import registered_name
from isthmus.training.settings import settings_of, updated


@dataclass(frozen=True)
class Training:
    epochs: int = 50
    steps: int | None = None  # If given, it sets the length of the run instead of `epochs`.
    patience: int | None = None  # Stop after so many epochs with no better validation score.
    batch_size: int = 32
    max_nodes: int = 32_768  # A batch ends early rather than pass either bound.
    max_edges: int = 131_072
    shuffle: bool = True
    lr: float = 1e-3
    weight_decay: float = 0.0  # Above zero, Adam becomes AdamW.
    schedule: Literal["constant", "step", "cosine"] = "cosine"
    decay_epochs: int | None = None  # Between the step schedule's drops; by default, the whole run.
    decay_factor: float = 0.5
    precision: Literal["float32", "bfloat16"] = "float32"  # Of the linear maps in training.
    split: Literal["scaffold", "random", "ordered"] | None = None  # By default, what suits the data.
    folds: int | None = None
    ensemble: int = 1  # Models, of consecutive seeds, for each fold or for the one split.
    split_seed: int = 0  # Apart from the run's seed, so that runs of any seed share one test split.
    valid_fraction: float = 0.1
    test_fraction: float = 0.1

    def __post_init__(self) -> None:
        optional = [name for name in ("steps", "patience", "decay_epochs") if getattr(self, name) is not None]
        require_at_least(self, 1, "epochs", "batch_size", "max_nodes", "max_edges", "ensemble", *optional)
        if self.folds is not None:
            require_at_least(self, 2, "folds")
        require_at_least(self, 0, "split_seed")
        for name in ("lr", "weight_decay", "decay_factor", "valid_fraction", "test_fraction"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise IsthmusError(f"{name} must be finite and not negative, not {value}")
        if self.lr == 0:
            raise IsthmusError("lr must be above zero")
        if self.valid_fraction + self.test_fraction >= 1:
            raise IsthmusError("valid_fraction and test_fraction must add up to less than 1")
        if self.decay_epochs and self.schedule != "step":
            raise IsthmusError(f"decay_epochs needs schedule=step, but the schedule is {self.schedule}")

    def rate(self, epoch: int, step: int, total_steps: int) -> float:
        """The learning rate at this epoch and step of the run, both counted from zero."""
        if self.decay_epochs:
            return Schedule(self.lr, self.schedule, self.decay_epochs, self.decay_factor)(epoch)
        return Schedule(self.lr, self.schedule, total_steps, self.decay_factor)(step)


class Recipe(NamedTuple):
    model: str
    training: Training
    settings: Mapping[str, Any] = {}  # Of the model.


RECIPES = {
    "molecules": Recipe(
        "gin", Training(epochs=100), {"layers": 4, "dropout": 0.1, "encoding_size": 16, "graph_size": True}
    ),
    "many-molecules": Recipe(
        "gin",
        Training(epochs=40, batch_size=128),
        {"width": 64, "layers": 4, "dropout": 0.3, "encoding_size": 16, "readout": "max"},
    ),
    # Without a residual, features of any scale pass through a norm.
    "graphs": Recipe(
        "gin",
        Training(epochs=100, lr=3e-3),
        {"width": 64, "dropout": 0.1, "residual": False, "graph_size": True},
    ),
    "dgl-tutorial": Recipe("graph-transformer", Training(batch_size=256, schedule="step")),
    "jraph-tutorial": Recipe(
        "graph-network",
        Training(
            steps=500,
            batch_size=1,
            shuffle=False,
            lr=1e-4,
            schedule="constant",
            split="ordered",
            valid_fraction=0.0,
            test_fraction=38 / 188,
        ),
    ),
}
_TRAINING_OF = {"graph-transformer": RECIPES["dgl-tutorial"].training}

MANY_MOLECULES = 10_000
MOST_WORK = 150_000_000
"""Nodes and edges, times epochs, for a recipe that the user didn't name: a few minutes on two cores."""


def suited(dataset: Dataset) -> tuple[str, Recipe]:
    """The recipe for this data, and its name. None of these depends on the order of the nodes."""
    name = "graphs"
    if dataset.featurizer.startswith(FEATURIZER):
        name = "many-molecules" if len(dataset) >= MANY_MOLECULES else "molecules"
    recipe, rows = RECIPES[name], int(dataset.graphs.n_node.sum() + dataset.graphs.n_edge.sum())
    epochs = min(recipe.training.epochs, max(MOST_WORK // max(rows, 1), 3))
    return name, recipe._replace(training=replace(recipe.training, epochs=epochs))


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise IsthmusError(f"unknown recipe {name!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]


def resolve(
    recipe: Recipe | None,
    model: str | Model | None,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
    earlier: Model | None = None,
) -> tuple[Model, Training, set[str]]:
    """The recipe's model and training, overridden by `model`, then `settings`, then the `options` given.

    Also returns the training settings that the user chose. Fine-tuning must keep the `earlier` model.
    """
    if earlier is not None and model in (None, registered_name(earlier)):
        model = earlier
    if recipe and model in (None, recipe.model):
        model = model_class(recipe.model)(**recipe.settings)
    if isinstance(model, str):
        model = model_class(model)()
    if not isinstance(model, Model):
        raise IsthmusError(f"model must be a name or an instance of isthmus.Model, not {model!r}")
    training = recipe.training if recipe else _TRAINING_OF.get(registered_name(model) or "", Training())

    model_keys = list(settings_of(model))
    # `steps` is left to its own option, because a model may have steps of message passing.
    training_keys = [key for key in settings_of(training) if key not in (*model_keys, "steps")]
    if unknown := [key for key in settings if key not in model_keys + training_keys]:
        raise IsthmusError(
            f"unknown setting {', '.join(map(repr, unknown))}; the model has "
            f"{', '.join(model_keys) or 'none'}; training has {', '.join(training_keys)}"
        )
    changes = {key: value for key, value in settings.items() if key in training_keys}
    changes |= {key: value for key, value in options.items() if value is not None}
    if "epochs" in changes and "steps" in changes:
        raise IsthmusError("give epochs or steps, not both")
    training = replace(training, steps=None) if "epochs" in changes else training
    model = updated(model, {key: value for key, value in settings.items() if key in model_keys})
    if earlier is not None and model != earlier:
        raise IsthmusError(f"fine-tuning keeps the earlier run's model, {earlier}, so it can't be {model}")
    return model, updated(training, changes), set(changes)
