"""Checks on one model: values, invariances, gradients, weights and a short training run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from safetensors import numpy as safetensors

from isthmus import graph
from isthmus.backend import Backend
from isthmus.conformance.compare import Caller, check_gradient, compare_slopes
from isthmus.conformance.inputs import NODES, RECEIVERS, SENDERS, Draw
from isthmus.conformance.judge import Check, Judge
from isthmus.conformance.oracle import Case
from isthmus.conformance.training import follow, objective_case
from isthmus.graph import Array, BatchSize, Features, GraphBatch
from isthmus.losses import Loss, StepInputs, binary_cross_entropy, training_objective
from isthmus.model import Model
from isthmus.models.stack import Stack
from isthmus.noise import Keys, draw_keys
from isthmus.ops import Ops
from isthmus.optimizer import Adam
from isthmus.parameters import Weights, check_weights
from isthmus.schema import FeatureSpec, Schema
from isthmus.tree import map_arrays

SCHEMA = Schema(FeatureSpec((5, 3), 2), FeatureSpec((4,), 1), FeatureSpec((), 2), outputs=2)

_PADDED = BatchSize(nodes=32, edges=48, graphs=8)
_OUTPUTS = ("evaluation outputs", "training outputs")
_ONE_NODE = 1  # Its place among the graphs.
_DEPTHS = ("layers", "steps")
_OPTIONS: dict[str, dict[str, Any]] = {
    "gated-gcn": {"layers": 2, "graph_size": True},
    "gatv2": {"norm": "layer"},
    "gcn": {"readout": "attention", "fingerprint_bits": 16},
    "gin": {"layers": 2, "virtual_node": True, "readout": "sum", "encoding_size": 3},
    "gps": {"norm": "layer"},
    "graph-transformer": {"edge_features": True},
    "sage": {"readout": "max", "norm": "none", "residual": False},
}
"""What is turned on besides dropout. An option of the shared base needs checking on only one model."""


class _Example(NamedTuple):
    """One graph, with what travels with it."""

    graph: GraphBatch
    labels: np.ndarray
    keys: Keys


class ModelChecks:
    def __init__(self, model: Model, schema: Schema = SCHEMA, loss: Loss = binary_cross_entropy) -> None:
        self.model, self.schema = model, schema
        self.objective = training_objective(model, schema, loss)
        graphs = _graphs(model, schema)
        labels = (Draw("labels")(len(graphs), 1, schema.outputs) > 0).astype(np.float32)
        labels[-1, -1, -1] = np.nan
        self.graphs = [_Example(one, labels[n], draw_keys(one, 0, 0, [n])) for n, one in enumerate(graphs)]

    def checks(self, name: str, varied: "ModelChecks | None" = None) -> list[Check]:
        """`varied` has other settings, and takes the checks other than `values` and `training`."""
        varied = varied or self
        methods = (varied.weights, self.values, varied.invariance, varied.gradients, self.training)
        return [Check(f"model/{name}/{method.__name__}", method) for method in methods]

    def weights(self, backend: Backend, judge: Judge) -> None:
        judge.begin("through the backend and a file", {"model": self.model})
        weights = self.model.init(self.schema, seed=1)
        check_weights(self.model.parameters(self.schema), weights)
        judge.identical(self.model.init(self.schema, seed=1), weights, "one seed gave two values of {}")
        returned = map_arrays(
            lambda array: array.astype(np.float32, order="C"), backend.get(backend.put(weights))
        )
        judge.identical(safetensors.load(safetensors.save(returned)), weights, "{} came back changed")

    def values(self, backend: Backend, judge: Judge) -> None:
        caller, case = Caller(backend, judge), self._plain
        judge.begin(case.name, case.arguments)
        found = caller.values(case)
        shape = len(self.graphs), self.schema.outputs
        for name in _OUTPUTS:
            judge.require(found[name].shape == shape, f"{name} have shape {found[name].shape}, not {shape}")
            judge.require(np.isfinite(found[name]).all(), f"{name} aren't finite: {found[name].tolist()}")
        caller.compare(found, case.values)

    def invariance(self, backend: Backend, judge: Judge) -> None:
        """Each rearranged batch must give what the reference gives for the plain one."""
        caller, plain, every = Caller(backend, judge), self._plain, range(len(self.graphs))

        def run(name: str, graphs: Sequence[_Example]) -> dict[str, np.ndarray]:
            inputs = _joined(graphs, padded=True)
            case = plain.vary(name, batch=inputs.batch, keys=inputs.keys)
            judge.begin(name, case.arguments)
            return caller.values(case)

        for index in every:
            alone = run(f"graph {index} alone, padded", [self.graphs[index]])[_OUTPUTS[0]]
            together = plain.values[_OUTPUTS[0]]
            found = np.where(np.equal(every, index)[:, None], alone[0], together.exact)
            judge.close(_OUTPUTS[0], found, together)
        for name, graphs, rows in (
            ("padded", self.graphs, every),
            ("graphs in reverse", self.graphs[::-1], every[::-1]),
            ("nodes and edges shuffled", [_shuffled(each) for each in self.graphs], every),
        ):
            results = run(name, graphs)
            caller.compare(results | {key: results[key][rows] for key in _OUTPUTS}, plain.values)

    def gradients(self, backend: Backend, judge: Judge) -> None:
        caller, every = Caller(backend, judge), self.graphs
        arrangements = [
            ("padded", every, True),
            ("graphs in reverse, padded", every[::-1], True),
            ("nodes and edges shuffled, padded", [_shuffled(each) for each in every], True),
        ]
        if not backend.static_shapes:  # Such a backend is never trained without padding.
            arrangements.insert(0, ("not padded", every, False))
        for name, graphs, padded in arrangements:
            case = self._loss.vary(name, inputs=_joined(graphs, padded))
            judge.begin(name, case.arguments)
            check_gradient(caller, case, like=self._loss)

    def training(self, backend: Backend, judge: Judge) -> None:
        trainable = [name for name, param in self.model.parameters(self.schema).items() if param.trainable]
        adam, padded = Adam(), backend.static_shapes
        trainer = backend.trainer(self.objective, self._loss.variables, trainable, adam)
        whole = _joined(self.graphs, padded)
        [first] = follow(backend, judge, trainer, self.objective, [("step 0", whole)])
        # After one step, the first moment is a known multiple of the gradient that the trainer used.
        moments = trainer.optimizer_state().first
        compare_slopes(judge, {name: moments[name] / (1 - adam.beta1) for name in trainable}, self._loss)
        later = follow(backend, judge, trainer, self.objective, [(f"step {n}", whole) for n in range(1, 10)])
        judge.require(later.min() < first, f"the loss didn't fall from {first}: {later.tolist()}")
        last = {"a last batch of one graph": len(self.graphs) - 2, "a last batch of one node": _ONE_NODE}
        batches = [(name, _joined([self.graphs[index]], padded)) for name, index in last.items()]
        follow(backend, judge, trainer, self.objective, [("the whole batch", whole), *batches])

    @cached_property
    def _loss(self) -> Case:
        inputs = _joined(self.graphs, padded=False)
        return objective_case("plain", self.objective, self._plain.variables, inputs)

    @cached_property
    def _plain(self) -> Case:
        """The unpadded batch, at whichever of a few draws of weights keeps clearest of kinks."""

        def both_modes(ops: Ops, batch: GraphBatch, keys: Keys, **weights: Array) -> dict[str, Array]:
            evaluated, _ = self.model.apply(ops, self.schema, weights, batch)
            trained, state = self.model.apply(ops, self.schema, weights, batch, training=True, keys=keys)
            return dict(zip(_OUTPUTS, (evaluated, trained), strict=True)) | state

        batch, _, keys, _ = _joined(self.graphs, padded=False)
        cases = [
            Case("awkward graphs", both_modes, batch=batch, keys=keys, **self._draw_weights(n))
            for n in range(6)
        ]
        return max(cases, key=Case.clearance)

    def _draw_weights(self, seed: int) -> Weights:
        """Constant arrays are disturbed, because a bias of zeros or a scale of ones would hide a fault."""
        draw = Draw(f"weights {seed}")
        return {
            name: value + draw.positive(*value.shape) / 10 if len(np.unique(value)) == 1 else value
            for name, value in self.model.init(self.schema, seed).items()
        }


def registered_checks(name: str, model: Model) -> list[Check]:
    """The checks on a model with its default settings, but shallow: more layers only add compile time."""
    if not isinstance(model, Stack):
        depths = {key: 2 for key in _DEPTHS if isinstance(depth := getattr(model, key, 0), int) and depth > 2}
        return ModelChecks(replace(model, **depths) if depths else model).checks(name)  # type: ignore[type-var]
    plain = replace(model, layers=1)
    varied = replace(plain, dropout=0.25, **_OPTIONS.get(name, {}))
    return ModelChecks(plain).checks(name, ModelChecks(varied))


def _graphs(model: Model, schema: Schema) -> list[GraphBatch]:
    """An empty graph, a one-node graph, two with edges, and an edgeless one."""
    draw, encoding = Draw("graphs"), model.encoding()

    def features(spec: FeatureSpec, rows: int) -> Features:
        return Features(draw.categories(rows, spec.vocabulary), draw(rows, spec.width))

    def make(
        nodes: int, senders: np.ndarray = SENDERS[:0], receivers: np.ndarray = SENDERS[:0]
    ) -> GraphBatch:
        return graph.make_graph(
            nodes,
            senders,
            receivers,
            nodes=features(schema.nodes, nodes),
            edges=features(schema.edges, len(senders)),
            globals=features(schema.globals, 1),
            encoding=draw(nodes, encoding.size if encoding else 0),
            fingerprint=Draw(f"fingerprint {nodes}")(1, model.fingerprint()) > 0,
        )

    return [
        make(0),
        make(1),
        make(NODES, SENDERS, RECEIVERS),
        make(12, draw.ids(30, 12), draw.ids(30, 12)),
        make(3),
    ]


def _joined(examples: Sequence[_Example], padded: bool) -> StepInputs:
    graphs, labels, keys = zip(*examples, strict=True)
    batch = graph.pad(graph.batch(graphs), _PADDED) if padded else graph.batch(graphs)
    size = graph.size_of(batch)

    def rows(parts: Sequence[np.ndarray], total: int, padding: float) -> np.ndarray:
        real = np.concatenate(parts)
        return np.concatenate([real, np.full((total - len(real), *real.shape[1:]), padding, real.dtype)])

    each_kind = zip(zip(*keys, strict=True), size, strict=True)
    return StepInputs(batch, rows(labels, size.graphs, np.nan), Keys(*(rows(*kind, 0) for kind in each_kind)))


def _shuffled(example: _Example) -> _Example:
    """The same graph, renumbered. Its encoding and its dropout keys move with their rows."""
    (one, labels, keys), rng = example, np.random.default_rng(0)
    nodes, edges = rng.permutation(len(one.node_mask)), rng.permutation(len(one.edge_mask))
    renumbered = np.argsort(nodes).astype(np.int32)
    shuffled = one._replace(
        nodes=map_arrays(itemgetter(nodes), one.nodes),
        edges=map_arrays(itemgetter(edges), one.edges),
        encoding=one.encoding[nodes],
        senders=renumbered[one.senders[edges]],
        receivers=renumbered[one.receivers[edges]],
    )
    return _Example(shuffled, labels, Keys(keys.nodes[nodes], keys.edges[edges], keys.graphs))
