"""Data-parallel training with `shard_map`, over every device of every process of `jax.distributed`."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from isthmus.backend import Objective
from isthmus.errors import IsthmusError
from isthmus.graph import Array
from isthmus.mixing import mixed_in
from isthmus.optimizer import Adam
from isthmus.parameters import FlatLayout
from isthmus.workers import WorkerLostError, Workers
from isthmus_jax.backend import JaxBackend
from isthmus_jax.ops import JaxOps
from isthmus_jax.trainer import JaxTrainer, update
from isthmus_kernels.workers import WorkerOps

_AXIS = "workers"
_WHOLE, _BY_WORKER = PartitionSpec(), PartitionSpec(_AXIS)
_HEARTBEAT_SECONDS = 30
"""How long a process may be silent before JAX ends the job."""


def join(device: str | None, fused: bool) -> JaxBackend:
    launched = jax.distributed.is_initialized() or _initialize()
    backend = _WorkerBackend(device, fused)
    devices = jax.devices(backend.device.partition(":")[0])
    if len(devices) == 1:
        if launched:
            return JaxBackend(device, fused)
        raise IsthmusError(
            "distributed training on jax finds one device and no other process; start it with srun, "
            "or set RANK, WORLD_SIZE and JAX_COORDINATOR_ADDRESS for each process"
        )
    if device and ":" in device:
        raise IsthmusError(
            f"distributed training on jax takes every visible device, so it can't take {device} alone; "
            "choose devices with CUDA_VISIBLE_DEVICES"
        )
    backend.workers = JaxWorkers(devices)
    return backend


def _initialize() -> bool:
    """Connect to the other processes, if a launcher has named any."""
    options: dict[str, Any]
    if "WORLD_SIZE" in os.environ:
        if missing := [name for name in ("RANK", "JAX_COORDINATOR_ADDRESS") if name not in os.environ]:
            raise IsthmusError(f"distributed training on jax has WORLD_SIZE, but not {' or '.join(missing)}")
        options = {"cluster_detection_method": "deactivate"}
        names = {"num_processes": "WORLD_SIZE", "process_id": "RANK", "local_device_ids": "LOCAL_RANK"}
        given = {option: os.environ[name] for option, name in names.items() if name in os.environ}
    elif os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        options, given = {"cluster_detection_method": "slurm"}, {}
    else:
        return False
    try:
        options |= {option: int(value) for option, value in given.items()}
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **options)
    except jax.errors.JaxRuntimeError as error:
        raise WorkerLostError(error) from error
    except (RuntimeError, ValueError) as error:
        raise IsthmusError(f"can't join the other workers: {error}") from error
    return True


class JaxWorkers(Workers):
    def __init__(self, devices: Sequence[Any]) -> None:
        self.mesh = Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), (_AXIS,))
        self.count, self.processes, self.rank = len(devices), jax.process_count(), jax.process_index()
        each = len(self.mesh.local_devices)
        if any(sum(d.process_index == rank for d in devices) != each for rank in range(self.processes)):
            raise IsthmusError("every process of a jax job needs the same number of devices")
        self.own = range(self.rank * each, (self.rank + 1) * each)
        # Gloo connects at its first collective and waits only briefly, so do that while all are here.
        with self.watched():
            self.gather(b"")

    def pack(self, shares: Sequence[Any]) -> Any:
        """Each array's shares one below the other, so that `shard_map` hands each worker its own."""
        sharding = NamedSharding(self.mesh, _BY_WORKER)

        def spread(*parts: Array) -> Array:
            rows, *rest = parts[0].shape
            on_devices = jax.device_put(list(parts), self.mesh.local_devices)
            return jax.make_array_from_single_device_arrays((rows * self.count, *rest), sharding, on_devices)

        return jax.tree.map(spread, *shares)

    def gather_words(self, words: np.ndarray) -> np.ndarray:
        return np.asarray(multihost_utils.process_allgather(words))

    def broadcast_words(self, words: np.ndarray) -> np.ndarray:
        return np.asarray(multihost_utils.broadcast_one_to_all(words))

    def is_lost_contact(self, error: BaseException) -> bool:
        # XLA has no type of error for it.
        return any(engine in str(error).lower() for engine in ("gloo", "nccl"))

    def abandon(self) -> None:
        if self.processes > 1:
            atexit.register(_exit_now)


def _exit_now() -> None:
    """JAX's own exit handler would wait minutes for processes that are dead, or stuck in a collective."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


class JaxWorkerOps(WorkerOps):
    def sum_over_workers(self, x: Array) -> Array:
        return jax.lax.psum(x, _AXIS)

    def in_own_row(self, x: Array) -> Array:
        return jnp.zeros((jax.lax.axis_size(_AXIS), *x.shape), x.dtype).at[jax.lax.axis_index(_AXIS)].set(x)

    def origin(self, x: Array) -> Array:
        # XLA repeats a cheap value in each of its uses, and unless told to round, rounds only some.
        return jax.lax.reduce_precision(jax.lax.stop_gradient(x), exponent_bits=8, mantissa_bits=22)


def _combine(gradient: Array, loss: Array) -> tuple[Array, Array]:
    total = jax.lax.psum(jnp.append(gradient, loss), _AXIS)
    return total[:-1], total[-1]


@lru_cache(4)
def _compiled_step(mesh: Mesh, ops: JaxOps, objective: Objective, optimizer: Adam, layout: FlatLayout) -> Any:
    step = partial(update, mixed_in(JaxWorkerOps, ops), objective, optimizer, layout, combine=_combine)
    # Unchecked, `psum` is its own transpose, and JAX adds no collective for each weight's gradient.
    specs = (_WHOLE, _BY_WORKER, _BY_WORKER, _WHOLE)
    spread = jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=_WHOLE, check_vma=False)
    return jax.jit(spread, donate_argnums=0)


class _WorkerTrainer(JaxTrainer):
    """Its device is a mesh."""

    def _place(self, state: Any, device: Mesh) -> Any:
        whole = NamedSharding(device, _WHOLE)
        return jax.tree.map(lambda a: jax.make_array_from_callback(a.shape, whole, lambda _: a.copy()), state)

    def _compile(self, device: Mesh, *arguments: Any) -> Callable[..., Any]:
        return _compiled_step(device, *arguments)


class _WorkerBackend(JaxBackend):
    workers: JaxWorkers

    def _trainer(self, ops: JaxOps, *arguments: Any) -> JaxTrainer:
        mesh = self.workers.mesh
        workspace = self.workers.pack([self._workspace(device) for device in mesh.local_devices])
        return _WorkerTrainer(ops, mesh, workspace, *arguments)
