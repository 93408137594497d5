"""Training, inference and differentiation in PyTorch."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from isthmus_bench.job import CHECKED_STEPS, RATE, Job, Task, kernel_outputs

Loader = Callable[[], Iterable[tuple[tuple[Any, ...], Tensor]]]
"""Makes one pass: for each batch, the module's arguments and the labels, on the device."""


def tensor(job: Job, array: np.ndarray) -> Tensor:
    """On the job's device, with integers as int64, which is what PyTorch's libraries index with."""
    return torch.as_tensor(array, dtype=torch.int64 if array.dtype.kind == "i" else None, device=job.device)


def synchronize(job: Job) -> None:
    if job.device != "cpu":
        torch.cuda.synchronize(job.device)


def _loss(task: str, outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean over the labels that are present."""
    present, labels = ~labels.isnan(), labels.nan_to_num()
    if task == "multiclass":
        each = functional.cross_entropy(outputs, labels[:, 0].long(), reduction="none")[:, None]
    elif task == "binary":
        each = functional.binary_cross_entropy_with_logits(outputs, labels, reduction="none")
    else:
        each = functional.mse_loss(outputs, labels, reduction="none")
    return (each * present).sum() / present.sum().clamp(min=1)


def training(job: Job, module: nn.Module, loader: Loader, ran: str) -> Task:
    # DGL's PyTorch is too old to have fused Adam on a CPU.
    fastest: dict[str, Any] = {"fused" if torch.__version__ >= "2.4" else "foreach": True}
    adam = torch.optim.Adam(module.parameters(), RATE, **fastest)

    def epoch() -> list[Tensor]:
        losses = []
        for arguments, labels in loader():
            adam.zero_grad()
            loss = _loss(job.settings["task"], module(*arguments), labels)
            loss.backward()
            adam.step()
            losses.append(loss.detach())
        synchronize(job)
        return losses

    return Task(epoch, lambda losses: {"losses": [float(loss) for loss in losses[:CHECKED_STEPS]]}, ran)


def inference(module: nn.Module, loader: Loader, ran: str) -> Task:
    module.eval()

    @torch.inference_mode()
    def predict() -> np.ndarray:
        return torch.cat([module(*arguments) for arguments, _ in loader()]).cpu().numpy()

    return Task(predict, lambda outputs: {"outputs": outputs}, ran)


def forward_backward(
    job: Job,
    function: Callable[..., Tensor],
    index: Callable[[], Any],
    names: Sequence[str],
    ran: Any,
    heads_last: bool = False,
    parameters: Sequence[Tensor] = (),
) -> Task:
    """`function(index(), *arrays)` of the named arrays, and their gradients. Only the first run indexes."""

    def laid_out(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.swapaxes(1, -1)) if heads_last else array

    leaves = [tensor(job, laid_out(job.arrays[name])).requires_grad_() for name in names]
    cotangent, graph = tensor(job, laid_out(job.arrays["cotangent"])), cache(index)
    # The first backward pass imports SymPy, which is no part of the work.
    torch.ones(1, requires_grad=True).backward(torch.ones(1))

    def run() -> tuple[Tensor, ...]:
        output = function(graph(), *leaves)
        gradients = torch.autograd.grad(output, [*leaves, *parameters], cotangent)
        synchronize(job)
        return output.detach(), *gradients

    def outputs(results: tuple[Tensor, ...]) -> dict[str, Any]:
        arrays, count = [x.cpu().numpy() for x in results], len(leaves) + 1
        # As one array, because a bias ahead of a softmax has only rounding for a gradient.
        learned = [np.concatenate(arrays[count:], None)] if parameters else []
        return kernel_outputs([*map(laid_out, arrays[:count]), *learned])

    return Task(run, outputs, ran)
