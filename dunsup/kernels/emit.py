"""Small pieces of LLVM IR, from which the vector operations are built."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config
from numba.core.cgutils import get_or_insert_function

I32 = ir.IntType(32)
_FEATURES = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)
#: Only here is a masked load one instruction. It is 11 on AVX2, and 62 with 14 branches on NEON.
AVX512 = "+avx512f" in _FEATURES
#: Only here are products of bytes four times as quick as those of floats.
BYTE_PRODUCTS = "+avx512vnni" in _FEATURES


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int = 0) -> Any:
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    element = context.get_data_type(kind.dtype)
    return (
        builder.bitcast(pointer, ir.VectorType(element, lanes).as_pointer()) if lanes else pointer
    )


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(order)), order))


def repeat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, value, I32(0)), empty, [0] * lanes)


def call(builder: Any, name: str, *args: Any, result: Any = None) -> Any:
    result = result or args[0].type
    vector = result if isinstance(result, ir.VectorType) else args[0].type
    suffix = f"v{vector.count}f{32 if vector.element == ir.FloatType() else 64}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def resize(builder: Any, value: Any, element: Any) -> Any:
    if value.type.element == element:
        return value
    if isinstance(element, ir.IntType):
        return builder.fptosi(value, ir.VectorType(element, value.type.count))
    convert = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    return convert(value, ir.VectorType(element, value.type.count))


def byte_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add four products of bytes to each of 32 int32 lanes."""
    half = ir.VectorType(I32, 16)
    kind = ir.FunctionType(half, [half] * 3)
    function = get_or_insert_function(builder.module, kind, "llvm.x86.avx512.vpdpbusd.512")
    low, high = (
        builder.call(function, [shuffle(builder, v, v, lanes) for v in (sums, unsigned, signed)])
        for lanes in (list(range(16)), list(range(16, 32)))
    )
    return shuffle(builder, low, high, list(range(32)))


def first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(I32, 8), list(range(8)))
    return builder.icmp_signed("<", lanes, repeat(builder, builder.trunc(count, I32), 8))


def hint(builder: Any, pointer: Any) -> None:
    pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, I32(0), I32(2), I32(1)])


def _masked_load(builder: Any, pointer: Any, mask: Any, zeros: Any) -> Any:
    return call(builder, "masked.load", pointer, I32(1), mask, zeros, result=zeros.type)


def _masked_store(builder: Any, pointer: Any, mask: Any, line: Any) -> Any:
    call(builder, "masked.store", line, pointer, I32(1), mask, result=ir.VoidType())
    return line


def _plain_load(builder: Any, pointer: Any, mask: Any, zeros: Any) -> Any:
    return builder.select(mask, builder.load(pointer, align=1), zeros)


def _plain_store(builder: Any, pointer: Any, mask: Any, line: Any) -> Any:
    builder.store(builder.select(mask, line, builder.load(pointer, align=1)), pointer, 1)
    return line


def _out_of_line(builder: Any, masked: Callable[..., Any], *args: Any) -> Any:
    """Call a function that does the masked access, so that its code stays out of the loop."""
    name = f"array_edge{masked.__name__}_{args[-1].type.element}"
    kind = ir.FunctionType(args[-1].type, [arg.type for arg in args])
    function = get_or_insert_function(builder.module, kind, name)
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.update(["noinline", "cold"])
        inner = ir.IRBuilder(function.append_basic_block())
        inner.ret(masked(inner, *function.args))
    return builder.call(function, args)


def _first_of_eight(
    context: Any, builder: Any, kind: Any, array: Any, at: Any, count: Any, line: Any, ways: Any
) -> Any:
    """Load or store the first `count` of eight lanes. `ways` are the masked and the plain way.

    Without AVX-512, all eight are touched wherever they lie within the array.
    """
    masked, plain = ways
    args = address(context, builder, kind, array, at, 8), first_lanes(builder, count), line
    if AVX512:
        return masked(builder, *args)
    size = context.make_array(kind)(context, builder, array).nitems
    is_inside = builder.icmp_signed("<=", builder.add(at, at.type(8)), size)
    with builder.if_else(is_inside, likely=True) as (inside, edge):
        with inside:
            first = plain(builder, *args), builder.block
        with edge:
            second = _out_of_line(builder, masked, *args), builder.block
    result = builder.phi(line.type)
    result.add_incoming(*first)
    result.add_incoming(*second)
    return result


def octet(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: Any) -> Any:
    """Eight float64 lanes from position `at`, of which those past `count` are zero."""
    zeros = ir.Constant(ir.VectorType(context.get_data_type(kind.dtype), 8), None)
    ways = _masked_load, _plain_load
    value = _first_of_eight(context, builder, kind, array, at, count, zeros, ways)
    return resize(builder, value, ir.DoubleType())


def store_octet(
    context: Any, builder: Any, kind: Any, array: Any, at: Any, count: Any, line: Any
) -> None:
    """Write the first `count` of eight lanes. No other thread may be writing to the array."""
    _first_of_eight(context, builder, kind, array, at, count, line, (_masked_store, _plain_store))
