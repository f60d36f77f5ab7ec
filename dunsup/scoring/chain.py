"""The function from a chunk of input to its results, through one model or several."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from dunsup.data.frames import TableSource
from dunsup.data.kinds import kind_of
from dunsup.data.source import Chunk, Request, Source, as_table
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows, stacked
from dunsup.prepare.binding import Binding, bind
from dunsup.prepare.recipe import DROPPED, Cleaned, Recipe
from dunsup.prepare.sparsity import Sparsity


@lru_cache(maxsize=64)
def numbered(stem: str, count: int, first: int = 0) -> tuple[str, ...]:
    """The names of a matrix's columns."""
    return tuple(f"{stem}{j}" for j in range(first, first + count))


@dataclass(frozen=True)
class ResultColumns:
    """One result per row if `names` is a text, and else a matrix with those columns."""

    names: str | Sequence[str]
    dtype: Any = None  # None follows the precision of the input
    is_rows: bool = False  # whether these are the cleaned rows, and as sparse as those

    @property
    def columns(self) -> list[str]:
        """The names, always as a list."""
        return [self.names] if isinstance(self.names, str) else list(self.names)

    @property
    def width(self) -> int:
        """The number of columns."""
        return 1 if isinstance(self.names, str) else len(self.names)

    def shape(self, rows: Any) -> tuple[Any, ...]:
        """The shape for that many rows."""
        return (rows,) if isinstance(self.names, str) else (rows, len(self.names))


@dataclass(frozen=True)
class Step:
    """A model's recipe, and a function from cleaned rows to an array for each output."""

    owner: str
    recipe: Recipe
    function: Callable[[Array], Any]
    outputs: tuple[ResultColumns, ...]
    sparsity: Sparsity = "never"  # when the function takes sparse rows
    watch: Callable[[Cleaned, int], Any] | None = None  # summarises the cleaned rows of so many


class Chain:
    """Steps bound to a source. Each step's first output is the next one's input."""

    def __init__(self, steps: Sequence[Step], source: Source) -> None:
        self._steps = steps
        self._bindings = []
        for step in steps:
            binding = bind(step.recipe, source, step.owner, (), step.sparsity)
            self._bindings.append(binding)
            self.outputs = [
                ResultColumns(o.names, o.dtype or binding.encoder.dtype, o.is_rows)
                for o in step.outputs
            ]
            if step is not steps[-1]:
                first = self.outputs[0]
                source = TableSource(as_table(np.empty(first.shape(0), first.dtype), first.columns))
        self._picks = [
            [before.outputs[0].columns.index(name) for name in binding.encoder.columns]
            for before, binding in zip(steps, self._bindings[1:], strict=False)
        ]
        self.columns = self.features_read = self._bindings[0].encoder.columns

    @property
    def features(self) -> Container[str]:
        """The source's features that the first step reads."""
        names = self._bindings[0].encoder.names
        return frozenset(names) if isinstance(names, tuple) else names

    @property
    def reads_sparse(self) -> bool:
        """Whether the first step reads a sparse vector as it is."""
        return self._bindings[0].encoder.is_sparse

    def request(self) -> Request:
        """What to read. A block must be small enough for its results too."""
        results = (
            sum(o.width for o in step.outputs if not (o.is_rows and binding.is_sparse))
            for step, binding in zip(self._steps, self._bindings, strict=True)
        )
        return self._bindings[0].request(max(results))

    def request_with(
        self, source: Source, others: Sequence[str], counted: Sequence[str] = ()
    ) -> Request:
        """The same, followed by other columns. Those that are only `counted` may be dictionaries."""
        request = self.request()
        floats = {
            name: _floats_in(source.type_of(name))
            for name in others
            if name != source.matrix_column
        }
        if varied := [name for name, size in floats.items() if size > 1 and name not in counted]:
            sizes = zip(varied, source.value_bytes(varied), strict=True)
            floats |= {name: max(floats[name], int(size) // 8) for name, size in sizes}
        more = sum(floats.values())
        columns = tuple(dict.fromkeys([*request.columns, *others]))
        categories = request.categories - set(others) | set(counted)
        return Request(
            columns,
            request.width + more,
            request.row_bytes + 8 * more,
            frozenset(categories),
            request.summary_rows,
        )

    def __call__(self, chunk: Chunk, watched: list[Any] | None = None) -> list[Array]:
        """The last step's outputs. `watched` gets a tuple with what each step's `watch` found."""
        seen: list[Any] | None = None if watched is None else []
        if chunk.shape[1] > (width := len(self.columns)):
            chunk = (
                chunk[:, :width] if isinstance(chunk, np.ndarray) else chunk.select(range(width))
            )
        results = _apply(self._steps[0], self._bindings[0], chunk, seen)
        for step, binding, picks in zip(
            self._steps[1:], self._bindings[1:], self._picks, strict=True
        ):
            results = _apply(step, binding, results[0].take(picks, axis=1), seen)
        if watched is not None and seen:
            watched.append(tuple(seen))
        return results


def blank(shape: tuple[int, ...], dtype: Any) -> Array:
    """The results of rows that have none."""
    return np.full(shape, {"f": DROPPED, "O": None}.get(np.dtype(dtype).kind, -1), dtype)


def _floats_in(type_: pa.DataType) -> int:
    """A rough size of one value, in floats."""
    if kind_of(type_) in ("number", "boolean", "time"):
        return 1
    return getattr(type_, "list_size", 4 if kind_of(type_) == "category" else 64)


def _apply(step: Step, binding: Binding, chunk: Chunk, seen: list[Any] | None) -> list[Array]:
    values, usable_rows, missing = cleaned = binding.clean(chunk)
    if missing is not None and missing.any() and step.recipe.missing == "error":
        raise step.recipe.missing_error(missing, at_least=True)
    if seen is not None:
        seen.append(step.watch and step.watch(cleaned, len(chunk)))
    blanks = (values if o.is_rows else np.empty(o.shape(0)) for o in step.outputs)
    found = step.function(values) if len(values) else list(blanks)
    results = []
    for output, result in zip(
        step.outputs, found if isinstance(found, tuple | list) else [found], strict=True
    ):
        result = result.astype(output.dtype or binding.encoder.dtype, copy=False)
        if usable_rows is not None and isinstance(result, SparseRows):  # a dropped row has one NaN
            blank_row = SparseRows(
                np.arange(2), np.zeros(1, np.int32), np.full(1, DROPPED, result.dtype), result.width
            )
            rows = np.full(len(chunk), len(result))
            rows[usable_rows] = np.arange(len(result))
            result = stacked([result, blank_row])[rows]
        elif usable_rows is not None:
            whole = blank(output.shape(len(chunk)), result.dtype)
            whole[usable_rows], result = result, whole
        results.append(result)
    return results
