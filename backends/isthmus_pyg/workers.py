"""Data-parallel training on `torch.distributed`, with one process for each device."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from isthmus.backend import Objective, Trainer
from isthmus.errors import IsthmusError
from isthmus.mixing import mixed_in
from isthmus.workers import WorkerLostError, Workers
from isthmus_kernels.workers import WorkerOps
from isthmus_pyg.backend import PygBackend
from isthmus_pyg.trainer import TorchTrainer

_LAUNCHER_SETS = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def join(device: str | None, fused: bool) -> PygBackend:
    if device in (None, "cuda") and torch.cuda.device_count():
        device = f"cuda:{os.environ.get('LOCAL_RANK', torch.cuda.current_device())}"
    backend = _WorkerBackend(device, fused)
    if on_gpu := backend.device != "cpu":
        torch.cuda.set_device(backend.device)
    if not dist.is_initialized():
        if missing := [name for name in _LAUNCHER_SETS if name not in os.environ]:
            raise IsthmusError(
                f"distributed training on pyg needs a launcher, and {', '.join(missing)} aren't set; "
                "start it with `torchrun --nproc-per-node N -m isthmus.cli train ...`"
            )
        with _contact():
            dist.init_process_group("nccl" if on_gpu else "gloo")
        atexit.register(_leave)
    if dist.get_world_size() == 1:
        return PygBackend(device, fused)
    backend.workers, backend.static_shapes = TorchWorkers(), False  # Collectives aren't captured.
    return backend


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise WorkerLostError(error) from error


@cache
def _host_group(world: dist.ProcessGroup) -> Any:
    """A group for tensors on the host, which NCCL doesn't take."""
    return world if "gloo" in dist.get_backend(world) else dist.new_group(backend="gloo")


class TorchWorkers(Workers):
    def __init__(self) -> None:
        self.count = self.processes = dist.get_world_size()
        self.rank = dist.get_rank()
        self.own = range(self.rank, self.rank + 1)
        with _contact():
            self._group = _host_group(dist.group.WORLD)

    def gather_words(self, words: np.ndarray) -> np.ndarray:
        rows = np.empty((self.processes, len(words)), np.int32)
        with _contact():
            dist.all_gather(list(torch.from_numpy(rows)), torch.from_numpy(words), self._group)
        return rows

    def broadcast_words(self, words: np.ndarray) -> np.ndarray:
        with _contact():
            dist.broadcast(torch.from_numpy(words), 0, self._group)
        return words


def _summed(x: Tensor) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    with _contact():
        dist.all_reduce(total)
    return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return _summed(x)

    @staticmethod
    def backward(context: Any, seed: Tensor) -> Tensor:
        return _summed(seed)


class TorchWorkerOps(WorkerOps):
    def sum_over_workers(self, x: Tensor) -> Tensor:
        return _Sum.apply(x)

    def in_own_row(self, x: Tensor) -> Tensor:
        rows = x.new_zeros((dist.get_world_size(), *x.shape))
        rows[dist.get_rank()] = x
        return rows


class _WorkerTrainer(TorchTrainer):
    def _combine(self, gradient: Tensor, loss: Tensor) -> Tensor:
        total = _summed(torch.cat([gradient, loss[None]]))
        gradient.copy_(total[:-1])
        return total[-1].clone()


class _WorkerBackend(PygBackend):
    def _trainer(self, objective: Objective, *arguments: Any) -> Trainer:
        def shared(ops: Any, *given: Any) -> Any:
            return objective(mixed_in(TorchWorkerOps, ops), *given)

        return _WorkerTrainer(self, shared, *arguments)
