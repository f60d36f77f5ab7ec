"""`augment` and `write`: a model's results beside the rows that they belong to."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dunsup.base import Estimator
from dunsup.data.formats.delta_output import DeltaTarget
from dunsup.data.frames import FrameSource
from dunsup.data.inputs import as_source
from dunsup.data.output import ParquetTarget, Target
from dunsup.data.parts import Part, PartWriter
from dunsup.data.select import names_in
from dunsup.data.source import Chunk, Opener, Source
from dunsup.engine.merging import merge_all
from dunsup.engine.passes import Passes
from dunsup.engine.tasks import BlockResult, map_batches
from dunsup.errors import DataError, check_choice, warn
from dunsup.monitoring.drifts import DriftWarning
from dunsup.scoring.attach import AttachedTables, Attachment, attached_frame
from dunsup.scoring.chain import Chain
from dunsup.scoring.results import in_memory
from dunsup.steps import chain_of, drift_from, own_part, require_in_memory

#: A file ends once its rows have taken this many bytes, coming in or going out.
_FILE_BYTES = 96 << 20
#: The check for drift takes this many rows of each batch, or one in that many.
_WATCHED = 256, 200
_TARGETS: dict[str, type[Target]] = {"parquet": ParquetTarget, "delta": DeltaTarget}


class Written(NamedTuple):
    """What `write` wrote.

    Attributes
    ----------
    rows : int
        All of them.
    unassigned : int
        Those that the model dropped. They have label -1, or NaN scores.
    clusters : dict
        The rows in each cluster. It is empty for a PCA.
    """

    rows: int
    unassigned: int
    clusters: dict[int, int]


def augment(
    model: Any,
    data: Any,
    keep: str | Sequence[str] | None = None,
    prefix: str = "",
    vector: str | None = None,
    *,
    outliers: bool = False,
) -> Any:
    """The model's results for every row, beside the columns to keep.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        A Pipeline may have any number of steps.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    keep : names or globs, optional
        By default, the columns that are not features.
    prefix : str, default=""
        Put before the names of the results, to avoid a clash.
    vector : str, optional
        Packs a PCA's scores into one list column of this name.
    outliers : bool, default=False
        Adds `outlier_score`, and for scores from 0.9 on, the `outlier_columns` that make the row odd.

    Returns
    -------
    DataFrame of shape (rows, kept + results), lazy for lazy input, and Polars for Polars
        The results are `PC1`, `PC2`, ..., or `cluster`, with `cluster_distance` or
        `cluster_probability`.

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> shops = pd.DataFrame({"name": ["a", "b", "c"], "size": [1.0, 3.0, 9.0]})
    >>> du.augment(du.KMeans(2, columns="size").fit(shops), shops)
      name  cluster  cluster_distance
    0    a        0               1.0
    1    b        0               1.0
    2    c        1               0.0
    """
    model, source = own_part(model, data)
    attachment = Attachment(chain_of(model, source, outliers), source, keep, prefix, vector)
    if type(data).__module__.startswith("polars") and not source.lazy:
        import polars

        results = polars.from_arrow(
            pa.table(attachment.result_columns(in_memory(attachment.chain, source)))
        )
        return data.select(attachment.kept).hstack(results) if attachment.kept else results
    return attached_frame(attachment, source)


def through(
    steps: Sequence[Any], data: Any, sample_weight: Any, earlier: Sequence[Any] = ()
) -> Any:
    """Fit the steps in turn, after any `earlier` ones. Gives what a next one would be fitted on, with any weight column."""
    for j, step in enumerate(steps):
        if isinstance(step, Estimator):
            before = (earlier[j - 1], steps[j - 1]) if earlier and j else None
            step._fit_after(
                earlier[j] if earlier else None, source := as_source(data), sample_weight, before
            )
            keep = [sample_weight] if isinstance(sample_weight, str) else []
            data = attached_frame(
                Attachment(Chain([step._transformation()], source), source, keep, "", None), source
            )
        elif step not in (None, "passthrough"):
            data = step.fit_transform(require_in_memory(data, step))
    return data


def write(
    model: Any,
    data: Any,
    path: str | os.PathLike[str],
    keep: str | Sequence[str] | None = None,
    prefix: str = "",
    vector: str | None = None,
    *,
    partition_by: str | Sequence[str] | None = None,
    overwrite: bool | str = False,
    format: str = "parquet",
    storage_options: dict[str, Any] | None = None,
    outliers: bool = False,
) -> Written:
    """Write what `augment` gives as a Parquet folder or a Delta table, in one pass.

    The folder may not overlap the input. If the write fails, earlier output stays whole. Of two
    writers that would replace the same rows, one is refused with `FileExistsError`. The same pass
    checks for `drift`, and warns of it once the rows are written.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        As for `augment`.
    data : any input
        As for `augment`.
    path : folder or URL
        Where the rows go.
    keep : names or globs, optional
        As for `augment`.
    prefix : str, default=""
        As for `augment`.
    vector : str, optional
        As for `augment`.
    partition_by : names, optional
        Columns of the input, or "cluster", to split the output into `name=value` folders.
    overwrite : bool or "partitions", default=False
        True replaces the files that dunsup wrote there, and no others. "partitions" replaces
        only the partitions that this call writes, as the input's own keys tell them: with
        `partition_by=["month", "cluster"]`, whole months.
    format : {"parquet", "delta"}, default="parquet"
        "delta" publishes the rows in one commit, so that no reader sees a part of them.
    storage_options : dict, optional
        Passed to fsspec. By default, those of a `Dataset` on the same kind of store.
    outliers : bool, default=False
        As for `augment`.

    Returns
    -------
    Written
        The counts of `rows`, of `unassigned` rows, and of rows in each of the `clusters`.

    Examples
    --------
    >>> import dunsup as du, tempfile
    >>> rows = [[1.0], [3.0], [9.0]]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     du.write(du.KMeans(2).fit(rows), rows, folder)
    Written(rows=3, unassigned=0, clusters={0: 2, 1: 1})
    """
    model, source = own_part(model, data)
    target = open_target(source, path, partition_by, overwrite, format, storage_options)
    return write_to(target, model, source, keep, prefix, vector, {}, outliers)


def open_target(
    source: Source,
    path: str | os.PathLike[str],
    partition_by: Any,
    overwrite: bool | str,
    format: str,
    storage_options: dict[str, Any] | None = None,
) -> Target:
    """Check the target of a `write`, and note what it holds now."""
    check_choice("format", format, list(_TARGETS))
    url, keys = os.fspath(path), names_in(partition_by, source)
    options = storage_options or source.options_for(url)
    return _TARGETS[format](url, source.locations(), overwrite, keys, options)


def write_to(
    target: Target,
    model: Any,
    source: Source,
    keep: Any,
    prefix: str,
    vector: str | None,
    beside: dict[str, bytes | None],
    outliers: bool = False,
) -> Written:
    """`write`, with the files `beside` the folder written or removed in the same commit."""
    if target.columns is not None and keep is None and isinstance(source, FrameSource):
        # Whether one month's rows have a plain range as their index is a matter of chance.
        source = type(source)(source.frame, "index" in target.columns)
    attachment = Attachment(
        chain_of(model, source, outliers, _WATCHED),
        source,
        keep,
        prefix,
        vector,
        target.partition_by,
    )
    if set(target.partition_by) >= {*attachment.kept, *attachment.results}:
        raise DataError("partition_by takes every column, and would leave none for the files.")
    tables = AttachedTables(attachment, source, target.stored_type)
    blocks, opener = source.blocks(tables.request)
    passes = Passes(blocks)
    try:
        writer = target.begin(tables.schema, attachment.results)
        try:
            write_block = _BlockWriter(opener, tables, writer, passes.runner.shares_blocks)
            counts, parts, tallies = passes.map_reduce(write_block, "Writing")
        except (OSError, DataError):
            target.check_no_rival()
            raise
        if not sum(passes.lengths):  # an empty result must never replace a full one
            raise DataError(f"The data has no rows, so nothing was written.{source.why_empty()}")
        target.commit(parts, beside)
    finally:
        target.end()
    if (found := drift_from(model, tallies)) and found.drifted:
        warn(DriftWarning(str(found)))
    unassigned = counts.pop(-1, 0)
    return Written(sum(passes.lengths), unassigned, dict(sorted(counts.items())))


@dataclass(frozen=True)
class _BlockWriter:
    open: Opener
    tables: AttachedTables
    write: PartWriter
    shared: bool

    def __call__(self, part: Any, block: int) -> BlockResult:
        counts, parts, tallies = Counter[int](), list[Part](), list[Any]()

        def write(numbered: tuple[int, list[Chunk]]) -> tuple[dict[int, int], list[Part]]:
            number, chunks = numbered
            table = pa.concat_tables(
                self.tables(chunks.pop(0), tallies) for _ in range(len(chunks))
            )
            return _tally(table[self.tables.attachment.results[0]]), self.write(
                table, block, number
            )

        def collect(written: tuple[dict[int, int], list[Part]]) -> None:
            counts.update(written[0])
            parts.extend(written[1])

        map_batches(write, enumerate(self._files(part)), collect, self.shared)
        return BlockResult((counts, parts, merge_all(*tallies)), sum(part.rows for part in parts))

    def _files(self, part: Any) -> Iterator[list[Chunk]]:
        """The chunks of each file. An ordinary block makes one, and a huge row group many."""
        chunks, size, width = [], 0, 8 * len(self.tables.attachment.results)
        for chunk in self.open(part):
            chunks.append(chunk)
            size += max(chunk.nbytes, len(chunk) * width)
            if size > _FILE_BYTES:
                yield chunks
                chunks, size = [], 0
        if chunks:
            yield chunks


def _tally(first_result: pa.ChunkedArray) -> dict[int, int]:
    """Rows by label, where -1 also counts rows with no scores."""
    if pa.types.is_list(first_result.type):
        first_result = pa.compute.list_element(first_result, 0)
    if pa.types.is_floating(first_result.type):
        return {-1: int(np.isnan(first_result.to_numpy()).sum())}
    labels, counts = first_result.value_counts().flatten()  # unlike NumPy's, it lets go of the GIL
    return dict(zip(labels.to_pylist(), counts.to_pylist(), strict=True))
