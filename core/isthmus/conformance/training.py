"""Checks on a backend's trainer."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from isthmus.backend import Backend, Objective, Trainer
from isthmus.conformance.dense import batch_norm
from isthmus.conformance.inputs import MANY, Draw
from isthmus.conformance.judge import Check, Expected, Judge
from isthmus.conformance.oracle import Case, with_floats
from isthmus.graph import Array
from isthmus.ops import Ops
from isthmus.optimizer import Adam, Schedule
from isthmus.parameters import Weights
from isthmus.tree import map_arrays

_STEPS, _RESUME_AT = 8, 4
_TRAINABLE = ("matrix", "tiny", "unused")


def checks() -> list[Check]:
    return [
        Check("optimizer/adam", partial(_updates, Adam(), Schedule(0.1, "step", period=3))),
        Check(
            "optimizer/adamw",
            partial(_updates, Adam(0.2, 0.8, 0.95, 1e-6), Schedule(0.1, "cosine", period=6)),
        ),
        Check("trainer/batch-sizes", _batch_sizes),
    ]


def objective_case(name: str, objective: Objective, weights: Weights, inputs: Any) -> Case:
    """The objective as a case, whose results are the loss and the new state."""
    return Case(name, _loss_and_state, objective=objective, inputs=inputs, **weights)


def _loss_and_state(ops: Ops, objective: Objective, inputs: Any, **weights: Array) -> dict[str, Array]:
    loss, state = objective(ops, weights, inputs)
    return {"loss": loss} | {name: ops.stop_gradient(value) for name, value in state.items()}


def follow(
    backend: Backend, judge: Judge, trainer: Trainer, objective: Objective, batches: Sequence[tuple[str, Any]]
) -> np.ndarray:
    """Step on each named batch, and return the losses.

    Each loss and new state must be the reference's, from the weights that the trainer had. Following
    the trainer keeps Adam from amplifying rounding into a difference.
    """
    found, expected = [], []
    for step, (name, inputs) in enumerate(batches):
        case = objective_case(name, objective, trainer.weights(), inputs)
        judge.begin(name, case.arguments)
        found.append(backend.to_numpy(trainer.step(inputs, 1e-3 * 0.9**step)).copy())
        expected.append(case.values["loss"])
        judge.close("the loss at each step", np.array(found), Expected(*np.array(expected).T))
        for key, value in trainer.weights().items():
            judge.require(np.isfinite(value).all(), f"{key} isn't finite after the step")
            if key in case.values:
                judge.close(key, value, case.values[key])
    return np.array(found)


def _fixed_gradients(ops: Ops, weights: dict[str, Array], gradients: Any) -> tuple[Array, dict[str, Array]]:
    terms = [ops.sum((weights[name] * each).reshape((-1,)), 0) for name, each in gradients.items()]
    return sum(terms) + ops.sum(weights["frozen"], 0), {"counter": weights["counter"] + 1}


def _adam(
    adam: Adam, rates: list[float], start: Weights, gradients: list[Weights], real: type
) -> Iterator[Weights]:
    """Kingma and Ba's algorithm with Loshchilov and Hutter's decay: all the arrays after each step."""
    beta1, beta2 = real(adam.beta1), real(adam.beta2)
    now, gradients = with_floats((start, gradients), real)
    for step, (rate, gradient) in enumerate(zip(rates, gradients, strict=True), 1):
        now = now | {"counter": now["counter"] + 1}
        for name in _TRAINABLE:
            g = gradient.get(name, 0 * now[name])
            first = beta1 * now.get(f"first moment of {name}", 0) + (1 - beta1) * g
            second = beta2 * now.get(f"second moment of {name}", 0) + (1 - beta2) * g * g
            direction = first / (1 - beta1**step) / (np.sqrt(second / (1 - beta2**step)) + adam.epsilon)
            now[name] = now[name] - rate * (direction + adam.weight_decay * now[name])
            now[f"first moment of {name}"], now[f"second moment of {name}"] = first, second
        yield now


def _updates(adam: Adam, schedule: Schedule, backend: Backend, judge: Judge) -> None:
    draw = Draw("optimizer")
    start = {"matrix": draw(2, 3), "tiny": draw(3), "unused": draw(2), "frozen": draw(2), "counter": draw(1)}
    # Gradients as small as epsilon show where it is added.
    gradients = [{"matrix": draw(2, 3), "tiny": adam.epsilon * draw(3)} for _ in range(_STEPS)]
    rates = [schedule(step) for step in range(_STEPS)]
    exact, rounded = (list(_adam(adam, rates, start, gradients, real)) for real in (np.float64, np.float32))

    def run(weights: Weights, state: Any, steps: range) -> list[Any]:
        judge.begin(
            f"from step {steps[0]}", {"optimizer": adam, "rates": rates, **weights, "gradients": gradients}
        )
        given = map_arrays(np.copy, weights)
        trainer = backend.trainer(_fixed_gradients, given, _TRAINABLE, adam, state)
        judge.identical(
            trainer.weights(), weights, "before any step, the trainer's {} isn't what it was given"
        )
        saved = []
        for step in steps:
            trainer.step(gradients[step], rates[step])
            saved.append((trainer.weights(), trainer.optimizer_state()))
        judge.identical(given, weights, "the trainer changed its caller's {}")
        # Only now are they compared, which shows that they are copies.
        for step, (found, (count, first, second)) in zip(steps, saved, strict=True):
            judge.require(count == step + 1, f"after {step + 1} steps, the optimiser's state counts {count}")
            found = found | {f"first moment of {name}": value for name, value in first.items()}
            found = found | {f"second moment of {name}": value for name, value in second.items()}
            judge.require(found.keys() == exact[step].keys(), f"the trainer holds {[*found]}")
            for name, value in found.items():
                judge.require(value.dtype == np.float32, f"{name} is saved as {value.dtype}, not float32")
                judge.close(
                    f"after step {step}, {name}", value, Expected(exact[step][name], rounded[step][name])
                )
        return saved

    weights, state = run(start, None, range(_STEPS))[_RESUME_AT - 1]
    run(weights, state, range(_RESUME_AT, _STEPS))


def _batch_sizes(backend: Backend, judge: Judge) -> None:
    traces = 0

    def objective(ops: Ops, weights: dict[str, Array], inputs: Any) -> tuple[Array, dict[str, Array]]:
        x, mask = inputs
        state = batch_norm(ops, x * weights["scale"], **weights, mask=mask, training=True)
        errors = state.pop("result") - x
        return ops.sum(ops.sum(errors * errors, 1), 0) / x.shape[0], state

    def counted(ops: Ops, weights: dict[str, Array], inputs: Any) -> tuple[Array, dict[str, Array]]:
        nonlocal traces
        traces += 1
        return objective(ops, weights, inputs)

    draw, sizes = Draw("batch sizes"), (6, 1, 6, MANY, 6, 1, MANY)
    weights = draw.norm(3)
    batches = [(f"{rows} rows", (draw(rows, 3), np.arange(rows) != 2)) for rows in sizes]
    trainers = [backend.trainer(counted, weights, ("scale", "shift"), Adam()) for _ in range(2)]
    for trainer in trainers:
        follow(backend, judge, trainer, objective, batches)
    judge.identical(trainers[0].weights(), trainers[1].weights(), "a second run gave other bits in {}")
    if backend.static_shapes:
        shapes = len(set(sizes))
        judge.require(traces <= 2 * shapes, f"two runs on {shapes} shapes compiled the step {traces} times")
