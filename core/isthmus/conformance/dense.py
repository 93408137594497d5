"""Cases for arrays, dense layers and losses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from isthmus import losses
from isthmus.conformance import definitions
from isthmus.conformance.inputs import MANY, Draw, Operation, changed, out_of_range, with_nan
from isthmus.conformance.oracle import Case
from isthmus.graph import Array
from isthmus.ops import Affine, Dropout, Embedding, Linear, Norm, Ops, Statistics


def operations() -> Iterator[Operation]:
    yield from _primitives()
    yield from (_relu(), _smooth("sigmoid"), _smooth("softplus"), _dropout(), _linear(), *_categorical())
    yield from (_batch_norm(), _layer_norm(), _losses())


def _primitives() -> Iterator[Operation]:
    functions: dict[str, Any] = {
        "operators": lambda ops, x, y, ids: {
            "arithmetic": (1 - x) * y[:1] / (y + 2) - (-x)[:, 1, None] + 2 / y,
            "product": x @ y.reshape((3, 4)) + y @ x.T,
            "wrapping bits": ((ids * 0x735A2D97) >> 7) ^ (ids & 2),
            "comparison": x[::2] <= y[1::2],
        },
        "constant": lambda ops, x, y, ids: {
            "float": x * ops.constant(np.arange(3), x),
            "integer": ops.constant(np.arange(3.0), ids),
        },
        "cast": lambda ops, x, y, ids: {"mask": y * ops.cast(x > 0, x), "integer": ops.cast(ids, x)},
        "exp": lambda ops, x, y, ids: ops.exp(x),
        "log": lambda ops, x, y, ids: ops.log(y),
        "log_softmax": lambda ops, x, y, ids: {
            "plain": ops.log_softmax(x),
            "large": ops.log_softmax(200 * y),
        },
        "sqrt": lambda ops, x, y, ids: ops.sqrt(y),
        "where": lambda ops, x, y, ids: {
            "arrays": ops.where(x > 0, x, y),
            "scalar first": ops.where(x > 0, 2.0, y),
            "broadcast": ops.where(ids[:, None] > 1, x, 0.0),
        },
        "sum": lambda ops, x, y, ids: {
            "rows": ops.sum(x, 0),
            "columns": ops.sum(y, 1),
            "none": ops.sum(x[:0], 0),
        },
        "concat": lambda ops, x, y, ids: {
            "rows": ops.concat([x, y], 0),
            "columns": ops.concat([x, y[:, :0], y], 1),
        },
        "stop_gradient": lambda ops, x, y, ids: x * ops.stop_gradient(x * y),
        "take": lambda ops, x, y, ids: {"some": ops.take(x, ids), "none": ops.take(y, ids[:0])},
        "sum_over_workers": lambda ops, x, y, ids: ops.sum_over_workers(x),
    }
    for name, function in functions.items():
        draw = Draw(name)
        case = Case(
            "random", function, x=draw(4, 3), y=draw.positive(4, 3), ids=np.array([3, 0, 3, 1], np.int32)
        )
        yield Operation(name, [case, *with_nan(case, "x", "y")])


def _relu() -> Operation:
    draw = Draw("relu")
    small = Case("random", lambda ops, x: ops.relu(x), x=draw(4, 3))
    cases = [
        small,
        small.vary("exact zeros", x=np.round(draw(4, 3))),
        *with_nan(small, "x"),
        small.vary("no rows", x=draw(0, 3)),
        small.vary("many rows", x=draw(MANY, 33)),
    ]
    return Operation("relu", cases, definitions.relu)


def _smooth(name: str) -> Operation:
    draw = Draw(name)
    small = Case("random", lambda ops, x: getattr(ops, name)(x), x=draw(4, 3))
    cases = [
        small,
        small.vary("exact zeros", x=np.round(draw(4, 3))),
        small.vary("values that overflow exp", x=200 * draw(4, 3)),
        *with_nan(small, "x"),
        small.vary("many rows", x=3 * draw(MANY, 33)),
    ]
    return Operation(name, cases, getattr(definitions, name))


def _dropout() -> Operation:
    def dropout(ops: Ops, x: Array, keys: Array, rate: float, site: int) -> Array:
        return ops.dropout(x, Dropout(keys, rate, site))

    draw = Draw("dropout")
    keys = np.array([0, -1, 2**31 - 1, -(2**31)], np.int32)
    small = Case("extreme keys", dropout, x=draw(4, 3), keys=keys, rate=0.5, site=2**31 - 1)
    cases = [
        small,
        *with_nan(small, "x"),
        small.vary("a rate of 1", rate=1.0),
        small.vary("many rows of rank 2", x=draw(MANY, 3, 11), keys=draw.ids(MANY, 2**31), rate=0.1, site=7),
    ]
    return Operation("dropout", cases, definitions.dropout)


def _linear() -> Operation:
    draw = Draw("linear")

    def linear(ops: Ops, x: Array, weight: Array, bias: Array, residual: Array, rectify: bool) -> Array:
        return ops.linear(x, Linear(weight, bias), residual, rectify)

    def sized(name: str, rows: int, inputs: int, outputs: int) -> Case:
        terms = {"weight": draw(inputs, outputs), "bias": draw(outputs), "residual": draw(rows, outputs)}
        return Case(name, linear, x=draw(rows, inputs), **terms, rectify=True)

    small = sized("bias, residual and ReLU", 4, 3, 2)
    cases = [
        small,
        small.vary(
            "exact zeros into the ReLU", x=0 * draw(4, 3), bias=0 * draw(2), residual=np.round(draw(4, 2))
        ),
        *with_nan(small, "x", "weight", "residual"),
        small.vary("a product alone", bias=None, residual=None, rectify=False),
        small.vary("a bias alone", residual=None, rectify=False),
        sized("no rows", 0, 3, 2),
        sized("no input columns", 4, 0, 2),
        sized("many rows", MANY, 33, 19),
    ]
    return Operation("linear", cases, definitions.linear)


def _categorical() -> Iterator[Operation]:
    def embed(ops: Ops, categories: Array, table: Array, vocabulary: tuple[int, ...]) -> Array:
        return ops.embed(categories, Embedding(table, vocabulary))

    def one_hot(ops: Ops, categories: Array, table: Array, vocabulary: tuple[int, ...]) -> Array:
        return ops.one_hot(categories, vocabulary, table)

    for function, definition in ((embed, definitions.embed), (one_hot, definitions.one_hot)):
        draw = Draw(function.__name__)
        cases = [
            Case(
                name,
                function,
                categories=draw.categories(rows, sizes),
                table=draw(sum(sizes), width),
                vocabulary=sizes,
            )
            for name, rows, sizes, width in (
                ("two columns", 5, (3, 2), 3),
                ("no rows", 0, (3,), 3),
                ("many rows", MANY, (119, 1, 7), 33),
            )
        ]
        # A 3 in the first column lies outside its own table, but inside the joined one.
        refused = out_of_range(cases[0], 3, "categories")
        yield Operation(function.__name__, cases, definition, refused, differentiable=function is embed)


def batch_norm(
    ops: Ops, x: Array, scale: Array, shift: Array, mean: Array, variance: Array, mask: Array, training: bool
) -> dict[str, Array]:
    result, running = ops.batch_norm(x, Norm(scale, shift, Statistics(mean, variance)), mask, training)
    return {"result": result, **running._asdict()}


def _batch_norm() -> Operation:
    draw = Draw("batch_norm")

    def sized(name: str, mask: np.ndarray, width: int) -> Case:
        return Case(name, batch_norm, x=draw(len(mask), width), **draw.norm(width), mask=mask, training=True)

    mask = np.array([True, False, True, True, True, False])
    small, large = sized("masked rows", mask, 3), sized("many rows", draw(MANY) < 1, 33)
    x = small.arguments["x"]
    either_mode = [
        small,
        small.vary("no masked row", mask=mask | True),
        small.vary("NaN in the masked rows", x=changed(x, ~mask, np.nan)),
        small.vary("NaN in a real row", x=changed(x, (0, 0), np.nan)),
        small.vary("one real row", mask=np.arange(6) == 2),
        small.vary("no real row", mask=mask & False),
        small.vary("a deviation near epsilon", x=x * 3e-3, variance=draw.positive(3) * 1e-5),
        small.vary("mean 1e4", x=x + 1e4, mean=draw(3) + 1e4),
    ]
    cases = [
        *either_mode,
        *(case.vary(f"{case.name}, in evaluation", training=False) for case in either_mode),
        sized("no rows", mask[:0], 3),
        large,
        large.vary("many rows with mean 1e4", x=draw(MANY, 33) + 1e4),
    ]
    return Operation("batch_norm", cases, definitions.batch_norm)


def _layer_norm() -> Operation:
    def layer_norm(ops: Ops, x: Array, scale: Array, shift: Array) -> Array:
        return ops.layer_norm(x, Affine(scale, shift))

    draw = Draw("layer_norm")
    small = Case("random", layer_norm, x=draw(4, 3), scale=draw(3), shift=draw(3))
    large = Case("many rows", layer_norm, x=draw(MANY, 33), scale=draw(33), shift=draw(33))
    cases = [
        small,
        *with_nan(small, "x"),
        small.vary("a deviation near epsilon", x=draw(4, 3) * 3e-3),
        small.vary("rows of zeros", x=draw(4, 3) * 0),
        large,
        large.vary("many rows with mean 1e4", x=draw(MANY, 33) + 1e4),
    ]
    return Operation("layer_norm", cases, definitions.layer_norm)


def _losses() -> Operation:
    def mean_losses(ops: Ops, outputs: Array, labels: tuple[Array]) -> dict[str, Array]:
        return {
            "binary": losses.mean_loss(ops, losses.binary_cross_entropy, outputs, labels[0]),
            "softmax": losses.mean_loss(ops, losses.softmax_cross_entropy, outputs, labels[0][:, :1]),
            "squared": losses.mean_loss(ops, losses.squared_error, outputs, labels[0]),
        }

    draw, labels = Draw("losses"), np.array([[1, 0, 1], [np.nan, 1, 0], [0, np.nan, 1]], np.float32)
    small = Case("missing labels", mean_losses, outputs=draw(3, 3), labels=(labels,))
    cases = [
        small,
        small.vary("outputs of zero", outputs=0 * draw(3, 3)),
        small.vary("outputs that overflow exp", outputs=200 * draw(3, 3)),
        small.vary("no labels", labels=(labels * np.nan,)),
    ]
    return Operation("losses", cases)
