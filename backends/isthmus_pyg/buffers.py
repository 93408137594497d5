"""Large tensors whose memory is reused, because fresh pages would cost a fifth of a training step."""

import weakref
from math import prod

import numpy as np
import torch

_SMALLEST = 1 << 17  # Bytes. The allocator keeps smaller blocks by itself.
_MOST_IDLE = 1 << 30
_ALIGNMENT = 64

# A block is here only once no tensor refers to it. Single dict operations are atomic, so threads need no lock.
_idle: dict[int, np.ndarray] = {}


def empty(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
    """An uninitialised CPU tensor of four-byte elements."""
    size = 4 * prod(shape)
    if size < _SMALLEST:
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
    block = _take(size + _ALIGNMENT)
    view = np.ndarray(shape, dtype, block, -block.ctypes.data % _ALIGNMENT)
    weakref.finalize(view, _give_back, block).atexit = False
    return torch.from_numpy(view)


def release_buffers() -> None:
    """Give the memory that is kept for reuse, at most 1 GiB, back to the system."""
    _idle.clear()


def _take(size: int) -> np.ndarray:
    # The block that was used last is the likeliest to be in cache.
    blocks = list(_idle.values())[::-1]
    for block in blocks:
        if size <= block.size <= 2 * size and _idle.pop(id(block), None) is not None:
            return block
    outgrown = [block for block in blocks if size // 2 < block.size < size]
    if outgrown:
        _idle.pop(id(outgrown[0]), None)
    # The spare quarter lets a slightly larger batch fit, and takes no memory until it is touched.
    return np.empty(size + size // 4, np.uint8)


def _give_back(block: np.ndarray) -> None:
    _idle[id(block)] = block
    blocks = list(_idle.values())
    excess = sum(map(len, blocks)) - _MOST_IDLE
    for oldest in blocks:
        if excess <= 0:
            break
        _idle.pop(id(oldest), None)
        excess -= oldest.size
