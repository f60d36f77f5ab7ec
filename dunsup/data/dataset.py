"""The public description of a table on disk."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from dunsup.errors import listed

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Dataset:
    """A Parquet or Delta table or a CSV file, and which part of it to use. Nothing is read until it is needed.

    Parameters
    ----------
    source : path, folder, glob, URL, or a list of them
    columns : list of names or globs, optional
        The only columns that estimators and `write` will see.
    filters : list of (column, operator, value), optional
        Rows must pass them all. A list of such lists passes rows that satisfy any one list.
        The operators are ==, !=, <, <=, >, >=, "in" and "not in". A null passes none of them.
    storage_options : dict, optional
        Passed to fsspec, for example an endpoint and keys. They are never saved or shown.
    delimiter, decimal, encoding : str
        For a CSV file. The delimiter is detected unless it is given.
    header : bool, optional
        Whether a CSV file's first row names the columns. It must be given if that row is all numbers.

    Examples
    --------
    >>> import dunsup as du
    >>> du.Dataset("lake/flights", filters=[("month", "<=", 6)])
    Dataset('lake/flights', filters=[('month', '<=', 6)])
    """

    source: Location | Sequence[Location]
    columns: Sequence[str] | None = None
    filters: Sequence[Any] | None = None
    storage_options: dict[str, Any] | None = field(default=None, repr=False)
    _: KW_ONLY
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    header: bool | None = None

    @property
    def urls(self) -> list[str]:
        """`source`, as a list of texts."""
        source = self.source
        return [
            os.fspath(s) for s in ([source] if isinstance(source, str | os.PathLike) else source)
        ]

    @property
    def description(self) -> str:
        """The paths and filters, without any credentials."""
        from dunsup.data.storage import shown

        return listed(map(shown, self.urls), 3) + (
            f", where {self.filters}" if self.filters else ""
        )

    def options_for(self, url: str) -> dict[str, Any] | None:
        """The storage options, if `url` is on the same kind of store as this table."""
        protocols = {each.rpartition("://")[0] for each in (url, *self.urls)}
        return self.storage_options if len(protocols) == 1 else None

    def __repr__(self) -> str:
        from dunsup.data.storage import shown

        urls = [shown(url) for url in self.urls]
        given = {"columns": self.columns, "filters": self.filters}
        options = "".join(f", {name}={value!r}" for name, value in given.items() if value)
        return f"Dataset({urls[0] if len(urls) == 1 else urls!r}{options})"
