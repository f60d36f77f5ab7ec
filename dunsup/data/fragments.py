"""A `pyarrow.dataset` as a source. Arrow reads its fragments, wherever the pass runs."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from dunsup.data.conversion import computable
from dunsup.data.frames import stored_index
from dunsup.data.lineage import data_named_in
from dunsup.data.source import Opener, Request, Source, check_unique, even_cuts, runs_of
from dunsup.data.storage import in_parallel
from dunsup.engine.graphs import Blocks


def _tables(schema: pa.Schema, request: Request, fragments: Sequence[Any]) -> Iterator[pa.Table]:
    columns, is_empty = list(request.columns), True
    for fragment in fragments:
        ahead = {"batch_readahead": 1, "use_threads": False}  # by default it holds 16 batches
        for batch in fragment.to_batches(schema, columns, batch_size=request.batch_rows, **ahead):
            table, is_empty = (
                pa.table(list(map(computable, pa.table(batch).columns)), columns),
                False,
            )
            yield from (table[rows] for rows in even_cuts(len(table), request.batch_rows))
    if is_empty:
        yield schema.empty_table().select(columns)


class FragmentSource(Source):
    """A `FileSystemDataset`, with its own files, schema and partitioning."""

    lazy = True
    description = "a pyarrow dataset"

    def __init__(self, dataset: Any) -> None:
        from pyarrow.dataset import get_partition_keys

        self._dataset, self._fragments = dataset, list(dataset.get_fragments())
        check_unique(dataset.schema.names)
        keys = {key for f in self._fragments for key in get_partition_keys(f.partition_expression)}
        self.roles = {
            name: "partition" if name in keys else "data" for name in dataset.schema.names
        }
        self.roles.update(dict.fromkeys(stored_index(dataset.schema), "index"))

    @cached_property
    def _pieces(self) -> list[tuple[Any, int]]:
        """Row groups where the format has them, and else files, each with its rows."""

        def split(fragment: Any) -> list[tuple[Any, int]]:
            if hasattr(fragment, "split_by_row_group"):
                return [(g, g.row_groups[0].num_rows) for g in fragment.split_by_row_group()]
            return [(fragment, fragment.count_rows())]

        is_local = self._dataset.filesystem.type_name == "local"
        return [
            piece for pieces in in_parallel(split, self._fragments, is_local) for piece in pieces
        ]

    def type_of(self, column: str) -> pa.DataType:
        return self._dataset.schema.field(column).type

    def peek(self, column: str) -> pa.ChunkedArray:
        for table in _tables(
            self._dataset.schema, Request((column,), 512, 1 << 16), self._fragments
        ):
            if len(values := table[column].drop_null()):
                break
        return values

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        runs = runs_of([rows for _, rows in self._pieces], request)
        parts = [tuple(fragment for fragment, _ in self._pieces[run]) for run in runs]
        counts = [sum(rows for _, rows in self._pieces[run]) for run in runs]
        return Blocks(parts, counts, True, True), partial(_tables, self._dataset.schema, request)

    def locations(self) -> Sequence[str]:
        return [*self._dataset.files, *data_named_in(self._dataset.files)]
