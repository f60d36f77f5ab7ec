"""Row results in the form that suits the input: NumPy for memory, and lazy for lazy."""

import operator
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from dunsup.data.arrays import DaskArraySource
from dunsup.data.frames import DaskFrameSource
from dunsup.data.source import Chunk, Opener, Request, Source
from dunsup.engine.blas import serial_blas
from dunsup.engine.graphs import Blocks, Graph, is_large, sent_once
from dunsup.engine.passes import Passes
from dunsup.engine.resources import require_memory
from dunsup.engine.scheduling import active_client
from dunsup.engine.tasks import BlockResult
from dunsup.engine.threads import check_interrupted
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import joined, pooled
from dunsup.scoring.chain import Chain, ResultColumns


def row_results(chain: Chain, source: Source) -> Any:
    """The chain's only output, for every row."""
    (output,) = chain.outputs
    if not source.lazy:
        return in_memory(chain, source)[0]
    if source.matrix_column:
        return array_results(chain, source)
    if isinstance(source, DaskArraySource):
        return source.array.map_blocks(
            partial(_first_result, chain, source.opener(chain.request())),
            chunks=(source.array.chunks[0], *((n,) for n in output.shape(0)[1:])),
            drop_axis=1 if isinstance(output.names, str) else None,
            meta=np.empty(output.shape(0), output.dtype),
            name=f"{output.columns[0]}-{uuid.uuid4().hex}",
        )
    meta = as_pandas(output, np.empty(output.shape(0), output.dtype), pd.RangeIndex(0))
    return lazy_frame(source, chain.request(), partial(_pandas_result, chain), meta)


def array_results(chain: Chain, source: Source) -> Any:
    """The same, always as an array. For lazy input it has a chunk for each block."""
    if not source.lazy or isinstance(source, DaskArraySource):
        return row_results(chain, source)
    (output,), (blocks, opener) = chain.outputs, _lazy_blocks(source, chain.request())
    meta = np.empty(output.shape(0), output.dtype)
    return blocks.as_array(Unique(_first_result, chain, opener), meta, "dunsup")


def sparse_results(chain: Chain, source: Source) -> Any:
    """The same for an output that is sparse rows: SciPy's array, or a Dask array of them."""
    blocks, opener = _lazy_blocks(source, chain.request())
    if not source.lazy:
        return joined([_first_result(chain, opener, part) for part in blocks.parts]).csr
    from scipy.sparse import csr_array

    meta = csr_array(chain.outputs[0].shape(0), dtype=chain.outputs[0].dtype)
    return blocks.as_array(Unique(_sparse_result, chain, opener), meta, "dunsup")


def _sparse_result(chain: Chain, opener: Opener, block: Any) -> Any:
    return _first_result(chain, opener, block).csr


def _lazy_blocks(source: Source, request: Request) -> tuple[Blocks, Opener]:
    if active_client() is not None:  # a persisted result is computed after this one may have gone
        source.retain()
    return source.blocks(request)


def in_memory(chain: Chain, source: Source) -> list[Array]:
    """Every output for every row of an in-memory source."""
    blocks, opener = source.blocks(chain.request())
    n = sum(length or 0 for length in blocks.most_rows)
    size = sum(n * o.width * np.dtype(o.dtype).itemsize for o in chain.outputs)
    require_memory(
        size, f"The result for {n:,} rows", "Pass a Dask or Parquet input, for a lazy result."
    )
    if len(blocks.parts) == 1:
        return joined_results(chain, opener(blocks.parts[0]))
    passes = Passes(blocks)
    starts, results = passes.starts, [pooled(o.shape(n), o.dtype) for o in chain.outputs]

    def fill(part: Any, block: int) -> BlockResult:
        start = starts[block]
        for chunk in opener(part):
            check_interrupted()
            for whole, piece in zip(results, chain(chunk), strict=True):
                whole[start : start + len(chunk)] = piece
            start += len(chunk)
        return BlockResult(None, start - starts[block])

    passes.map_reduce(fill, "Scoring")
    return results


