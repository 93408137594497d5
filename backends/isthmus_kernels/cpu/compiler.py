"""Declares kernels, and compiles each on first use, through Numba's disk cache.

A kernel is `kernel(rows, first, ...) -> status`: it handles one tile of `rows` rows, and `first` is
true on a task's first tile. The annotation of each further argument says how the kernel uses it, and
from that `plan` works out what may run together.
"""

import hashlib
import inspect
import threading
from collections.abc import Callable
from contextlib import closing
from enum import Flag, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numba
from numba import types
from numba.core.event import Listener, install_listener
from tqdm import tqdm

from isthmus import noise, ops

OK, OUT_OF_RANGE = 0, 1


class Use(Flag):
    READ = 0
    WRITE = auto()
    TILE = auto()  # Only the tile's own rows, and the pointer is to the first of them.
    TASK = auto()  # Each task has a copy of its own, in which to add up its share of a sum.


_FLOATS, _DOUBLES, _INTS = (types.CPointer(kind) for kind in (types.float32, types.float64, types.int32))

In: TypeAlias = Annotated[Any, _FLOATS, Use.TILE]
Out: TypeAlias = Annotated[Any, _FLOATS, Use.TILE | Use.WRITE]
Whole: TypeAlias = Annotated[Any, _FLOATS, Use.READ]
WholeOut: TypeAlias = Annotated[Any, _FLOATS, Use.WRITE]
Share: TypeAlias = Annotated[Any, _FLOATS, Use.TASK | Use.WRITE]
DoubleShare: TypeAlias = Annotated[Any, _DOUBLES, Use.TASK | Use.WRITE]
WholeDoubles: TypeAlias = Annotated[Any, _DOUBLES, Use.READ]
Ints: TypeAlias = Annotated[Any, _INTS, Use.TILE]
WholeInts: TypeAlias = Annotated[Any, _INTS, Use.READ]
WholeIntsOut: TypeAlias = Annotated[Any, _INTS, Use.WRITE]
Mask: TypeAlias = Annotated[Any, types.CPointer(types.uint8), Use.TILE]
Words: TypeAlias = Annotated[Any, types.CPointer(types.int64), Use.READ]

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_compiling = threading.RLock()

inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Marks a helper of kernels. Constant arguments stay constant inside it, so they can be vector widths."""


@cache
def _source_digest(home: str) -> str:
    """Covers all that a kernel in the file `home` can call or read as a constant."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *map(Path, (home, noise.__file__, ops.__file__))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class Kernel:
    """A C function of 64-bit arguments. A closure may capture plain constants, and nothing else."""

    def __init__(self, function: Callable[..., int]) -> None:
        hints = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        described = [getattr(hint, "__metadata__", (types.int64, Use.READ)) for hint in hints]
        self.uses: list[Use] = [use for _, use in described]
        self._function, self._signature = function, types.int64(*(kind for kind, _ in described))
        self._compiled: Any = None
        # Numba names a cache file after the function, and misses changes to helpers in other files. A file
        # for each variant also keeps two processes from rewriting one index.
        constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
        function.__qualname__ = "_".join(
            [function.__name__, *constants, _source_digest(inspect.getfile(function))]
        )

    @property
    def address(self) -> int:
        with _compiling:
            self._compiled = self._compiled or self._compile()
            return self._compiled.address

    def _compile(self) -> Any:
        with (
            closing(_Progress(self._function.__name__)) as progress,
            install_listener("numba:run_pass", progress),
        ):
            return numba.cfunc(self._signature, cache=True, **_OPTIONS)(self._function)


class _Progress(Listener):
    """Names a kernel on the terminal while it really compiles. A cache hit runs no pass, so shows nothing."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bar: Any = None

    def on_start(self, event: Any) -> None:
        if self._bar is None:
            line = f"Compiling the {self._name} kernel, once for this machine"
            self._bar = tqdm(desc=line, bar_format="{desc}", leave=False, disable=None)

    def on_end(self, event: Any) -> None:
        pass

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
