"""From SMILES to graphs, and from a file of them to a file of predictions. Neither stream is cached."""

from pathlib import Path
from typing import Any

import numpy as np

from isthmus.data import GraphStore, stream_dataset
from isthmus.training import load_run
from isthmus_bench import memory
from isthmus_bench.job import Job, Task
from isthmus_bench.ours.inputs import backend_of, describe
from isthmus_bench.summaries import graph_outputs


def featurization(job: Job) -> Task:
    import rdkit.Chem  # noqa: F401  The baseline has imported it too.

    smiles, workers = Path(job.settings["file"]).read_text().split()[1:], memory.Workers()

    def run() -> list[GraphStore]:
        return [chunk.dataset.graphs for chunk in workers.watching(stream_dataset(smiles))]

    def outputs(stores: list[GraphStore]) -> dict[str, Any]:
        store = GraphStore.join(stores)
        graphs = store.take(range(len(store)))
        return graph_outputs(
            graphs.n_node, (graphs.senders, graphs.receivers), graphs.nodes, graphs.edges, []
        )

    return Task(run, outputs, "stream_dataset, starting its workers each time", workers=workers.bytes)


def predict(job: Job) -> Task:
    backend, trained, workers = backend_of(job), load_run(job.settings["run"]), memory.Workers()
    out = Path(job.folder, "scored.csv")

    def run() -> None:
        chunks = workers.watching(trained.stream(job.settings["file"], backend, out=out))
        if (rows := sum(chunk.shape[1] for chunk in chunks)) != job.settings["rows"]:
            raise RuntimeError(f"{rows} rows were predicted, of {job.settings['rows']}")

    def rehearsal() -> np.ndarray:
        return trained.predict(job.settings["other file"], backend, out=out)

    def outputs(predictions: np.ndarray) -> dict[str, np.ndarray]:
        return {"predictions": np.nan_to_num(predictions), "missing": np.isnan(predictions).astype(int)}

    return Task(run, outputs, lambda: describe(backend), rehearsal, workers.bytes)
