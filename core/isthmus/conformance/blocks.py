"""Cases for `Ops.fuse`: the shapes of data flow that a fusing backend gets wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from isthmus import layers
from isthmus.conformance.inputs import MANY, NODES, RECEIVERS, SENDERS, Draw, Operation, out_of_range
from isthmus.conformance.oracle import Case
from isthmus.graph import Array
from isthmus.ops import Edges, Embedding, Linear, Norm, Ops, Statistics


def operations() -> Iterator[Operation]:
    yield from (_dense_blocks(), _message_block(), _attention_block(), _strided())


def _reused_input(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    return (ops.linear(x, layer, residual=x) + x, y + y)


def _unused_input(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    return (ops.relu(x),)


def _returned_input(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    hidden = ops.linear(y, layer)
    return x, hidden, hidden, ops.relu(hidden), hidden + x


def _shared_layer(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    total = ops.linear(x, layer, residual=ops.linear(y, layer))
    return (ops.linear(total, layer, relu=True) + total,)


def _mixed(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    """Its middle is made of operations that are unlikely to have a fused kernel."""
    hidden = ops.linear(x, layer, relu=True)
    return (ops.linear(ops.log(1 + hidden * hidden) * ops.stop_gradient(y), layer, residual=y),)


def _broadcast(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    return (ops.relu(x + layer.bias),)


def _arithmetic(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    rectified = ops.linear(x, layer, relu=True)
    return ((rectified * y - x) / (y * y + 1) * 0.5 + (2 - rectified) / 4,)


def _by_column(ops: Ops, x: Array, column: Array) -> Array:
    return x * column + column * column * x


def _nested(ops: Ops, x: Array, y: Array, layer: Linear) -> tuple[Array, ...]:
    return (ops.fuse(layers.mlp, x, (layer, layer), y) + x,)


def _switched(ops: Ops, x: Array, layer: Linear, relu: bool) -> Array:
    return ops.linear(x, layer, relu=relu)


def _dense_blocks() -> Operation:
    def each_block(ops: Ops, x: Array, y: Array, weight: Array, bias: Array) -> dict[str, Array]:
        layer = Linear(weight, bias)
        results: dict[str, Array] = {}
        for block in (
            _reused_input,
            _unused_input,
            _returned_input,
            _shared_layer,
            _mixed,
            _broadcast,
            _arithmetic,
            _nested,
        ):
            outputs = ops.fuse(block, x, y, layer)
            results |= {f"{block.__name__[1:]} {index}": output for index, output in enumerate(outputs)}
        return results | {
            "one array as two arguments": ops.fuse(_shared_layer, x, x, layer)[0],
            "one output of five": ops.fuse(_returned_input, y, x, layer)[3],
            "times a column": ops.fuse(_by_column, x, y[:, :1]),
            "a constant on": ops.fuse(_switched, x, layer, True),
            "a constant off": ops.fuse(_switched, x, layer, False),
        }

    draw = Draw("fuse/dense")
    cases = [
        Case(
            name,
            each_block,
            x=draw(rows, width),
            y=draw(rows, width),
            weight=draw(width, width) / width**0.5,
            bias=draw(width),
        )
        for name, rows, width in (("small", 4, 3), ("many rows", MANY, 5))
    ]
    return Operation("fuse/dense", cases)


def _messages(ops: Ops, categories: Array, embedding: Embedding, layer: Linear, edges: Edges) -> Array:
    x = ops.embed(categories, embedding)
    messages = ops.relu(ops.gather(ops.linear(x, layer), edges.senders) + ops.gather(x, edges.receivers))
    pooled = ops.segment_mean(messages, edges.receivers) + ops.segment_max(messages, edges.senders)
    return ops.linear(pooled + ops.spmm(None, x, edges), layer, ops.segment_sum(messages, edges.receivers))


def _message_block() -> Operation:
    def block(ops: Ops, categories: Array, table: Array, weight: Array, bias: Array, **ends: Array) -> Array:
        edges = ops.edges(ends["senders"], ends["receivers"], categories.shape[0], categories.shape[0])
        return ops.fuse(_messages, categories, Embedding(table, (4, 3)), Linear(weight, bias), edges)

    draw = Draw("message block")
    weights = {"table": draw(7, 3), "weight": draw(3, 3), "bias": draw(3)}
    small = Case(
        "small",
        block,
        categories=draw.categories(NODES, (4, 3)),
        **weights,
        senders=SENDERS,
        receivers=RECEIVERS,
    )
    large = small.vary(
        "many nodes",
        categories=draw.categories(MANY, (4, 3)),
        senders=draw.ids(2 * MANY, MANY),
        receivers=draw.ids(2 * MANY, MANY),
    )
    refused = [*out_of_range(small, 4, "categories"), *out_of_range(small, NODES, "senders", "receivers")]
    return Operation("fuse/messages", [small, large], refused=refused)


def _attend(
    ops: Ops, x: Array, maps: tuple[Linear, ...], norm: Norm, edges: Edges, mask: Array, heads: int
) -> tuple[Array, Statistics]:
    attended = layers.self_attention(ops, x, maps[:3], edges, heads)
    x, running = ops.batch_norm(ops.linear(attended, maps[3], residual=x), norm, mask, True)
    return ops.linear(x, maps[0], residual=x), running


def _attention_block() -> Operation:
    def block(ops: Ops, x: Array, weights: Array, biases: Array, mask: Array, heads: int, **rest: Any) -> Any:
        edges = ops.edges(rest["senders"], rest["receivers"], x.shape[0], x.shape[0])
        maps = tuple(Linear(weights[index], biases[index]) for index in range(4))
        norm = Norm(rest["scale"], rest["shift"], Statistics(rest["mean"], rest["variance"]))
        result, running = ops.fuse(_attend, x, maps, norm, edges, mask, heads)
        return {"result": result, **running._asdict()}

    draw, heads, width = Draw("attention block"), 3, 30
    case = Case(
        "many nodes, some masked",
        block,
        x=draw(MANY, width),
        weights=draw(4, width, width) / width**0.5,
        biases=draw(4, width),
        **draw.norm(width),
        mask=draw(MANY) < 1,
        heads=heads,
        senders=draw.ids(3 * MANY, MANY),
        receivers=draw.ids(3 * MANY, MANY),
    )
    return Operation("fuse/attention", [case])


def _strided() -> Operation:
    def on_views(ops: Ops, x: Array, weight: Array, ends: Array, mask: Array) -> dict[str, Array]:
        edges = ops.edges(ends[:, 0], ends[:, 1], NODES, NODES)
        q, k, v, rows = x[:, :, 0:3], x[:, :, 3:6], x[:, :, ::2], x[:, 0, ::2]
        norm = Norm(weight[:, 0], weight[:, 1], Statistics(weight[:, 2], ops.exp(weight[:, 3])))
        # Slicing or summing a result hands its kernel a gradient that is a view too.
        return {
            "attention": ops.sum(ops.sparse_attention(q, k, v, edges), 1),
            "linear": ops.linear(rows, Linear(weight[:, ::2], weight[:, 1]), x[:, 1, 1::2])[::2],
            "batch_norm": ops.batch_norm(rows, norm, mask[::2], True)[0][:, 1:],
            "segment_sum": ops.sum(ops.segment_sum(ops.gather(v, edges.senders)[:, 1], edges.receivers), 0),
        }

    draw, ends = Draw("strided"), np.stack([SENDERS, RECEIVERS], 1)
    case = Case(
        "views", on_views, x=draw(NODES, 2, 6), weight=draw(3, 6), ends=ends, mask=np.arange(2 * NODES) != 2
    )
    return Operation("strided", [case])
