"""A float32 vector of any fixed width, for Numba.

LLVM splits it into the registers that the CPU has, so one kernel serves AVX2, AVX-512 and NEON.
Vectors have `+ - * /`, comparisons and indexing, and a number on either side applies to every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, models, overload, register_model

_FLOAT, _INT32, _BIT = ir.FloatType(), ir.IntType(32), ir.IntType(1)
_FUSE_MULTIPLY_ADD = ("contract",)


def _register_lanes() -> int:
    features = config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


LANES = _register_lanes()


class Vector(types.Type):
    def __init__(self, width: int, mask: bool = False) -> None:
        self.width, self.mask = width, mask
        super().__init__(f"{'Mask' if mask else 'Vector'}{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(_BIT if kind.mask else _FLOAT, kind.width))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INT32(0))
    return _shuffle(builder, single, single, [0] * width)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, types.float32), width)


def _address(builder: Any, pointer: Any, offset: Any, width: int) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), ir.VectorType(_FLOAT, width).as_pointer())


def _load(builder: Any, pointer: Any, offset: Any, width: int) -> Any:
    return builder.load(_address(builder, pointer, offset, width), align=4)


def _first_lanes(builder: Any, count: Any, width: int) -> Any:
    lanes = ir.Constant(ir.VectorType(_INT32, width), list(range(width)))
    return builder.icmp_signed("<", lanes, _broadcast(builder, builder.trunc(count, _INT32), width))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    """`value` in each of `width` lanes. A width is always a compile-time constant."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], value, width.literal_value)

    return Vector(width.literal_value)(value, width), emit


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, offset: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0], arguments[1], width.literal_value)

    return Vector(width.literal_value)(pointer, types.intp, width), emit


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(builder, arguments[0], arguments[1], vector.width), align=4)

    return types.void(pointer, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def load_first(_: Any, pointer: Any, offset: Any, count: Any, width: Any) -> Any:
    """Like `load`, but it reads at most `count` lanes and leaves the others zero."""
    lanes = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, wanted = _address(builder, arguments[0], arguments[1], lanes), arguments[2]
        kind = ir.VectorType(_FLOAT, lanes)
        result = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", wanted, wanted.type(lanes)), True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=4), result)
            with part:
                name, mask = f"llvm.masked.load.v{lanes}f32.p0", _first_lanes(builder, wanted, lanes)
                builder.store(_call(builder, name, kind, address, _INT32(4), mask, kind(None)), result)
        return builder.load(result)

    return Vector(lanes)(pointer, types.intp, types.intp, width), emit


@intrinsic
def store_first(_: Any, pointer: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Like `store`, but it writes at most `count` lanes."""
    lanes = vector.width

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, wanted, value = _address(builder, arguments[0], arguments[1], lanes), *arguments[2:]
        with builder.if_else(builder.icmp_signed(">=", wanted, wanted.type(lanes)), True) as (whole, part):
            with whole:
                builder.store(value, address, align=4)
            with part:
                name, mask = f"llvm.masked.store.v{lanes}f32.p0", _first_lanes(builder, wanted, lanes)
                _call(builder, name, ir.VoidType(), value, address, _INT32(4), mask)

    return types.void(pointer, types.intp, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    """Start to fetch a cache line. Any address is allowed: nothing is read from it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(pointer, types.intp), emit


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(arguments[0], *(_as_vector(context, builder, *p, mask.width) for p in pairs))

    return Vector(mask.width)(mask, chosen, otherwise), emit


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """`2 ** exponents`, for whole numbers in float32's normal range."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = ir.VectorType(_INT32, exponents.width)
        # Adding 2**23 leaves the biased exponent in the low bits, and a NaN can't make that undefined.
        biased = builder.fadd(arguments[0], arguments[0].type([2.0**23 + 127] * exponents.width))
        shifted = builder.shl(builder.bitcast(biased, bits), bits([23] * exponents.width))
        return builder.bitcast(shifted, arguments[0].type)

    return exponents(exponents), emit


@intrinsic(prefer_literal=True)
def spread(_: Any, vector: Any, times: Any) -> Any:
    """Each lane, `times` times over: one weight for each head becomes one for each feature."""
    lanes = [lane for lane in range(vector.width) for _ in range(times.literal_value)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffle(builder, arguments[0], arguments[0], lanes)

    return Vector(len(lanes))(vector, times), emit


@intrinsic(prefer_literal=True)
def head_dots(_: Any, left: Any, right: Any, heads: Any, size: Any) -> Any:
    """The dot product of each head of two rows that are laid out `[heads, size]`."""
    count, length = heads.literal_value, size.literal_value
    width = min(LANES, 1 << (length - 1).bit_length())
    zero = ir.VectorType(_FLOAT, width)([-0.0] * width)

    def products(builder: Any, pointers: Any, head: int) -> Any:
        """A register whose lanes add up to one head's dot product."""
        total = zero
        for start in range(0, length, width):
            lanes, offset = min(width, length - start), ir.IntType(64)(head * length + start)
            a, b = (_load(builder, pointer, offset, lanes) for pointer in pointers)
            a, b = (_shuffle(builder, x, x.type(None), [min(i, lanes) for i in range(width)]) for x in (a, b))
            total = builder.fadd(
                total, builder.fmul(a, b, flags=_FUSE_MULTIPLY_ADD), flags=_FUSE_MULTIPLY_ADD
            )
        return total

    def add_across(builder: Any, registers: list[Any]) -> Any:
        """Lane `i` of the result is the sum of register `i`. Each round halves the registers."""
        while half := len(registers) // 2:
            straight = [lane + width if lane & half else lane for lane in range(width)]
            crossed = [lane - half + width if lane & half else lane + half for lane in range(width)]
            registers = [
                builder.fadd(_shuffle(builder, a, b, straight), _shuffle(builder, a, b, crossed))
                for a, b in zip(registers[:half], registers[half:], strict=True)
            ]
        return registers[0]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = ir.VectorType(_FLOAT, count)(None)
        for first in range(0, count, width):
            block = range(first, first + width)
            sums = add_across(
                builder, [products(builder, arguments[:2], h) if h < count else zero for h in block]
            )
            placed = _shuffle(builder, sums, sums, [head % width for head in range(count)])
            result = _shuffle(builder, result, placed, [h + count * (h in block) for h in range(count)])
        return result

    return Vector(count)(left, right, heads, size), emit


@intrinsic
def _lane(_: Any, vector: Any, index: Any) -> Any:
    return types.float32(vector, types.intp), lambda _, builder, __, pair: builder.extract_element(*pair)


@overload(operator.getitem, strict=False)
def _getitem(vector: Any, index: Any) -> Any:
    return (lambda vector, index: _lane(vector, index)) if isinstance(vector, Vector) else None


def _define(operators: Sequence[Callable[..., Any]], instruction: str) -> None:
    """Give vectors an operator. The instruction is LLVM's name for it, or a comparison's symbol."""
    compares = not instruction.isalpha()

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        (width,) = {side.width for side in (left, right) if isinstance(side, Vector)}

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            a, b = (
                _as_vector(context, builder, *p, width) for p in zip(arguments, signature.args, strict=True)
            )
            if compares:
                return builder.fcmp_ordered(instruction, a, b)
            return getattr(builder, instruction)(a, b, flags=_FUSE_MULTIPLY_ADD)

        return Vector(width, compares)(left, right), emit

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None

    for each in operators:
        overload(each, strict=False, jit_options={"forceinline": True})(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
_define((operator.le,), "<=")
_define((operator.gt,), ">")
