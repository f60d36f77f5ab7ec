"""Small pieces of LLVM IR, from which the vector operations are built."""

from typing import Any

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

I32 = ir.IntType(32)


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


def first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(I32, 8), list(range(8)))
    return builder.icmp_signed("<", lanes, repeat(builder, builder.trunc(count, I32), 8))


def hint(builder: Any, pointer: Any) -> None:
    pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, I32(0), I32(2), I32(1)])


def octet(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: Any) -> Any:
    pointer = address(context, builder, kind, array, at, 8)
    mask = first_lanes(builder, count)
    zeros = ir.Constant(ir.VectorType(context.get_data_type(kind.dtype), 8), None)
    value = call(builder, "masked.load", pointer, I32(1), mask, zeros, result=zeros.type)
    return resize(builder, value, ir.DoubleType())
