"""Who can compete, and how each one's process is started."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Literal

Kind = Literal["isthmus", "baseline", "floor"]
"""A floor does only part of the work, to show a limit. It has no outputs, and no ratio is taken to it."""

TUNED_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_THRESHOLD_": "2000000000",
    "MALLOC_ARENA_MAX": "1",
}
"""Makes glibc keep freed pages, instead of mapping and zeroing them again on every step."""

_FRAMEWORKS = {"pyg": ("torch_geometric",), "jax": ("jraph", "haiku", "optax")}
_FORKED = {
    ("torch_geometric",): ("torch_geometric",),
    ("jraph", "haiku", "optax"): ("jraph", "jax"),
    ("dgl",): ("dgl",),
}
"""What a nursery imports, for contenders that need any of some packages. Importing `ogb` starts a thread."""

STANDARD_MODELS = ("gcn", "sage", "gin", "gatv2", "gated-gcn", "gps")
VARIANTS = ("-portable", "-module")
"""How the names end of the rows in which Isthmus doesn't run as it does by default."""


@dataclass(frozen=True)
class Contender:
    name: str
    kind: Kind
    module: str  # It has a function for each task that the contender enters.
    needs: tuple[str, ...] = ()  # Packages, by import name.
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    python: str | None = None  # Another environment's interpreter.
    remark: str = ""
    default: bool = True  # Whether it runs when none is named.

    def why_missing(self) -> str | None:
        absent = [] if self.python else [package for package in self.needs if not find_spec(package)]
        return f"{absent[0]} is not installed" if absent else None

    @property
    def frameworks(self) -> tuple[str, ...]:
        return next((imports for imports, needs in _FORKED.items() if set(needs) & set(self.needs)), ())

    def tuned(self) -> "Contender":
        environment = self.environment | TUNED_ALLOCATOR
        return replace(self, name=f"{self.name}+malloc", environment=environment, remark=", tuned allocator")


def _baseline(name: str, module: str, *needs: str, default: bool = True, **options: Any) -> Contender:
    return Contender(name, "baseline", f"isthmus_bench.baselines.{module}", needs, options, default=default)


def _ours(name: str, module: str, backend: str | None = None, **options: Any) -> Contender:
    needs = _FRAMEWORKS.get(backend or "", ())
    options["backend"] = backend
    return Contender(f"isthmus{name}", "isthmus", f"isthmus_bench.ours.{module}", needs, options)


@dataclass(frozen=True)
class Field:
    """The contenders for each kind of work."""

    backends: Sequence[str] = ("pyg", "jax")
    dgl_python: str | None = None
    device: str = "cpu"

    def models(self, model: str | None, floors: bool) -> list[Contender]:
        """`model` is the one that the baselines are to build, if they can."""
        entered = self._paths("models", self.backends) + self._modules()
        if model in STANDARD_MODELS:
            return entered + self._baselines("pyg", "pyg-compiled")
        if model == "graph-network":
            return entered + self._baselines("pyg", "pyg-compiled", "jraph")
        if model == "graph-transformer":
            entered += self._baselines("pyg", "pyg-compiled", "torch-scatter", "jraph", "dgl")
            return entered + (self._products() if floors else [])
        return entered

    def cold_starts(self, contenders: list[Contender]) -> list[Contender]:
        """Each library as it comes, with no variants."""
        plain = {"pyg", "jraph", "dgl", *(f"isthmus-{backend}" for backend in self.backends)}
        return [contender for contender in contenders if contender.name in plain]

    def kernels(self, task: str) -> list[Contender]:
        ours = self._paths("kernels", [backend for backend in self.backends if backend in _FRAMEWORKS])
        if task == "public_attention":  # The public functions have no switch for the portable path.
            ours = [contender for contender in ours if contender.options["fused"]]
        products = ["pyg-spmm"] if task == "aggregation" else []
        return ours + self._baselines("pyg", "pyg-compiled", *products, "torch-scatter", "jraph", "dgl")

    def layers(self, sparse: bool) -> list[Contender]:
        """With `sparse`, PyG's layer may also be given a matrix made beforehand, as for one fixed graph."""
        ours = self._paths("layers", [backend for backend in self.backends if backend == "pyg"])
        baselines = self._baselines("pyg", "pyg-compiled", *(["pyg-spmm"] if sparse else []))
        return [each for each in ours if each.options["fused"]] + [
            replace(each, module="isthmus_bench.baselines.pyg_layers") for each in baselines
        ]

    def featurizers(self) -> list[Contender]:
        ours = replace(_ours("", "molecules"), needs=("rdkit",))
        return [ours, _baseline("ogb", "ogb_data", "rdkit", "ogb")]

    def predictors(self) -> list[Contender]:
        ours = [each for each in self._paths("molecules", self.backends) if each.options["fused"]]
        return [replace(each, needs=(*each.needs, "rdkit")) for each in ours]

    def data(self, task: str) -> list[Contender]:
        if task != "loading":
            return [_ours("", "data"), _baseline("pyg", "pyg_data", "torch_geometric")]
        return [
            replace(_ours("", "data"), needs=("pyarrow",)),
            _baseline("ogb", "ogb_data", "ogb", pyg=False),
            _baseline("ogb-pyg", "ogb_data", "ogb", "torch_geometric", pyg=True),
        ]

    def _paths(self, module: str, backends: Sequence[str]) -> list[Contender]:
        return [
            _ours(f"-{backend}{suffix}", module, backend, fused=not suffix)
            for suffix in ("", "-portable")
            for backend in backends
            if not (suffix and backend == "reference")
        ]

    def _modules(self) -> list[Contender]:
        return [
            replace(_ours(f"-{backend}-module", f"{backend}_module", backend), default=False)
            for backend in self.backends
            if backend in _FRAMEWORKS
        ]

    def _products(self) -> list[Contender]:
        return [
            Contender(
                f"{name}-products", "floor", module, (name,), environment=TUNED_ALLOCATOR, default=False
            )
            for name in ("torch", "jax")
            for module in [f"isthmus_bench.baselines.{name}_products"]
        ]

    def _baselines(self, *names: str) -> list[Contender]:
        dgl = _baseline("dgl", "torch_tasks", "dgl", kernels="dgl")
        known = [
            _baseline("pyg", "torch_tasks", "torch_geometric", kernels="pyg"),
            _baseline(
                "pyg-compiled", "torch_tasks", "torch_geometric", default=False, kernels="pyg", compile=True
            ),
            _baseline("pyg-spmm", "torch_tasks", "torch_geometric", kernels="pyg-spmm"),
            _baseline("torch-scatter", "torch_tasks", "torch_scatter", kernels="torch-scatter"),
            _baseline("jraph", "jraph_tasks", "jraph", "optax"),
            replace(dgl, python=self.dgl_python, environment={"DGLBACKEND": "pytorch"}),
        ]
        entered = []
        for baseline in known:
            if baseline.name in names:
                tunable = self.device == "cpu" and not baseline.why_missing()
                entered += [baseline, baseline.tuned()] if tunable else [baseline]
        return entered
