"""What the tests train. Run as a script, it is one process of a job, and saves what it saw as JSON."""

import itertools
import json
import os
import signal
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

from distributed.launching import keep_jax_on_loopback
from isthmus import IsthmusError, Model, get_backend, layers, make_graph
from isthmus.cli import main as command_line
from isthmus.data import Dataset
from isthmus.graph import BatchSize, pad
from isthmus.losses import StepInputs, squared_error, training_objective
from isthmus.noise import draw_keys
from isthmus.optimizer import Adam
from isthmus.training import checkpoint, folder
from isthmus.training.loop import Loop
from training.toy import excess, quick_fit, rings

GRAPHS, TRAIN, BATCH = 40, 25, 8  # The last batch is one graph, so some worker has none.
COMMAND = ["--model", "graph-transformer", "--epochs", "4", "--batch-size", "16", "--no-report"] + [
    f"--set={setting}" for setting in ("width=16", "heads=2", "layers=1", "encoding_size=0")
]


@dataclass(frozen=True)
class Normed(Model):
    """BatchNorm on raw features, inside a fused block, and over graphs; and dropout."""

    over_graphs: bool = False  # Over a batch of one graph it amplifies rounding, however many workers train.

    def parameters(self, schema):
        weights = layers.declare_linear("input", 2, 8) | layers.declare_linear("head", 8, schema.outputs)
        del weights["input.bias"]  # Its gradient is only rounding noise, which Adam would amplify.
        for name, width in (("raw", 2), ("nodes", 8), ("graphs", 8)):
            weights |= layers.declare_norm(name, width)
        return weights

    def forward(self, ops, scope, graph):
        batch, training = graph.batch, scope.training
        x, raw = ops.batch_norm(batch.nodes.values, scope.norm("raw"), batch.node_mask, training)
        given = scope.linear("input"), scope.norm("nodes"), graph.edges, batch.node_mask, training
        x, nodes = ops.fuse(_block, ops.relu(x), *given)
        x = ops.segment_sum(ops.dropout(x, scope.dropout("nodes", 0.2)), graph.node_graph)
        x, graphs = ops.batch_norm(x, scope.norm("graphs"), batch.graph_mask, training and self.over_graphs)
        for name, running in (("raw", raw), ("nodes", nodes), ("graphs", graphs)):
            scope.update_norm(name, running)
        return ops.linear(x, scope.linear("head"))


def _block(ops, x, linear, norm, edges, mask, training):
    x, running = ops.batch_norm(ops.spmm(None, ops.linear(x, linear), edges), norm, mask, training)
    return ops.relu(x), running


def data(seed=0, mean=0.0):
    """Two regression targets. A third of the labels are missing, and all those of the first four graphs."""
    rng, cycles = np.random.default_rng(seed), rings(GRAPHS)
    graphs = []
    for cycle in cycles:
        values = mean + np.c_[cycle.nodes.categories, rng.normal(size=cycle.n_node)]
        graphs.append(make_graph(len(values), cycle.senders, cycle.receivers, nodes=values))
    labels = np.c_[excess(cycles), rng.normal(size=GRAPHS)] + 0.5
    labels[rng.random(labels.shape) < 1 / 3] = labels[:4] = np.nan
    parts = {"train": range(TRAIN), "valid": range(TRAIN, 34), "test": range(34, GRAPHS)}
    return Dataset.from_graphs(graphs, labels, splits=parts)


def train(backend, dataset=None, **options):
    given = {"epochs": 12, "patience": 1, "ensemble": 2, "batch_size": BATCH, "lr": 0.05} | options
    return quick_fit(data() if dataset is None else dataset, Normed(), backend=backend, **given)


def summary(run):
    models = run.metrics.get("members", [run.metrics])
    return {
        "losses": [epoch["loss"] for model in models for epoch in model["epochs"]],
        "scores": [epoch["valid"] for model in models for epoch in model["epochs"]] + [run.metrics["test"]],
        "best": [model["best_epoch"] for model in models],
        "weights": [flat(member.weights) for member in run.members],
        "workers": run.record["backend"]["workers"],
    }


def flat(arrays):
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)]).tolist()


def one_step(backend):
    """Adam hides a gradient's scale from the losses, but not from its first moment."""
    dataset, model, workers = data(mean=1e4), Normed(over_graphs=True), backend.workers
    parts = np.split(np.arange(16), [4, 9][: workers.count - 1])  # The first share has no label.

    def inputs(indices):
        batch = pad(dataset.graphs.take(indices), BatchSize(256, 512, 17))
        labels = np.full((17, 2), np.nan, np.float32)
        labels[: len(indices)] = dataset.labels[indices]
        return StepInputs(batch, labels, draw_keys(batch, 0, 0, indices))

    trainable = [name for name, param in model.parameters(dataset.schema).items() if param.trainable]
    objective = training_objective(model, dataset.schema, squared_error)
    trainer = backend.trainer(objective, model.init(dataset.schema), trainable, Adam())
    loss = backend.to_numpy(trainer.step(workers.pack([inputs(parts[i]) for i in workers.own]), 0.0))
    state = {name: value for name, value in trainer.weights().items() if name not in trainable}
    return {"loss": float(loss), "gradient": flat(trainer.optimizer_state().first), "state": flat(state)}


@contextmanager
def stopped(after_epochs, stop):
    """Call `stop` after so many epochs, each of which leaves a checkpoint."""
    original, epochs = Loop._train, itertools.count()

    def counted(*given):
        if next(epochs) == after_epochs:
            stop()
        return original(*given)

    with (
        patch.object(Loop, "_train", counted),
        patch.multiple(checkpoint, MIN_SECONDS=0, TIME_SHARE=np.inf),
    ):
        yield


def refusal(*arguments, **options):
    try:
        train(*arguments, **options)
    except IsthmusError as error:
        return str(error)
    return None


def two_processes(name, home):
    rank = int(os.environ["RANK"])
    os.chdir(home / str(rank))  # As on machines that share no file system.
    if name == "jax":
        keep_jax_on_loopback()
    seen = {"run": summary(train(name, out="run", distributed=True))}
    backend = get_backend(name, distributed=True)
    seen |= {
        "step": one_step(backend),
        "finished": summary(train(backend, out="run", resume=True)),
        "continued": summary(train(backend, out="begun-alone", resume=True)),
        "exists": refusal(backend, out="run"),
        "data": refusal(backend, data(seed=rank)),
        "settings": refusal(backend, lr=0.1 * (rank + 1)),
        "unreadable": refusal(backend, "absent.csv" if rank else None),
        "diverged": refusal(backend, lr=1e30),
    }
    with folder.claimed("locked", False):
        seen["locked"] = refusal(backend, out="locked")
    Path("seen.json").write_text(json.dumps(seen))

    given = [
        "train",
        str(home / "assay.csv"),
        "--target=length",
        *COMMAND,
        f"--backend={name}",
        "--distributed",
    ]
    with stopped(2, lambda: rank and os.kill(os.getpid(), signal.SIGKILL)):
        return command_line([*given, "--out=killed"])


def three_devices(name, home):
    backend = get_backend(name, distributed=True)
    (home / "seen.json").write_text(json.dumps({"step": one_step(backend), "run": summary(train(backend))}))


if __name__ == "__main__":
    sys.exit(globals()[sys.argv[1]](sys.argv[2], Path(sys.argv[3])))
