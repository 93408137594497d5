"""Memory that a trainer keeps between steps, for what the fused forward passes save.

XLA maps its own temporary memory afresh on each call, and faulting it in costs a seventh of a step.
Kernels write into the workspace although it is an input. That is sound only where each traced call runs
once a step, and each step waits for the last, as a trainer's do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from isthmus.graph import Array

BYTES = 1 << 30
"""Only the pages that are used take memory. A pass that doesn't fit saves in XLA's."""


class Place(NamedTuple):
    workspace: Array
    offset: int


@dataclass
class _Loan:
    workspace: Array | None
    used: int = 0


_loan: ContextVar[_Loan | None] = ContextVar("loan", default=None)


@contextmanager
def lend(workspace: Array | None) -> Iterator[None]:
    """Let the passes that are traced inside this block claim parts of `workspace`."""
    token = _loan.set(_Loan(workspace))
    try:
        yield
    finally:
        _loan.reset(token)


def is_lent() -> bool:
    """Whether a trainer's step is being traced."""
    return _loan.get() is not None


def claim(size: int) -> Place | None:
    loan = _loan.get()
    if loan is None or loan.workspace is None or not 0 < size <= BYTES - loan.used:
        return None
    loan.used += size
    return Place(loan.workspace, loan.used - size)
