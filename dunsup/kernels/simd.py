"""Explicit vectors for Numba, which LLVM lowers to AVX-512, AVX2 or NEON.

Positions count elements from the start of a C-contiguous array of any shape, and are not
checked. Arithmetic takes vectors, and scalars beside them, which it repeats in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from dunsup.kernels import emit

Vec = Any

#: Lanes of float32 that, four times over, fill half of the registers.
WIDE32 = 64 if emit.AVX512 else 16
#: The same for float64.
WIDE64 = WIDE32 // 2
#: Lanes of float64 in one register.
LANES = 8 if emit.AVX512 else 4


class Vector(types.Type):
    """Numba's type for `lanes` floats that stay in registers."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


_OCTET = Vector(types.float64, 8)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """The `lanes` elements from position `at`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit.address(context, builder, array, args[0], args[1], lanes.literal_value)
        return builder.load(pointer, align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), build


@intrinsic
def load_octet(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """Eight float64 lanes. Those past `count` are zero, and no memory past the array is touched."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit.octet(context, builder, array, *args)

    return _OCTET(array, types.intp, types.intp), build


@intrinsic
def item(typing: Any, array: Any, at: Any) -> Any:
    """One element, without the test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit.address(context, builder, array, *args))

    return array.dtype(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector from position `at`, in the array's type."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit.address(context, builder, array, args[0], args[1], vector.lanes)
        builder.store(emit.resize(builder, args[2], context.get_data_type(array.dtype)), pointer, 1)

    return types.void(array, types.intp, vector), build


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for a cache line that will be read soon. Harmless past the end of the array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit.hint(builder, emit.address(context, builder, array, *args))

    return types.void(array, types.intp), build


@intrinsic(prefer_literal=True)
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    """A vector with `value` in each of its `lanes`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit.repeat(builder, args[0], lanes.literal_value)

    return Vector(value, lanes.literal_value)(value, lanes), build


def _across(operation: Callable[..., Any], vector: Any) -> Any:
    """Type and build an operation that folds a vector's halves together, down to one lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            low = emit.shuffle(builder, value, value, list(range(half)))
            high = emit.shuffle(builder, value, value, list(range(half, 2 * half)))
            value = operation(builder, low, high)
        return builder.extract_element(value, emit.I32(0))

    return vector.dtype(vector), build


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, added in halves."""
    return _across(lambda builder, x, y: builder.fadd(x, y), vector)


@intrinsic
def least(typing: Any, vector: Any) -> Any:
    """The minimum of the lanes."""
    return _across(lambda builder, x, y: _choose(builder, x, y, x, y), vector)


@intrinsic
def totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sums of four vectors, as four lanes. Sharing the shuffles halves their cost."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pairs(x: Any, y: Any) -> Any:
            evens = list(range(0, 2 * x.type.count, 2))
            odds = [lane + 1 for lane in evens]
            return builder.fadd(
                emit.shuffle(builder, x, y, evens), emit.shuffle(builder, x, y, odds)
            )

        value = pairs(pairs(args[0], args[1]), pairs(args[2], args[3]))
        while value.type.count > 4:
            value = emit.shuffle(
                builder, both := pairs(value, value), both, list(range(value.type.count // 2))
            )
        return value

    return Vector(a.dtype, 4)(a, b, c, d), build


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """Type and build an operation on vectors and scalars. `operation` gets vectors only."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            arg
            if isinstance(kind, Vector)
            else emit.repeat(builder, context.cast(builder, arg, kind, vector.dtype), vector.lanes)
            for kind, arg in zip(kinds, args, strict=True)
        ]
        return operation(builder, *vectors)

    return vector(*kinds), build


def _choose(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`."""
    return _lanewise(lambda builder, *v: emit.call(builder, "fmuladd", *v), a, b, c)


@intrinsic
def add_products(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` for floats. An int32 lane is four bytes, unsigned in `a`, whose products are summed."""
    if isinstance(a.dtype, types.Integer):
        return _lanewise(lambda builder, x, y, z: emit.byte_products(builder, z, x, y), a, b, c)
    return _lanewise(lambda builder, *v: emit.call(builder, "fmuladd", *v), a, b, c)


@intrinsic
def as_float32(typing: Any, a: Any) -> Any:
    """A vector of int32 or of float32, as float32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = ir.VectorType(ir.FloatType(), a.lanes)
        return args[0] if args[0].type == floats else builder.sitofp(args[0], floats)

    return Vector(types.float32, a.lanes)(a), build


@intrinsic
def lanes_below(typing: Any, a: Any, b: Any) -> Any:
    """An integer with a bit set for each lane in which `a < b`."""

    def operation(builder: Any, x: Any, y: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", x, y), ir.IntType(x.type.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), _lanewise(operation, a, b)[1]


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def if_less(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where `a < b`, and `no` in the others, which include NaN."""
    return _lanewise(_choose, a, b, yes, no)


@intrinsic
def lower(typing: Any, a: Any, b: Any) -> Any:
    """The minimum in each lane, or `b` beside a NaN."""
    return _lanewise(lambda builder, x, y: _choose(builder, x, y, x, y), a, b)


@intrinsic
def higher(typing: Any, a: Any, b: Any) -> Any:
    """The maximum in each lane, or `b` beside a NaN."""
    return _lanewise(lambda builder, x, y: _choose(builder, y, x, x, y), a, b)


@intrinsic
def or_zero(typing: Any, a: Any) -> Any:
    """Each lane, with 0 for NaN: a hole is at no distance."""

    def operation(builder: Any, x: Any) -> Any:
        return builder.select(builder.fcmp_ordered("ord", x, x), x, ir.Constant(x.type, None))

    return _lanewise(operation, a)


@intrinsic
def magnitude(typing: Any, a: Any) -> Any:
    """The absolute value of each lane."""
    return _lanewise(lambda builder, x: emit.call(builder, "fabs", x), a)


@intrinsic
def root(typing: Any, a: Any) -> Any:
    """The square root of each lane."""
    return _lanewise(lambda builder, x: emit.call(builder, "sqrt", x), a)


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(64), vector.type.count))


@intrinsic
def add_to_exponent(typing: Any, a: Any, b: Any) -> Any:
    """Float64 `a` times two to the power that the lowest twelve bits of `b` hold."""

    def operation(builder: Any, x: Any, y: Any) -> Any:
        power = builder.shl(bits := _bits(builder, y), ir.Constant(bits.type, 52))
        return builder.bitcast(builder.add(_bits(builder, x), power), x.type)

    return _lanewise(operation, a, b)


@intrinsic
def exponent(typing: Any, a: Any) -> Any:
    """The floor of the base-two logarithm of each lane of a positive float64 vector."""

    def operation(builder: Any, x: Any) -> Any:
        biased = builder.lshr(bits := _bits(builder, x), ir.Constant(bits.type, 52))
        return builder.sitofp(builder.sub(biased, ir.Constant(bits.type, 1023)), x.type)

    return _lanewise(operation, a)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, x, y: getattr(builder, instruction)(x, y), a, b)

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's own signature
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)
        return None

    overload(operation)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
