"""Results beside the input's own columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.arrays import DaskArraySource
from dunsup.data.conversion import converted
from dunsup.data.frames import FrameSource
from dunsup.data.kinds import is_text, kind_of
from dunsup.data.select import features_of, match_columns
from dunsup.data.source import Chunk, Opener, Source, as_table
from dunsup.errors import DataError, listed
from dunsup.kernels.jit import Array
from dunsup.scoring.chain import Chain
from dunsup.scoring.results import Unique, in_memory, joined_results, lazy_frame


class Attachment:
    """Which columns are kept, and what the results are called."""

    def __init__(
        self,
        chain: Chain,
        source: Source,
        keep: Any,
        prefix: str,
        vector: str | None,
        also: Sequence[str] = (),
    ) -> None:
        self.chain = chain
        self.kept = (
            _others(self.chain, source) if keep is None else match_columns(source, keep, "keep")
        )
        is_matrix = [not isinstance(output.names, str) for output in self.chain.outputs]
        if vector is not None and not any(is_matrix):
            raise ValueError("vector= packs the scores of a PCA, and this model gives none.")
        self._names = [
            [prefix + name for name in ([vector] if matrix and vector else output.columns)]
            for output, matrix in zip(self.chain.outputs, is_matrix, strict=True)
        ]
        self._packed = vector is not None
        self.results = [name for names in self._names for name in names]
        self.kept += match_columns(
            source, [n for n in also if n not in (*self.kept, *self.results)], "partition_by"
        )
        if clashes := [repr(name) for name in self.results if name in self.kept]:
            raise DataError(
                f"The data already has {listed(clashes)}. Name the results apart with prefix=, such "
                "as prefix='new_', or leave the old columns out with keep=."
            )

    def result_columns(self, results: Sequence[Array]) -> dict[str, pa.Array]:
        """The chain's outputs, by their final names."""
        columns = {}
        for names, values in zip(self._names, results, strict=True):
            if values.ndim == 2 and self._packed:
                packed = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
                columns[names[0]] = packed.cast(pa.list_(packed.type.value_type))
            else:
                rows = np.ascontiguousarray(values.reshape(len(values), len(names)).T)
                text = pa.string() if values.dtype == object else None
                columns.update(zip(names, (pa.array(row, text) for row in rows), strict=True))
        return columns

    def empty_results(self) -> dict[str, pa.Array]:
        """The result columns, with no rows."""
        return self.result_columns([np.empty(o.shape(0), o.dtype) for o in self.chain.outputs])


class AttachedTables:
    """Turns each chunk into a table of the kept columns and the results, all of one schema."""

    def __init__(
        self,
        attachment: Attachment,
        source: Source,
        stored_type: Callable[[pa.DataType], pa.DataType] = lambda type_: type_,
    ) -> None:
        self.attachment = attachment
        self.request = attachment.chain.request_with(source, attachment.kept)
        types = {name: source.type_of(name) for name in attachment.kept}
        types |= {name: values.type for name, values in attachment.empty_results().items()}
        self.schema = pa.schema((name, stored_type(type_)) for name, type_ in types.items())

    def __call__(self, chunk: Chunk, watched: list[Any] | None = None) -> pa.Table:
        kept, columns = self.attachment.kept, []
        results = self.attachment.result_columns(self.attachment.chain(chunk, watched))
        table = as_table(chunk, self.request.columns) if kept else results
        for name, type_ in zip(self.schema.names, self.schema.types, strict=True):
            values = results[name] if name in results else table[name]
            try:
                columns.append(converted(values, type_))
            except pa.ArrowException as error:
                raise DataError(
                    f"Column {name!r} has {values.type} values that cannot be written as {type_} "
                    f"({error}). Convert it, or leave it out with keep=."
                ) from None
        return pa.table(columns, schema=self.schema)


def _others(chain: Chain, source: Source) -> list[str]:
    """The columns that are not wholly features."""
    features = chain.features
    return [
        column
        for column in source.roles
        if (column not in chain.features_read and column != source.matrix_column)
        or (
            kind_of(source.type_of(column)) == "struct"
            and not all(feature.name in features for feature in features_of(source, column))
        )
    ]


