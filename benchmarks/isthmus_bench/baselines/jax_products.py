"""A floor: the matrix products of the transformer's layers in XLA."""

from typing import Any

import jax
import numpy as np

from isthmus_bench.job import Job, Task, product_shapes
from isthmus_bench.loops.jax import start


def training(job: Job) -> Task:
    start(job)
    draw = np.random.default_rng(0).standard_normal
    operands = [
        [draw(shape, np.float32) for shape in ((rows, inputs), (inputs, outputs), (rows, outputs))]
        for rows, inputs, outputs in product_shapes(job)
    ]
    operands = jax.device_put(operands)
    repeats = len(job.batches) * job.settings["config"]["layers"]

    @jax.jit
    def layer(operands: Any) -> Any:
        return [(x @ weight, gradient @ weight.T, x.T @ gradient) for x, weight, gradient in operands]

    def run() -> None:
        results = None
        for _ in range(repeats):
            # On a CPU, running ahead would give each call fresh buffers.
            results = jax.block_until_ready(layer(operands)) if job.device == "cpu" else layer(operands)
        jax.block_until_ready(results)

    return Task(run, lambda _: {}, "jitted products alone")
