"""Training, inference and differentiation in JAX, each as one compiled function."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from isthmus_bench.job import CHECKED_STEPS, RATE, Job, Task, kernel_outputs

Apply = Callable[[Any, Any, Any], tuple[jax.Array, Any]]
"""From parameters, state and a batch to the outputs and the next state."""


class Network(NamedTuple):
    apply: Apply
    parameters: Any
    state: Any
    loader: Callable[[], Iterable[tuple[Any, np.ndarray]]]  # One pass: each padded batch, and its labels.
    ran: str


def find_device(name: str) -> Any:
    platform, _, index = name.partition(":")
    return jax.devices(platform)[int(index or 0)]


def start(job: Job) -> None:
    """Start JAX's runtime on the job's device, multiplying in float32 as PyTorch does."""
    jax.config.update("jax_default_device", find_device(job.device))
    jax.config.update("jax_default_matmul_precision", "highest")


def tight_size(job: Job) -> tuple[int, int, int]:
    """The fewest nodes, edges and graphs that every batch can be padded to."""
    nodes, edges = (
        max(job.arrays[name][each].sum() for each in job.batches) for name in ("n_node", "n_edge")
    )
    return int(nodes) + 1, int(edges), len(job.batches[0]) + 1


def _loss(task: str, outputs: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean over the labels that are present."""
    present, labels = ~jnp.isnan(labels), jnp.nan_to_num(labels)
    if task == "multiclass":
        each = optax.softmax_cross_entropy_with_integer_labels(outputs, labels[:, 0].astype(int))[:, None]
    elif task == "binary":
        each = optax.sigmoid_binary_cross_entropy(outputs, labels)
    else:
        each = optax.squared_error(outputs, labels)
    return jnp.sum(each * present) / jnp.maximum(present.sum(), 1)


def training(job: Job, network: Network, exact: Apply | None = None) -> Task:
    """If the network cuts a corner to save time, `exact` doesn't, and is what must agree."""
    adam, graphs = optax.adam(RATE), tight_size(job)[2]

    def fresh() -> Any:
        # Made on the host: `adam.init` would compile a little program for each shape.
        zeros = jax.tree.map(
            lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(adam.init, network.parameters)
        )
        return jax.device_put(jax.tree.map(np.array, (network.parameters, network.state, zeros)))

    def compiled(apply: Apply) -> Any:
        def loss_of(parameters: Any, state: Any, batch: Any, labels: jax.Array) -> tuple[jax.Array, Any]:
            outputs, state = apply(parameters, state, batch)
            return _loss(job.settings["task"], outputs, labels), state

        def step(carried: Any, batch: Any, labels: jax.Array) -> tuple[Any, jax.Array]:
            parameters, state, moments = carried
            (loss, state), gradients = jax.value_and_grad(loss_of, has_aux=True)(
                parameters, state, batch, labels
            )
            updates, moments = adam.update(gradients, moments)
            return (optax.apply_updates(parameters, updates), state, moments), loss

        return jax.jit(step, donate_argnums=0)

    def steps(step: Any, carried: Any, limit: int | None = None) -> tuple[Any, list[jax.Array]]:
        losses = []
        for batch, labels in islice(network.loader(), limit):
            unlabelled = np.full((graphs - len(labels), labels.shape[1]), np.nan, np.float32)
            carried, loss = step(carried, batch, np.concatenate([labels, unlabelled]))
            losses.append(loss)
        return jax.block_until_ready((carried, losses))

    step, carried = compiled(network.apply), fresh()

    def epoch() -> list[jax.Array]:
        nonlocal carried
        carried, losses = steps(step, carried)
        return losses

    def outputs(losses: list[jax.Array]) -> dict[str, Any]:
        losses = steps(compiled(exact), fresh(), CHECKED_STEPS)[1] if exact else losses
        return {"losses": [float(loss) for loss in losses[:CHECKED_STEPS]]}

    return Task(epoch, outputs, network.ran)


def inference(network: Network) -> Task:
    weights = jax.device_put((network.parameters, network.state))
    forward = jax.jit(lambda *arguments: network.apply(*arguments)[0])

    def predict() -> np.ndarray:
        pending = [(forward(*weights, batch), len(labels)) for batch, labels in network.loader()]
        return np.concatenate([np.asarray(outputs)[:real] for outputs, real in pending])

    return Task(predict, lambda outputs: {"outputs": outputs}, network.ran)


def forward_backward(
    job: Job, function: Callable[..., jax.Array], index: Callable[[], Any], names: Sequence[str], ran: Any
) -> Task:
    """`function(index(), *arrays)` of the named arrays, and their gradients. Only the first run indexes."""
    start(job)
    arrays = jax.block_until_ready(jax.device_put([job.arrays[name] for name in ("cotangent", *names)]))

    @cache
    def prepared() -> Callable[[], Any]:
        # The graph's arrays must be arguments, or XLA would fold them in, but its sizes must stay numbers.
        leaves, structure = jax.tree.flatten(index())
        traced = {place: leaf for place, leaf in enumerate(leaves) if hasattr(leaf, "shape")}

        @jax.jit
        def both(traced: dict[int, jax.Array], cotangent: jax.Array, *rows: jax.Array) -> Any:
            graph = jax.tree.unflatten(structure, [traced.get(*each) for each in enumerate(leaves)])
            output, backward = jax.vjp(partial(function, graph), *rows)
            return output, *backward(cotangent)

        return partial(both, jax.device_put(traced), *arrays)

    return Task(lambda: jax.block_until_ready(prepared()()), kernel_outputs, ran)
