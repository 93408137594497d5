"""Raw pointers, atomics and calls through addresses, for Numba."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_WORDS = types.CPointer(types.int64)


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """The pointer, `offset` elements further on."""
    return pointer(pointer, types.intp), lambda _, builder, __, pair: builder.gep(pair[0], [pair[1]])


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda _, builder, __, given: builder.ptrtoint(given[0], _WORD)


@intrinsic
def present(_: Any, pointer: Any) -> Any:
    """Whether an optional buffer was given. An absent one is a null pointer."""
    return types.boolean(pointer), lambda _, builder, __, given: cgutils.is_not_null(builder, given[0])


@intrinsic
def words_at(_: Any, address: Any) -> Any:
    """An address as a pointer to 64-bit integers."""
    return _WORDS(types.int64), lambda _, builder, __, given: builder.inttoptr(given[0], _WORD.as_pointer())


def _on_the_stack(kind: Any) -> Any:
    @intrinsic(prefer_literal=True)
    def allocate(_: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return cgutils.alloca_once(builder, context.get_data_type(kind), count.literal_value)

        return types.CPointer(kind)(count), emit

    return allocate


# Room for a constant number of elements, until the calling function returns.
stack_words, stack_floats = _on_the_stack(types.int64), _on_the_stack(types.float32)


@intrinsic
def prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    """Start to fetch a cache line. Any address is allowed: nothing is read from it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        given = [address, *map(cgutils.int32_t, (0, 3, 1))]  # For reading, into every cache, as data.
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), given)

    return types.void(pointer, types.intp), emit


@intrinsic
def fetch_add(_: Any, words: Any, index: Any, amount: Any) -> Any:
    """Add atomically, and return the old value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(arguments[0], [arguments[1]]), arguments[2], "acq_rel")

    return types.int64(words, types.intp, types.int64), emit


@intrinsic
def exchange(_: Any, words: Any, value: Any) -> Any:
    """Replace the first word atomically, and return the old one."""
    return types.int64(words, types.int64), lambda _, builder, __, pair: builder.atomic_rmw(
        "xchg", *pair, "acq_rel"
    )


@intrinsic
def fetch(_: Any, words: Any, index: Any) -> Any:
    """Read atomically. Whatever its writer had written before is then visible."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(builder.gep(arguments[0], [arguments[1]]), "acquire", 8)

    return types.int64(words, types.intp), emit


@intrinsic(prefer_literal=True)
def call(_: Any, address: Any, words: Any, count: Any) -> Any:
    """Call the C function at `address` with the first `count` words. It ignores those it doesn't take."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = [builder.load(builder.gep(arguments[1], [_WORD(i)])) for i in range(count.literal_value)]
        function = ir.FunctionType(_WORD, [_WORD] * len(given))
        return builder.call(builder.inttoptr(arguments[0], function.as_pointer()), given)

    return types.int64(types.int64, words, count), emit