def joined_results(chain: Chain, chunks: Iterator[Chunk]) -> list[Array]:
    """Every output for the rows of one block."""
    with serial_blas():
        pieces = list(zip(*map(chain, chunks), strict=True))
    return list(map(joined, pieces))


def as_pandas(output: ResultColumns, values: Array, index: Any) -> Any:
    """A Series or a DataFrame that shares the values' memory."""
    if isinstance(output.names, str):
        return pd.Series(values, index, name=output.names, copy=False)
    return pd.DataFrame(values, index, output.columns, copy=False)


def _first_result(chain: Chain, opener: Opener, block: Any) -> Any:
    return joined_results(chain, opener(block))[0]


def _pandas_result(chain: Chain, chunks: Iterator[Chunk], index: Callable[[], Any]) -> Any:
    values = joined_results(chain, chunks)[0]
    return as_pandas(chain.outputs[0], values, index())


#: From a block's chunks to a partition. The second argument gives the index, once they are read.
Finish = Callable[[Iterator[Chunk], Callable[[], Any]], Any]


class Unique:
    """A task's function. Dask would otherwise pickle the whole model, twice, only to name it."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call, self._token = partial(function, *arguments), uuid.uuid4().hex
        self.__name__ = "dunsup"

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, *partition: Any) -> Any:
        return self._call(*partition)


def _lake_partition(finish: Finish, opener: Opener, positions: range, pieces: Any) -> Any:
    return finish(opener(pieces), lambda: pd.RangeIndex(positions))


def _filtered_partition(finish: Finish, opener: Any, _: range, pieces: Any) -> Any:
    """The reader numbers the rows before it filters them."""
    positions = []

    def chunks() -> Iterator[Chunk]:
        for table in replace(opener, numbered=True)(pieces):
            positions.append(table.column(-1).to_numpy())
            yield table.remove_column(table.num_columns - 1)

    return finish(chunks(), lambda: pd.Index(joined(positions), copy=False))


def _same(frame: pd.DataFrame) -> pd.DataFrame:
    return frame


def _frame_partition(finish: Finish, opener: Opener, frame: pd.DataFrame) -> Any:
    return finish(opener(frame), lambda: frame.index)


def lazy_frame(source: Source, request: Request, finish: Finish, meta: Any) -> Any:
    """A Dask frame or series with a partition for each block of a Dask frame or a lake.

    Results meet their rows in one task, by position, and never by a join.
    """
    import dask.dataframe as dd
    from dask.task_spec import Task

    if isinstance(source, DaskFrameSource):
        work = Unique(_frame_partition, finish, source.opener(request))
        meta.index = source.layout.index[:0]
        # Dask goes by a step's own columns to see which it needs. Without one that has them all, it
        # would run a merge twice for `frame.assign(x=result)[some]`, with rows in two orders.
        whole = source.frame.map_partitions(_same, meta=source.layout, enforce_metadata=False)
        return whole.map_partitions(work, meta=meta, enforce_metadata=False)
    blocks, opener = _lazy_blocks(source, request)
    edges = list(accumulate((n or 0 for n in blocks.most_rows), initial=0))
    name, tasks = f"dunsup-{uuid.uuid4().hex}", {}
    partition = _lake_partition if blocks.exact else _filtered_partition
    work, shared = Unique(partition, finish, opener), Graph()
    if active_client() is not None and is_large(work):
        shared, (work,) = sent_once([work])
    for j, part in enumerate(blocks.parts):
        tasks[name, j] = Task((name, j), operator.call, work, range(edges[j], edges[j + 1]), part)
    meta.index = pd.RangeIndex(0)
    return dd.from_graph(
        blocks.graph | tasks | shared,
        meta,
        (*edges[:-1], max(edges[-1] - 1, 0)),
        list(tasks),
        "dunsup",
    )
