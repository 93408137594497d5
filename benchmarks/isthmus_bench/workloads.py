"""Every workload, at each of its sizes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from isthmus.data import Dataset
from isthmus.errors import IsthmusError
from isthmus.model import Model
from isthmus.models import GraphNetwork
from isthmus.registry import model_class
from isthmus.training.settings import settings_of, updated
from isthmus_bench import inputs, libraries, sources
from isthmus_bench.case import Case, Inputs
from isthmus_bench.contenders import STANDARD_MODELS, VARIANTS, Field

TRAINING_TOLERANCE = 1e-3
"""Adam amplifies rounding wherever a gradient is near zero."""

_LAYERS = ("TransformerConv", "GATv2Conv", "GINEConv", "GCNConv", "SAGEConv")


@dataclass(frozen=True)
class Choices:
    """What the user put in place of the workloads' own data, model and sizes."""

    data: str | None = None
    model: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    batch_size: int | None = None
    graphs: int | None = None
    heads: tuple[int, int] | None = None


@dataclass(frozen=True)
class Workloads:
    choices: Choices
    entered: Field

    def cases(self) -> dict[str, Callable[[], Iterator[Case]]]:
        return {
            "train": self._train,
            "inference": self._inference,
            "epoch": self._epoch,
            "models": self._models,
            "layers": self._layers,
            "attention": self._attention,
            "sparse-attention": self._sparse_attention,
            "aggregation": self._aggregation,
            "encoding": self._encoding,
            "batching": self._batching,
            "loading": self._loading,
            "featurization": self._featurization,
            "predict": self._predict,
            "startup": self._startup,
        }

    def _train(self) -> Iterator[Case]:
        for size, default in self._batch_sizes():
            yield self._modelled("train", str(size), "step", self._model, size, _steps(size) * size, default)

    def _inference(self) -> Iterator[Case]:
        for size, default in self._batch_sizes():
            yield self._modelled(
                "inference", str(size), "batch", self._model, size, 6 * size, default=default
            )

    def _epoch(self) -> Iterator[Case]:
        own = self.choices.model or self.choices.settings
        model, size = self._model if own else ("graph-network", GraphNetwork()), self.choices.batch_size
        if self.choices.data:
            yield self._modelled("epoch", "all", "epoch", model, size or 32, None, default=True)
            return
        yield self._modelled("epoch", "mutag", "epoch", model, size or 30, 150, default=True, source="MUTAG")
        yield self._modelled("epoch", "molhiv", "epoch", model, size or 256, 1024)

    def _models(self) -> Iterator[Case]:
        size = self.choices.batch_size or 256
        for name in [self.choices.model] if self.choices.model else STANDARD_MODELS:
            model, default = self._configured(name), name in ("gin", self.choices.model)
            case = self._modelled("models", name, "step", (name, model), size, _steps(size) * size, default)
            # `train --model` has the rows of the portable path and the native modules.
            plain = [each for each in case.contenders if not each.name.endswith(VARIANTS)]
            yield replace(case, contenders=plain)

    def _layers(self) -> Iterator[Case]:
        def prepare(layer: str, count: int | None, _: Path) -> Inputs:
            batch = (self._data(), count) if count else None
            return inputs.for_layer(batch, layer, self.choices.heads or (4, 16))

        large = [] if self.choices.data else [(None, False)]
        for layer in _LAYERS:
            for count, default in [*self._batch_sizes(), *large]:
                size = f"{layer.removesuffix('Conv').lower()}-{count or 'power-law'}"
                contenders = self.entered.layers(sparse=not count and layer in ("GCNConv", "SAGEConv"))
                default = default and layer == _LAYERS[0]
                yield Case("layers", size, "layer", partial(prepare, layer, count), contenders, default)

    def _featurization(self) -> Iterator[Case]:
        count = self.choices.graphs or 8192
        prepare = partial(libraries.for_featurization, self.choices.data, count)
        yield Case("featurization", str(count), "featurization", prepare, self.entered.featurizers(), True)

    def _predict(self) -> Iterator[Case]:
        model, settings = self.choices.model or "gin", dict(self.choices.settings)
        self._configured(model)
        for index, count in enumerate([self.choices.graphs] if self.choices.graphs else [40_000, 400_000]):
            prepare = partial(libraries.for_predict, self.choices.data, count, model, settings)
            yield Case("predict", str(count), "predict", prepare, self.entered.predictors(), not index)

    def _startup(self) -> Iterator[Case]:
        size = self.choices.batch_size or 32
        for label, unit in (("predict", "batch"), ("train", "step")):
            case = self._modelled("startup", label, unit, self._model, size, size, default=True)
            yield replace(case, contenders=self.entered.cold_starts(case.contenders), cold=True)

    def _attention(self) -> Iterator[Case]:
        for size, default in self._batch_sizes():
            yield self._kernel(
                "attention", str(size), "attention", size, self.choices.heads or (8, 10), default
            )

    def _sparse_attention(self) -> Iterator[Case]:
        for index, graph in enumerate(self._graphs()):
            shapes = [(8, 10), (1, 64), (4, 32)][: 1 if index else 3]
            for number, row in enumerate([self.choices.heads] if self.choices.heads else shapes):
                size = f"{graph}-{row[0]}x{row[1]}"
                yield self._kernel(
                    "sparse-attention", size, "public_attention", graph, row, not index + number
                )

    def _aggregation(self) -> Iterator[Case]:
        heads, size = self.choices.heads or (8, 10)
        for index, graph in enumerate(self._graphs()):
            yield self._kernel("aggregation", graph, "aggregation", graph, (heads * size,), not index)

    def _encoding(self) -> Iterator[Case]:
        def prepare(count: int | None, _: Path) -> Inputs:
            return inputs.for_encoding(self._data(), count)

        for count in (self.choices.graphs or 2048, None):
            size, contenders = str(count or "all"), self.entered.data("encoding")
            yield Case("encoding", size, "encoding", partial(prepare, count), contenders, default=bool(count))

    def _batching(self) -> Iterator[Case]:
        def prepare(size: int, _: Path) -> Inputs:
            return inputs.for_batches(self._data(), inputs.drawn(self._data(), self.choices.graphs), size)

        for size, default in self._batch_sizes():
            contenders = self.entered.data("batching")
            yield Case("batching", str(size), "batching", partial(prepare, size), contenders, default)

    def _loading(self) -> Iterator[Case]:
        for name, when in (("molbace", "first"), ("molhiv", "first"), ("molhiv", "later")):
            prepare = partial(inputs.for_loading, f"ogbg-{name}", when == "first")
            contenders = self.entered.data("loading")
            yield Case("loading", f"{name}-{when}", "loading", prepare, contenders, name == "molbace")

    def _modelled(
        self,
        workload: str,
        size: str,
        unit: str,
        named: tuple[str, Model],
        batch_size: int,
        graphs: int | None,
        default: bool = False,
        source: str = "ogbg-molhiv",
    ) -> Case:
        """A pass of training if the unit is a step or an epoch, and of inference if it is a batch."""
        (name, model), training = named, unit != "batch"
        cold = workload == "startup"

        def prepare(_: Path) -> Inputs:
            data, count = self._data(source), graphs if cold else self.choices.graphs or graphs
            # MUTAG's founding recipe trains on the first graphs of the file.
            chosen = np.arange(len(data))[:count] if source == "MUTAG" else inputs.drawn(data, count)
            blind = name == "graph-transformer" and data.schema.globals.dense_width  # As its baselines are.
            timed = updated(model, {"graph_features": False} if blind else {})
            made = inputs.for_model(data, chosen, name, timed, batch_size)
            return replace(made, unit="start" if cold else unit, units=1 if unit == "epoch" else made.units)

        contenders = self.entered.models(name if _has_baselines(name, model) else None, floors=unit == "step")
        case = Case(workload, size, "training" if training else "inference", prepare, contenders, default)
        return replace(case, tolerance=TRAINING_TOLERANCE) if training else case

    def _kernel(
        self, workload: str, size: str, task: str, graph: str | int, row: tuple[int, ...], default: bool
    ) -> Case:
        """`graph` is one of `_graphs`, or a number of molecules."""

        def prepare(_: Path) -> Inputs:
            if graph == "power-law":
                return inputs.for_kernel(None, row)
            source, count = ("DD", 64) if graph == "dd" else ("ogbg-molhiv", 256)
            count = graph if isinstance(graph, int) else self.choices.batch_size or count
            return inputs.for_kernel((self._data(source), count), row)

        return Case(workload, size, task, prepare, self.entered.kernels(task), default)

    def _graphs(self) -> list[str]:
        return ["batch"] if self.choices.data else ["molecules", "dd", "power-law"]

    def _batch_sizes(self) -> list[tuple[int, bool]]:
        """Each size, and whether it is the default."""
        return [(self.choices.batch_size, True)] if self.choices.batch_size else [(32, False), (256, True)]

    def _data(self, name: str = "ogbg-molhiv") -> Dataset:
        return sources.users_dataset(self.choices.data) if self.choices.data else sources.dataset(name)

    @cached_property
    def _model(self) -> tuple[str, Model]:
        name = self.choices.model or "graph-transformer"
        return name, self._configured(name)

    def _configured(self, name: str) -> Model:
        model = model_class(name)()
        known = settings_of(model)
        if unknown := [key for key in self.choices.settings if key not in known]:
            raise IsthmusError(f"unknown setting {unknown[0]!r}; {name} has {', '.join(known) or 'none'}")
        return updated(model, self.choices.settings)


def _steps(batch_size: int) -> int:
    return int(np.clip(1536 // batch_size, 4, 16))


def _has_baselines(name: str, model: Model) -> bool:
    """Whether the baselines can build the model with these settings."""
    config, defaults = settings_of(model), settings_of(type(model)())
    if name in STANDARD_MODELS:
        return not (config["virtual_node"] or config["graph_size"]) and config["readout"] != "attention"
    sizes = {
        "graph-transformer": {"width", "heads", "layers", "expansion", "encoding_size"},
        "graph-network": {"width", "steps"},
    }
    return name in sizes and {key for key in config if config[key] != defaults[key]} <= sizes[name]
