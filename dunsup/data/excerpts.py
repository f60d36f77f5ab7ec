"""Some rows of a source, in memory, that can stand in its place."""

import pyarrow as pa

from dunsup.data.frames import TableSource
from dunsup.data.source import Source


class Excerpt(TableSource):
    """A table of some of a source's columns, which keep their roles and their ways of being named."""

    def __init__(self, table: pa.Table, source: Source) -> None:
        super().__init__(table)
        self.roles = {name: role for name, role in source.roles.items() if name in self.roles}
        self.is_numeric_text = source.is_numeric_text  # type: ignore[method-assign]
        for name in ("named", "matrix_column", "matrix_names", "matrix_entries", "may_be_dense"):
            setattr(self, name, getattr(source, name))
