"""A floor: the matrix products of the transformer's layers in PyTorch, into buffers that are reused."""

import torch

from isthmus_bench.job import Job, Task, product_shapes
from isthmus_bench.loops.torch import synchronize


def training(job: Job) -> Task:
    products = []
    for rows, inputs, outputs in product_shapes(job):
        shapes = (rows, inputs), (inputs, outputs), (rows, outputs)
        x, weight, gradient = (torch.randn(shape, device=job.device) for shape in shapes)
        products += [(a, b, a @ b) for a, b in ((x, weight), (gradient, weight.T), (x.T, gradient))]
    repeats = len(job.batches) * job.settings["config"]["layers"]

    def run() -> None:
        for a, b, result in products * repeats:
            torch.mm(a, b, out=result)
        synchronize(job)

    return Task(run, lambda _: {}, "torch.mm alone")