def _pandas_type(type_: pa.DataType) -> Any:
    """Types that hold every value, so that no partition's nulls turn identifiers into floats."""
    if pa.types.is_integer(type_):
        return pd.api.types.pandas_dtype(str(type_).replace("uint", "UInt").replace("int", "Int"))
    if pa.types.is_boolean(type_):
        return pd.BooleanDtype()
    plain = pa.types.is_floating(type_) or pa.types.is_timestamp(type_) or is_text(type_)
    return None if plain else pd.ArrowDtype(type_)


def _to_pandas(kept: dict[str, Any], results: dict[str, Any], index: Any) -> pd.DataFrame:
    columns = {}
    for name, values in kept.items():
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        columns[name] = values.to_pandas(types_mapper=_pandas_type).array
    for name, values in results.items():
        is_list = pa.types.is_list(values.type)
        if is_text(values.type):
            columns[name] = values.to_pandas().array
        else:
            columns[name] = pd.arrays.ArrowExtensionArray(values) if is_list else np.array(values)
    return pd.DataFrame(columns, index=index, copy=False)


def _from_chunks(tables: AttachedTables, chunks: Iterator[Chunk], index: Any) -> pd.DataFrame:
    table, attachment = pa.concat_tables(map(tables, chunks)), tables.attachment
    kept, results = (
        {n: table[n] for n in names} for names in (attachment.kept, attachment.results)
    )
    return _to_pandas(
        kept, results, index() if callable(index) else pd.RangeIndex(index, index + len(table))
    )


def _beside(frame: pd.DataFrame, labels: list[Any], results: dict[str, Any]) -> pd.DataFrame:
    """Kept columns of a pandas frame stay as they are, and never pass through Arrow."""
    added = _to_pandas({}, results, pd.RangeIndex(len(frame)))
    kept = frame[labels].reset_index(drop=True)
    if (levels := kept.columns.nlevels) > 1:  # as pandas does when it is given a plain label
        added.columns = pd.MultiIndex.from_tuples([(n, *[""] * (levels - 1)) for n in added])
    return pd.concat([kept, added], axis=1).set_axis(frame.index)


def _frame_partition(
    attachment: Attachment, opener: Opener, labels: list[Any], frame: pd.DataFrame
) -> Any:
    results = joined_results(attachment.chain, opener(frame))
    return _beside(frame, labels, attachment.result_columns(results))


def _array_partition(tables: AttachedTables, opener: Opener, block: Any, start: int) -> Any:
    return _from_chunks(tables, opener(block), start)


def attached_frame(attachment: Attachment, source: Source) -> Any:
    """A pandas frame, or a Dask frame for a lazy source."""
    chain = attachment.chain
    if isinstance(source, FrameSource):
        labels = source.labels(attachment.kept)
        if not source.lazy:
            return _beside(
                source.frame, labels, attachment.result_columns(in_memory(chain, source))
            )
        opener = source.opener(chain.request())
        work = Unique(_frame_partition, attachment, opener, labels)
        meta = _beside(source.layout, labels, attachment.empty_results())
        return source.frame.map_partitions(work, meta=meta, enforce_metadata=False)
    tables = AttachedTables(attachment, source)
    request = tables.request
    if not source.lazy:
        blocks, opener = source.blocks(replace(request, columns=tuple(attachment.kept)))
        chunks = [as_table(c, attachment.kept) for part in blocks.parts for c in opener(part)]
        names = [n for n in attachment.kept if source.index is None or source.roles[n] != "index"]
        kept = {name: pa.concat_tables(chunks)[name] for name in names}
        return _to_pandas(kept, attachment.result_columns(in_memory(chain, source)), source.index)
    empty = {name: pa.nulls(0, tables.schema.field(name).type) for name in attachment.kept}
    meta = _to_pandas(empty, attachment.empty_results(), None)
    if not isinstance(source, DaskArraySource):
        return lazy_frame(source, request, partial(_from_chunks, tables), meta)
    import dask
    import dask.dataframe as dd

    starts = np.nan_to_num(np.cumsum([0, *source.array.chunks[0]])).astype(int).tolist()
    work = dask.delayed(partial(_array_partition, tables, source.opener(request)))
    parts = map(work, source.array.to_delayed().ravel(), starts)
    return dd.from_delayed(list(parts), meta=meta, verify_meta=False)
