"""Operations that move values between a vector's lanes: sums, heads and transposes."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from isthmus_kernels.cpu.vector import (
    CONTRACT,
    FLOAT,
    INT32,
    LANES,
    Vector,
    lanes_for,
    load_register,
    register_address,
    shuffle,
)

SQUARE = 8


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, half = reduce(builder.fadd, cgutils.unpack_tuple(builder, arguments[0])), vector.lanes
        while half := half // 2:
            total = builder.fadd(
                total, shuffle(builder, total, total, [i ^ half for i in range(vector.lanes)])
            )
        return builder.extract_element(total, INT32(0))

    return types.float32(vector), emit


@intrinsic(prefer_literal=True)
def spread(_: Any, vector: Any, times: Any) -> Any:
    """Each lane, `times` times over: one weight for each head becomes one for each feature."""
    kind = Vector(vector.width * times.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given, made = cgutils.unpack_tuple(builder, arguments[0]), []
        for start in kind.starts:
            lanes = [min(start + lane, kind.width - 1) // times.literal_value for lane in range(kind.lanes)]
            source = given[lanes[0] // vector.lanes]
            made.append(shuffle(builder, source, source, [lane % vector.lanes for lane in lanes]))
        return cgutils.pack_array(builder, made)

    return kind(vector, times), emit


@intrinsic(prefer_literal=True)
def head_dots(_: Any, left: Any, right: Any, heads: Any, size: Any) -> Any:
    """The dot product of each head of two rows that are laid out `[heads, size]`."""
    kind, length = Vector(heads.literal_value), size.literal_value
    lanes = lanes_for(length)

    def products(builder: Any, pointers: Any, head: int) -> Any:
        """A register whose lanes add up to one head's dot product."""
        total, stop = ir.VectorType(FLOAT, lanes)([-0.0] * lanes), (head + 1) * length
        for start in range(head * length, stop if head < kind.width else 0, lanes):
            a, b = (load_register(builder, pointer, start, stop, lanes) for pointer in pointers)
            total = builder.fadd(total, builder.fmul(a, b, flags=CONTRACT), flags=CONTRACT)
        return total

    def add_across(builder: Any, registers: list[Any]) -> Any:
        """Lane `i` of the result is the sum of register `i`. Each round halves the registers."""
        while half := len(registers) // 2:
            straight = [lane + lanes if lane & half else lane for lane in range(lanes)]
            crossed = [lane - half + lanes if lane & half else lane + half for lane in range(lanes)]
            registers = [
                builder.fadd(shuffle(builder, a, b, straight), shuffle(builder, a, b, crossed))
                for a, b in zip(registers[:half], registers[half:], strict=True)
            ]
        return registers[0]

    def packed(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Heads that would leave much of a register empty are multiplied as they lie, and then unpicked."""
        a, b = (
            builder.load(register_address(builder, p, 0, kind.width * length), align=4) for p in arguments[:2]
        )
        terms, left = builder.fmul(a, b), length
        while left > 1:
            step = left if left % 2 else 2
            picks = [shuffle(builder, terms, terms, range(i, terms.type.count, step)) for i in range(step)]
            terms, left = reduce(builder.fadd, picks), left // step
        return cgutils.pack_array(builder, [terms])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        made = []
        for start in kind.starts:
            register = kind.register(None)
            for first in range(0, min(kind.lanes, kind.width - start), lanes):
                sums = add_across(
                    builder, [products(builder, arguments[:2], start + first + i) for i in range(lanes)]
                )
                placed = shuffle(builder, sums, sums, [lane % lanes for lane in range(kind.lanes)])
                merged = [lane + kind.lanes * (lane >= first) for lane in range(kind.lanes)]
                register = shuffle(builder, register, placed, merged)
            made.append(register)
        return cgutils.pack_array(builder, made)

    packs = LANES == 16 and 4 <= kind.width == kind.lanes and length < lanes and length % 2 == 0
    return kind(left, right, heads, size), packed if packs else emit


@intrinsic
def transpose_square(_: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
    """Transpose `SQUARE` rows of as many columns. A step is the distance from one row to the next."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(pointer: Any, step: Any, index: int) -> Any:
            return register_address(
                builder, builder.gep(pointer, [builder.mul(step, step.type(index))]), 0, SQUARE
            )

        rows, half = (
            [builder.load(row(arguments[0], arguments[1], i), align=4) for i in range(SQUARE)],
            SQUARE,
        )
        while half := half // 2:
            upper = [lane - half + SQUARE if lane & half else lane for lane in range(SQUARE)]
            lower = [lane + half for lane in upper]
            rows = [
                shuffle(builder, rows[i & ~half], rows[i | half], lower if i & half else upper)
                for i in range(SQUARE)
            ]
        for i, each in enumerate(rows):
            builder.store(each, row(arguments[2], arguments[3], i), 4)

    return types.void(source, types.intp, target, types.intp), emit
