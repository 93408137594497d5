"""The GPU's training step on a CPU, with a recording of PyTorch's operations in place of a CUDA graph."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import isthmus
from isthmus.conformance.suite import run, select
from isthmus.graph import BatchSize, pad
from isthmus.losses import StepInputs, softmax_cross_entropy, training_objective
from isthmus.noise import draw_keys
from isthmus.optimizer import Adam
from isthmus.registry import model_class, model_names
from isthmus_pyg import steps
from isthmus_pyg.backend import PygBackend
from random_graphs import SCHEMA, random_batch

aten = torch.ops.aten
READS_OR_UPLOADS = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.lift_fresh)


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it changes nothing until it is replayed, and then reruns no Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation.overloadpacket not in READS_OR_UPLOADS, f"a CUDA graph can't hold {operation}"
        for formal, given in zip(operation._schema.arguments, arguments, strict=False):
            if formal.is_write:
                self.overwritten += [(x, x.clone()) for x in tree_leaves(given)]
        result = operation(*arguments, **options or {})
        if not operation.is_view and operation.namespace != "profiler":
            self.calls.append((partial(operation, *arguments, **options or {}), result))
        return result

    @torch.no_grad()
    def undo(self):
        for x, before in reversed(self.overwritten):
            x.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        for call, places in self.calls:
            for place, value in zip(tree_leaves(places), tree_leaves(call()), strict=True):
                if place is not value:
                    place.copy_(value)


class HostStream:
    captures = 0

    def upload(self, host):
        return host.clone()

    def download(self, x):
        return steps.Pending(x.clone(), lambda: None)

    def capture(self, function):
        with Recording() as recording:
            result = function()
        recording.undo()
        self.captures += 1
        return recording.replay, result


class Replaying(PygBackend):
    def __init__(self, device="cpu", fused=False, replays=True):
        super().__init__("cpu", fused=False)
        self.static_shapes, self.stream = replays, HostStream()


def train(backend, model, sizes):
    objective = training_objective(model, SCHEMA, softmax_cross_entropy)
    trainable = [name for name, param in model.parameters(SCHEMA).items() if param.trainable]
    trainer, losses = backend.trainer(objective, model.init(SCHEMA), trainable, Adam(0.1)), []
    for step, nodes in enumerate(sizes):
        batch = pad(random_batch(step), BatchSize(nodes, 100, 6))
        labels = np.r_[np.random.default_rng(step).integers(3, size=4), np.nan, np.nan][:, None]
        inputs = StepInputs(batch, labels, draw_keys(batch, 0, step, np.arange(4)))
        losses.append(trainer.step(inputs, 2.0 ** -(8 + step % 3)))
    return backend.get(losses), trainer.weights(), trainer.optimizer_state()


def small(name):
    model = model_class(name)()
    changes = {"layers": 1, "dropout": 0.25, "encoding_size": 8}
    return replace(model, **{key: value for key, value in changes.items() if hasattr(model, key)})


@pytest.mark.parametrize("name", model_names())
def test_replayed_steps_give_the_bits_of_ordinary_ones(name):
    backend, sizes = Replaying(), [32, 32, 40, 32, 40, 40, 32]
    found = train(backend, small(name), sizes)
    assert backend.stream.captures == (0 if name == "gps" else 2)  # Its attention reads the graphs' sizes.
    np.testing.assert_equal(found, train(PygBackend("cpu", fused=False), small(name), sizes))


@pytest.mark.parametrize(("replays", "captures"), [(True, 1), (False, 0)])
def test_shapes_that_are_not_captured_still_train(replays, captures, monkeypatch):
    monkeypatch.setattr(steps, "MOST_SHAPES", 1)
    backend, model, sizes = Replaying(replays=replays), small("graph-transformer"), [32, 40, 40, 32, 40]
    found = train(backend, model, sizes)
    assert backend.stream.captures == captures
    np.testing.assert_equal(found, train(PygBackend("cpu", fused=False), model, sizes))


@pytest.mark.parametrize("check", select(["optimizer"]), ids=lambda check: check.name)
def test_a_replayed_optimizer_conforms(check):
    (result,) = run(check, Replaying)
    assert result.status == "passed", result.explain()


def test_fit_pads_so_that_a_few_captures_serve_a_run():
    graphs = [random_batch(seed, sizes=[3 + seed % 9]) for seed in range(40)]
    options = {"labels": np.arange(40) % 2, "epochs": 2, "batch_size": 4, "progress": False}
    backend = Replaying()
    runs = [
        isthmus.fit(graphs, backend=each, **options) for each in (backend, PygBackend("cpu", fused=False))
    ]
    assert 1 <= backend.stream.captures <= 3
    np.testing.assert_allclose(
        *([epoch["loss"] for epoch in run.metrics["epochs"]] for run in runs), rtol=1e-4
    )
