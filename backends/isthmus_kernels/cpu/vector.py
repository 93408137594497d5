"""A float32 vector of any fixed width, for Numba.

It is held in the registers that the CPU has, so one kernel serves AVX2, AVX-512 and NEON.
Vectors have `+ - * / <= >`, and a number on either side applies to every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from isthmus import noise
from isthmus_kernels.cpu.compiler import inline

_ROUND = 1.5 * 2**23  # Adding and subtracting this rounds a float32 to a whole number.
FLOAT, INT32, _BIT = ir.FloatType(), ir.IntType(32), ir.IntType(1)
CONTRACT = ("contract",)  # Lets a multiply and an add become one instruction, and relaxes nothing else.


def _register_lanes() -> int:
    features = config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


LANES = _register_lanes()


class Vector(types.Type):
    """An array of registers. LLVM would take one long vector apart lane by lane at every loop."""

    def __init__(self, width: int, mask: bool = False) -> None:
        self.width, self.lanes = width, lanes_for(width)
        self.register = ir.VectorType(_BIT if mask else FLOAT, self.lanes)
        self.starts = range(0, width, self.lanes)
        super().__init__(f"{'Mask' if mask else 'Vector'}{width}")


def lanes_for(width: int) -> int:
    return min(LANES, 1 << (width - 1).bit_length())


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.register, len(kind.starts)))


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT32(0))
    return shuffle(builder, single, single, [0] * lanes)


def _registers(context: Any, builder: Any, value: Any, kind: Any, like: Vector) -> list[Any]:
    """A vector's registers, or a number in every lane of as many as `like` has."""
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value)
    return [_broadcast(builder, context.cast(builder, value, kind, types.float32), like.lanes)] * len(
        like.starts
    )


