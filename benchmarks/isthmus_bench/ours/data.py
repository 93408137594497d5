"""Encoding, batching and loading."""

import os
from tempfile import mkdtemp

from isthmus.data import Dataset, load_dataset
from isthmus.data.encodings import compute_encoding
from isthmus.graph import GraphBatch
from isthmus.schema import Encoding
from isthmus_bench.job import Job, Task
from isthmus_bench.ours.inputs import graphs_of
from isthmus_bench.summaries import graph_outputs, spectrum


def encoding(job: Job) -> Task:
    graphs, wanted = graphs_of(job), Encoding("laplacian", job.settings["columns"])
    return Task(
        lambda: compute_encoding(graphs, wanted), lambda vectors: spectrum(job, vectors), "compute_encoding"
    )


def batching(job: Job) -> Task:
    graphs, labels = graphs_of(job), job.arrays["labels"]

    def run() -> tuple[GraphBatch, object]:
        for indices in job.batches:
            batch = graphs.take(indices), labels[indices]
        return batch

    return Task(run, lambda last: _outputs(*last), "GraphStore.take")


def loading(job: Job) -> Task:
    def run() -> Dataset:
        # A private cache, which for a first load is always a new one.
        os.environ["ISTHMUS_CACHE"] = mkdtemp(dir=job.folder) if job.settings["first"] else job.folder
        return load_dataset(job.settings["source"])

    if not job.settings["first"]:
        run()
    return Task(run, lambda data: _outputs(data.graphs.take(range(len(data))), data.labels), "load_dataset")


def _outputs(graphs: GraphBatch, labels: object) -> dict[str, object]:
    ends = graphs.senders, graphs.receivers
    return graph_outputs(graphs.n_node, ends, graphs.nodes, graphs.edges, labels)
