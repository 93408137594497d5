"""The native Haiku module, fed padded `GraphsTuple`s in a user's own loop."""

from collections.abc import Iterator
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from isthmus_bench.job import Job, Task
from isthmus_bench.loops import jax as loops
from isthmus_bench.ours.inputs import graphs_of, model_of


def training(job: Job) -> Task:
    return loops.training(job, _network(job, training=True))


def inference(job: Job) -> Task:
    return loops.inference(_network(job, training=False))


def _network(job: Job, training: bool) -> loops.Network:
    # JAX has already run something by the time that Isthmus's backend is imported, as in a notebook.
    loops.start(job)
    jax.block_until_ready(jnp.ones((512, 512)) @ jnp.ones((512, 512)))
    import isthmus_jax

    (model, schema), graphs, size = model_of(job), graphs_of(job), loops.tight_size(job)

    def loader() -> Iterator[tuple[Any, np.ndarray]]:
        for indices in job.batches:
            batch = jraph.pad_with_graphs(isthmus_jax.to_jraph(graphs.take(indices)), *size)
            yield batch, job.arrays["labels"][indices]

    def forward(batch: Any) -> jax.Array:
        return isthmus_jax.GraphModule(model, schema, job.weights)(batch, training=training, padded=True)

    network = hk.without_apply_rng(hk.transform_with_state(forward))
    parameters, state = jax.jit(network.init)(None, next(loader())[0])
    return loops.Network(network.apply, parameters, state, loader, "isthmus_jax.GraphModule in a plain loop")
