"""Every workload, at each of its sizes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from isthmus.data import Dataset
from isthmus.errors import IsthmusError
from isthmus.model import Model
from isthmus.models import GraphNetwork, GraphTransformer
from isthmus.registry import model_class
from isthmus.training.settings import settings_of, updated
from isthmus_bench import inputs, sources
from isthmus_bench.case import Case, Inputs
from isthmus_bench.contenders import Field

TRAINING_TOLERANCE = 1e-3
"""Adam amplifies rounding wherever a gradient is near zero."""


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
            "attention": self._attention,
            "sparse-attention": self._sparse_attention,
            "aggregation": self._aggregation,
            "encoding": self._encoding,
            "batching": self._batching,
            "loading": self._loading,
            "startup": self._startup,
        }

    def _train(self) -> Iterator[Case]:
        for size, default in self._batch_sizes():
            steps = int(np.clip(1536 // size, 4, 16))
            yield self._modelled("train", str(size), "step", self._model, size, steps * size, default=default)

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
            made = inputs.for_model(data, chosen, name, model, batch_size)
            return replace(made, unit="start" if cold else unit, units=1 if unit == "epoch" else made.units)

        contenders = self.entered.models(name if _has_baselines(model) else None, floors=unit == "step")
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
        model = model_class(name)()
        known = settings_of(model)
        if unknown := [key for key in self.choices.settings if key not in known]:
            raise IsthmusError(f"unknown setting {unknown[0]!r}; {name} has {', '.join(known) or 'none'}")
        return name, updated(model, self.choices.settings)


def _has_baselines(model: Model) -> bool:
    """Whether the model is a founding one at some size, with no other option changed."""
    sizes = {
        GraphTransformer: ("width", "heads", "layers", "expansion", "encoding_size"),
        GraphNetwork: ("width", "steps"),
    }
    kind = type(model)
    return kind in sizes and model == kind(**{size: getattr(model, size) for size in sizes[kind]})
