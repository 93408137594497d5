"""Large tensors whose memory is reused, because fresh pages would cost a fifth of a training step."""

import weakref
from math import prod
from typing import Any

import numpy as np
import torch

_SMALLEST = 1 << 17  # Bytes. The allocator keeps smaller blocks by itself.
_MOST_IDLE = 1 << 30
_ALIGNMENT = 64
_DTYPES = {"float32": torch.float32, "int32": torch.int32}

# A block is idle only once no tensor refers to it. Single dict operations are atomic, so there is no lock.
_idle: dict[int, np.ndarray] = {}
_lent: dict[int, tuple[Any, np.ndarray]] = {}


def empty(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
    """An uninitialised CPU tensor of four-byte elements."""
    size = 4 * prod(shape)
    if size < _SMALLEST:
        return torch.empty(*shape, dtype=_DTYPES[dtype], device="cpu")
    block = _take(size)
    view = np.ndarray(shape, dtype, block)
    loan = weakref.ref(view, _give_back)
    _lent[id(loan)] = loan, block
    return torch.from_numpy(view)


def release_buffers() -> None:
    """Give the memory that is kept for reuse, at most 1 GiB, back to the system."""
    _idle.clear()


def _take(size: int) -> np.ndarray:
    # The block that was used last is the likeliest to be in cache.
    blocks = list(_idle.values())[::-1]
    for block in blocks:
        if size <= len(block) <= 2 * size and _idle.pop(id(block), None) is not None:
            return block
    outgrown = [block for block in blocks if size // 2 < len(block) < size]
    if outgrown:
        _idle.pop(id(outgrown[0]), None)
    # The spare quarter lets a slightly larger batch fit, and takes no memory until it is touched.
    block = np.empty(size + size // 4, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :]


def _give_back(loan: Any) -> None:
    _, block = _lent.pop(id(loan))
    _idle[id(block)] = block
    while sum(map(len, blocks := list(_idle.values()))) > _MOST_IDLE:
        _idle.pop(id(blocks[0]), None)
