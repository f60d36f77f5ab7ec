"""Transposing eight columns at a time in registers: rows into tiles, and columns into rows."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dunsup.kernels import emit


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """Transposes eight lines, each group of eight lanes on its own."""
    lines, n = list(lines), lines[0].type.count
    for bit in (1, 2, 4):  # swap one bit of the line number with that bit of the lane number
        for r in (r for r in range(8) if not r & bit):
            a, b = lines[r], lines[r + bit]
            lines[r] = emit.shuffle(
                builder, a, b, [c + n - bit if c & bit else c for c in range(n)]
            )
            lines[r + bit] = emit.shuffle(
                builder, a, b, [c + n if c & bit else c + bit for c in range(n)]
            )
    return lines


def _store_rows(
    context: Any, builder: Any, lines: list[Any], kind: Any, rows: Any, first: Any, column: Any
) -> None:
    """Write eight lines as the columns of `rows[first:, column:][:8, :8]`."""
    shape = context.make_array(kind)(context, builder, rows).shape
    n, d = builder.extract_value(shape, 0), builder.extract_value(shape, 1)
    for r, line in enumerate(_transposed(builder, lines)):
        i = builder.add(first, first.type(r))
        with builder.if_then(builder.icmp_signed("<", i, n), likely=True):
            at = builder.add(builder.mul(i, d), column)
            emit.store_octet(context, builder, kind, rows, at, builder.sub(d, column), line)


@intrinsic
def columns_to_rows(typing: Any, addresses: Any, first: Any, column: Any, rows: Any) -> Any:
    """Fill `rows[first:, column:][:8, :8]` from the columns that start at `addresses`.

    `addresses` must be padded to a multiple of eight, and `rows` must have eight rows left.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table, start, j, target = args
        element = context.get_data_type(rows.dtype)
        lines = []
        for c in range(8):
            place = builder.load(
                emit.address(context, builder, addresses, table, builder.add(j, j.type(c)))
            )
            pointer = builder.gep(builder.inttoptr(place, element.as_pointer()), [start])
            emit.hint(builder, builder.gep(pointer, [start.type(128)]))
            lines.append(
                builder.load(
                    builder.bitcast(pointer, ir.VectorType(element, 8).as_pointer()), align=1
                )
            )
        _store_rows(context, builder, lines, rows, target, start, j)

    return types.void(addresses, types.intp, types.intp, rows), build


@intrinsic
def load_transposed(
    typing: Any, rows: Any, first: Any, column: Any, shift: Any, factor: Any, tile: Any, at: Any
) -> Any:
    """Write `(rows[first:, column:] - shift) * factor`, transposed, to `tile[column:, at:]`.

    It takes eight columns, and as many rows as fill a cache line of `tile`. Past the edges of
    `rows` it repeats the last row, and writes zeros for the missing columns. `shift`, `factor`
    and the first axis of `tile` must be padded to a multiple of eight.
    """
    count = 512 // tile.dtype.bitwidth

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start, j, shifts, factors, target, top = args
        shape = context.make_array(rows)(context, builder, source).shape
        n, d = builder.extract_value(shape, 0), builder.extract_value(shape, 1)
        height = builder.extract_value(context.make_array(tile)(context, builder, target).shape, 1)
        minus = builder.load(emit.address(context, builder, shift, shifts, j, 8), align=1)
        times = builder.load(emit.address(context, builder, factor, factors, j, 8), align=1)

        def move(step: Callable[[int], Any]) -> None:
            lines = []
            for r in range(count):
                position = builder.add(builder.mul(step(r), d), j)
                emit.hint(
                    builder,
                    emit.address(
                        context,
                        builder,
                        rows,
                        source,
                        builder.add(position, builder.mul(height, d)),
                    ),
                )
                line = emit.octet(context, builder, rows, source, position, builder.sub(d, j))
                line = builder.fmul(builder.fsub(line, minus), times)
                lines.append(emit.resize(builder, line, context.get_data_type(tile.dtype)))
            if count == 16:
                lines = [
                    emit.shuffle(builder, a, b, list(range(16)))
                    for a, b in zip(lines[:8], lines[8:], strict=True)
                ]
            for c, line in enumerate(_transposed(builder, lines)):
                position = builder.add(builder.mul(builder.add(j, j.type(c)), height), top)
                builder.store(
                    line, emit.address(context, builder, tile, target, position, count), 1
                )

        def clamped(r: int) -> Any:
            i = builder.add(start, n.type(r))
            return builder.select(builder.icmp_signed("<", i, n), i, builder.sub(n, n.type(1)))

        with builder.if_else(
            builder.icmp_signed("<=", builder.add(start, n.type(count)), n), likely=True
        ) as (inside, edge):
            with inside:
                move(lambda r: builder.add(start, n.type(r)))
            with edge:
                move(clamped)

    return types.void(rows, types.intp, types.intp, shift, factor, tile, types.intp), build


@intrinsic
def store_transposed(
    typing: Any, tile: Any, at: Any, height: Any, rows: Any, first: Any, column: Any
) -> Any:
    """Fill `rows[first:, column:][:8, :8]` from eight lines of `tile`, which start at `at`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, top, step, target, start, j = args
        element = context.get_data_type(rows.dtype)
        lines = []
        for c in range(8):
            position = builder.add(top, builder.mul(step, step.type(c)))
            line = builder.load(emit.address(context, builder, tile, source, position, 8), align=1)
            lines.append(emit.resize(builder, line, element))
        _store_rows(context, builder, lines, rows, target, start, j)

    return types.void(tile, types.intp, types.intp, rows, types.intp, types.intp), build