def _lanewise(result: Vector, operation: Callable[..., Any]) -> Callable[..., Any]:
    """Code that applies `operation(builder, *registers)` to each register of the arguments in turn."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = [
            _registers(context, builder, *pair, result)
            for pair in zip(arguments, signature.args, strict=True)
        ]
        return cgutils.pack_array(builder, [operation(builder, *each) for each in zip(*given, strict=True)])

    return emit


def register_address(builder: Any, pointer: Any, start: int, count: int) -> Any:
    return builder.bitcast(builder.gep(pointer, [INT32(start)]), ir.VectorType(FLOAT, count).as_pointer())


def load_register(builder: Any, pointer: Any, start: int, stop: int, lanes: int) -> Any:
    """A register from `start` on, with zeros from `stop` on."""
    count = min(lanes, stop - start)
    value = builder.load(register_address(builder, pointer, start, count), align=4)
    return shuffle(builder, value, value.type(None), [min(lane, count) for lane in range(lanes)])


def _load_all(builder: Any, pointer: Any, kind: Vector) -> Any:
    return cgutils.pack_array(
        builder, [load_register(builder, pointer, at, kind.width, kind.lanes) for at in kind.starts]
    )


def _store_all(builder: Any, pointer: Any, kind: Vector, vector: Any) -> None:
    for start, register in zip(kind.starts, cgutils.unpack_tuple(builder, vector), strict=True):
        count = min(kind.lanes, kind.width - start)
        if count == 1:  # LLVM 22 can abort on a shuffle down to one lane.
            builder.store(builder.extract_element(register, INT32(0)), builder.gep(pointer, [INT32(start)]))
        else:
            part = shuffle(builder, register, register, range(count))
            builder.store(part, register_address(builder, pointer, start, count), 4)


def _masked(builder: Any, pointer: Any, count: Any, kind: Vector) -> list[tuple[Any, Any, Any]]:
    """Each register's address, alignment, and which of its lanes are among the first `count`."""
    limit = _broadcast(builder, builder.trunc(count, INT32), kind.lanes)
    return [
        (
            register_address(builder, pointer, start, kind.lanes),
            INT32(4),
            builder.icmp_signed("<", limit.type(list(range(start, start + kind.lanes))), limit),
        )
        for start in kind.starts
    ]


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    """`value` in each of `width` lanes. A width is always a compile-time constant."""
    kind = Vector(width.literal_value)
    return kind(value, width), _lanewise(kind, lambda _, register, __: register)


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, offset: Any, width: Any) -> Any:
    kind = Vector(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load_all(builder, builder.gep(arguments[0], [arguments[1]]), kind)

    return kind(pointer, types.intp, width), emit


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store_all(builder, builder.gep(arguments[0], [arguments[1]]), vector, arguments[2])

    return types.void(pointer, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def load_first(_: Any, pointer: Any, offset: Any, count: Any, width: Any) -> Any:
    """Like `load`, but it reads at most `count` lanes and leaves the others zero."""
    kind = Vector(width.literal_value)
    name, zeros = f"llvm.masked.load.v{kind.lanes}f32.p0", kind.register(None)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, wanted = builder.gep(arguments[0], [arguments[1]]), arguments[2]
        result = cgutils.alloca_once(builder, context.get_value_type(kind))
        with builder.if_else(builder.icmp_signed(">=", wanted, wanted.type(kind.width)), True) as (
            whole,
            part,
        ):
            with whole:
                builder.store(_load_all(builder, start, kind), result)
            with part:
                places = _masked(builder, start, wanted, kind)
                registers = [_call(builder, name, kind.register, *place, zeros) for place in places]
                builder.store(cgutils.pack_array(builder, registers), result)
        return builder.load(result)

    return kind(pointer, types.intp, types.intp, width), emit


@intrinsic
def store_first(_: Any, pointer: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Like `store`, but it writes at most `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, (wanted, value) = builder.gep(arguments[0], [arguments[1]]), arguments[2:]
        with builder.if_else(builder.icmp_signed(">=", wanted, wanted.type(vector.width)), True) as (
            whole,
            part,
        ):
            with whole:
                _store_all(builder, start, vector, value)
            with part:
                places = _masked(builder, start, wanted, vector)
                for register, place in zip(cgutils.unpack_tuple(builder, value), places, strict=True):
                    _call(
                        builder, f"llvm.masked.store.v{vector.lanes}f32.p0", ir.VoidType(), register, *place
                    )

    return types.void(pointer, types.intp, types.intp, vector), emit


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = Vector(mask.width)
    return kind(mask, chosen, otherwise), _lanewise(kind, ir.IRBuilder.select)


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """`2 ** exponents`, for whole numbers in float32's normal range."""
    bits = ir.VectorType(INT32, exponents.lanes)

    def each(builder: Any, register: Any) -> Any:
        # Adding 2**23 leaves the biased exponent in the low bits, and a NaN can't make that undefined.
        biased = builder.fadd(register, register.type([2.0**23 + 127] * bits.count))
        return builder.bitcast(
            builder.shl(builder.bitcast(biased, bits), bits([23] * bits.count)), register.type
        )

    return exponents(exponents), _lanewise(exponents, each)


@inline
def exp(x: Any) -> Any:
    """`e ** x` for `x <= 0`, to float32 rounding. What is too small to be a normal number is zero."""
    twos = (x * 1.4426950408889634 + _ROUND) - _ROUND
    r = x - twos * 0.693359375 + twos * 2.1219444005469057e-4  # ln 2, as an exact part and the rest
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * series)))
    return where(x <= -87, 0, series * power_of_two(twos))


@intrinsic(prefer_literal=True)
def random_bits(_: Any, key: Any, start: Any, width: Any) -> Any:
    """The low bits of `mix(mix(key) + feature)`, as in `Ops.dropout`, for the features from `start` on."""
    kind = Vector(width.literal_value)
    words = ir.VectorType(INT32, kind.lanes)

    def mix(builder: Any, x: Any) -> Any:
        for shift, multiplier in noise.ROUNDS:
            x = builder.mul(builder.xor(x, builder.lshr(x, x.type(shift))), x.type(multiplier))
        return x

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        seed, feature = (builder.trunc(each, INT32) for each in arguments[:2])
        base = _broadcast(builder, builder.add(mix(builder, seed), feature), kind.lanes)
        hashes = [
            mix(builder, builder.add(base, words(list(range(at, at + kind.lanes))))) for at in kind.starts
        ]
        low = [builder.and_(each, words((1 << noise.BITS) - 1)) for each in hashes]
        return cgutils.pack_array(builder, [builder.sitofp(each, kind.register) for each in low])

    return kind(types.int64, types.int64, width), emit


def _define(operators: Sequence[Callable[..., Any]], instruction: str) -> None:
    """Give vectors an operator. The instruction is LLVM's name for it, or a comparison's symbol."""
    compares = not instruction.isalpha()

    def each(builder: Any, a: Any, b: Any) -> Any:
        if compares:
            return builder.fcmp_ordered(instruction, a, b)
        return getattr(builder, instruction)(a, b, flags=CONTRACT)

    def result(left: Any, right: Any) -> Vector | None:
        widths = {side.width for side in (left, right) if isinstance(side, Vector)}
        return Vector(widths.pop(), compares) if len(widths) == 1 else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lanewise(signature.return_type, each)(context, builder, signature, arguments)

    for function in operators:
        type_callable(function)(lambda _: result)
        for sides in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *sides)(emit)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
_define((operator.le,), "<=")
_define((operator.gt,), ">")
