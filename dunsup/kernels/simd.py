"""Explicit vectors for Numba, which LLVM lowers to AVX-512, AVX2 or NEON.

Positions count elements from the start of a C-contiguous array of any shape, and are not
checked. Arithmetic takes vectors, and scalars beside them, which it repeats in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

Vec = Any

_FEATURES = config.CPU_FEATURES
_AVX512 = "+avx512f" in (
    binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
)
#: Lanes of float32 that, four times over, fill half of the registers.
WIDE32 = 64 if _AVX512 else 16
#: The same for float64.
WIDE64 = WIDE32 // 2
#: Lanes of float64 in one register.
LANES = 8 if _AVX512 else 4

_I32 = ir.IntType(32)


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


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int = 0) -> Any:
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(pointer, ir.VectorType(element, lanes).as_pointer()) if lanes else pointer


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), order))


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, _I32(0)), empty, [0] * lanes)


def _call(builder: Any, name: str, *args: Any, result: Any = None) -> Any:
    result = result or args[0].type
    suffix = f"v{result.count}f{32 if result.element == ir.FloatType() else 64}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def _resize(builder: Any, value: Any, element: Any) -> Any:
    if value.type.element == element:
        return value
    convert = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    return convert(value, ir.VectorType(element, value.type.count))


def _load_octet(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: Any) -> Any:
    pointer = _address(context, builder, kind, array, at, 8)
    lanes = ir.Constant(ir.VectorType(_I32, 8), list(range(8)))
    mask = builder.icmp_signed("<", lanes, _repeat(builder, builder.trunc(count, _I32), 8))
    zeros = ir.Constant(ir.VectorType(context.get_data_type(kind.dtype), 8), None)
    value = _call(builder, "masked.load", pointer, _I32(1), mask, zeros, result=zeros.type)
    return _resize(builder, value, ir.DoubleType())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """The `lanes` elements from position `at`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, array, args[0], args[1], lanes.literal_value)
        return builder.load(pointer, align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), build


@intrinsic
def load_octet(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """Eight float64 lanes. Those past `count` are zero, and their memory is not touched."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_octet(context, builder, array, *args)

    return _OCTET(array, types.intp, types.intp), build


@intrinsic
def item(typing: Any, array: Any, at: Any) -> Any:
    """One element, without the test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args))

    return array.dtype(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector from position `at`, in the array's precision."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, array, args[0], args[1], vector.lanes)
        builder.store(_resize(builder, args[2], context.get_data_type(array.dtype)), pointer, 1)

    return types.void(array, types.intp, vector), build


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for a cache line that will be read soon. Harmless past the end of the array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, array, *args), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])

    return types.void(array, types.intp), build


@intrinsic(prefer_literal=True)
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    """A vector with `value` in each of its `lanes`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, args[0], lanes.literal_value)

    return Vector(value, lanes.literal_value)(value, lanes), build


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, added in halves."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            low = _shuffle(builder, value, value, list(range(half)))
            value = builder.fadd(low, _shuffle(builder, value, value, list(range(half, 2 * half))))
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), build


@intrinsic
def flip(
    typing: Any, rows: Any, first: Any, column: Any, shift: Any, factor: Any, tile: Any, at: Any
) -> Any:
    """Write `(rows[first:, column:][:8, :8] - shift) * factor`, transposed, to `tile[column:, at:]`.

    Past the edges of `rows` it repeats the last row and writes zeros for the missing columns.
    `shift`, `factor` and the first axis of `tile` must be padded to a multiple of eight.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start, j, shifts, factors, target, lane = args
        shape = context.make_array(rows)(context, builder, source).shape
        n, d = builder.extract_value(shape, 0), builder.extract_value(shape, 1)
        height = builder.extract_value(context.make_array(tile)(context, builder, target).shape, 1)
        minus = builder.load(_address(context, builder, shift, shifts, j, 8), align=1)
        times = builder.load(_address(context, builder, factor, factors, j, 8), align=1)
        lines = []
        for r in range(8):
            i = builder.add(start, n.type(r))
            i = builder.select(builder.icmp_signed("<", i, n), i, builder.sub(n, n.type(1)))
            position = builder.add(builder.mul(i, d), j)
            line = _load_octet(context, builder, rows, source, position, builder.sub(d, j))
            line = builder.fmul(builder.fsub(line, minus), times)
            lines.append(_resize(builder, line, context.get_data_type(tile.dtype)))
        for bit in (1, 2, 4):  # swap one bit of the row number with that bit of the lane number
            for r in (r for r in range(8) if not r & bit):
                a, b = lines[r], lines[r + bit]
                lines[r] = _shuffle(builder, a, b, [c + 8 - bit if c & bit else c for c in range(8)])
                lines[r + bit] = _shuffle(
                    builder, a, b, [c + 8 if c & bit else c + bit for c in range(8)]
                )
        for c, line in enumerate(lines):
            position = builder.add(builder.mul(builder.add(j, j.type(c)), height), lane)
            builder.store(line, _address(context, builder, tile, target, position, 8), 1)

    return types.void(rows, types.intp, types.intp, shift, factor, tile, types.intp), build


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Type and build an operation on vectors and scalars. `emit` gets vectors only."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            arg
            if isinstance(kind, Vector)
            else _repeat(builder, context.cast(builder, arg, kind, vector.dtype), vector.lanes)
            for kind, arg in zip(kinds, args, strict=True)
        ]
        return emit(builder, *vectors)

    return vector(*kinds), build


def _choose(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`."""
    return _lanewise(lambda builder, *v: _call(builder, "fmuladd", *v), a, b, c)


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
