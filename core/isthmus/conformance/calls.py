"""Checks on conversion, and on what one call may leave behind for the next."""

from contextlib import suppress

import numpy as np

from isthmus.backend import Backend
from isthmus.conformance.inputs import NODES, RECEIVERS, SENDERS, Draw
from isthmus.conformance.judge import Check, Judge
from isthmus.conformance.oracle import Case
from isthmus.conformance.sparse import attention
from isthmus.tree import map_arrays


def checks() -> list[Check]:
    return [Check("conversion", _conversion), Check("edges-edited-in-place", _edited_edges)]


def _conversion(backend: Backend, judge: Judge) -> None:
    x = Draw("conversion")(3, 4)
    arrays: dict[str, np.ndarray] = {
        "float32": x,
        "a strided view": x[::-1, ::2],
        "a transposed view": x.T,
        "a read-only view": np.broadcast_to(x[0], (2, 4)),
        "a scalar": np.array(1.5, np.float32),
        "no rows": x[:0],
        "extremes": np.array([np.nan, np.inf, -np.inf, 3e38, 2e-38], np.float32),
        "int32": np.array([0, 2**31 - 1], np.int32),
        "bool": x > 0,
    }
    judge.begin("to the backend and back", arrays)
    found = backend.get(backend.put(arrays))
    judge.identical(found, arrays, "{} came back changed")
    for name, array in arrays.items():
        judge.require(found[name].dtype.kind == array.dtype.kind, f"{name} came back as {found[name].dtype}")


def _edited_edges(backend: Backend, judge: Judge) -> None:
    draw = Draw("edited edges")
    features = {name: draw(NODES, 2, 3) for name in "qkv"}
    before = Case("before", attention, **features, bias=None, senders=SENDERS, receivers=RECEIVERS)
    after = before.vary("after", senders=RECEIVERS, receivers=SENDERS)
    call = backend.compile(lambda ops, arrays: attention(ops, bias=None, **arrays))
    for kind, convert in (("NumPy's", dict), ("the backend's", backend.put)):
        judge.begin(f"senders and receivers exchanged in {kind} arrays", before.arguments)
        arrays = convert(map_arrays(np.copy, features | {"senders": SENDERS, "receivers": RECEIVERS}))
        first = call(arrays)
        with suppress(TypeError):  # An immutable array can't go stale.
            for name, ends in convert({"senders": RECEIVERS.copy(), "receivers": SENDERS.copy()}).items():
                arrays[name][:] = ends
        edited = np.array_equal(backend.get(backend.put(arrays["senders"])), RECEIVERS)
        second = backend.to_numpy(call(arrays))
        judge.close("the second result", second, (after if edited else before).values["result"])
        judge.close(
            "after the second call, the first result", backend.to_numpy(first), before.values["result"]
        )
