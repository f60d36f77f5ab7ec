"""The public description of a table on disk."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from dunsup.errors import listed

Location = str | os.PathLike[str]


def is_location(data: Any) -> bool:
    """Whether this is one path or URL."""
    return isinstance(data, str | os.PathLike)


def table_format(data: Any) -> str | None:
    """The format of a deltalake or pyiceberg table, found without importing them."""
    classes = {f"{kind.__module__}.{kind.__name__}" for kind in type(data).__mro__}
    if "deltalake.table.DeltaTable" in classes:
        return "delta"
    return "iceberg" if "pyiceberg.table.Table" in classes else None


@dataclass(frozen=True)
class Dataset:
    """A Parquet, Delta, Iceberg or CSV table, and which part of it to use. Nothing is read until it is needed.

    Parameters
    ----------
    source : path, folder, glob, URL or a list of them; a `DeltaTable`; or a pyiceberg `Table`
        For Iceberg, a path is that of the table's `.metadata.json` file.
    columns : list of names or globs, optional
        The only columns that estimators and `write` will see.
    filters : list of (column, operator, value), optional
        Rows must pass them all. A list of such lists passes rows that satisfy any one list.
        The operators are ==, !=, <, <=, >, >=, "in" and "not in". A null passes none of them.
    storage_options : dict, optional
        Passed to fsspec, for example an endpoint and keys. They are never saved or shown.
    version : int, optional
        A Delta table's version, or an Iceberg table's snapshot id. By default, the latest.
    delimiter : str, optional
        Of a CSV file. By default, it is detected.
    decimal : str, default="."
        Its decimal mark.
    encoding : str, default="utf-8"
        Its encoding.
    header : bool, optional
        Whether a CSV file's first row names the columns. It must be given if that row is all numbers.

    Examples
    --------
    >>> import dunsup as du
    >>> du.Dataset("lake/flights", filters=[("month", "<=", 6)])
    Dataset('lake/flights', filters=[('month', '<=', 6)])
    """

    source: Location | Sequence[Location] | Any
    columns: Sequence[str] | None = None
    filters: Sequence[Any] | None = None
    storage_options: dict[str, Any] | None = field(default=None, repr=False)
    _: KW_ONLY
    version: int | None = None
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    header: bool | None = None

    @property
    def urls(self) -> list[str]:
        """`source`, as a list of texts."""
        source: Any = self.source
        if format_ := table_format(source):
            return [source.table_uri if format_ == "delta" else source.location()]
        try:
            return [os.fspath(each) for each in ([source] if is_location(source) else source)]
        except TypeError:
            raise TypeError(
                "A Dataset's source is a path, a list of paths, a DeltaTable or a pyiceberg Table, "
                f"and this is a {type(source).__name__}."
            ) from None

    @property
    def description(self) -> str:
        """The paths and filters, without any credentials."""
        from dunsup.data.storage import shown

        version = "" if self.version is None else f", at version {self.version}"
        where = f", where {self.filters}" if self.filters else ""
        return listed(map(shown, self.urls), 3) + version + where

    def options_for(self, url: str) -> dict[str, Any] | None:
        """The storage options, if `url` is on the same kind of store as this table."""
        protocols = {each.rpartition("://")[0] for each in (url, *self.urls)}
        return self.storage_options if len(protocols) == 1 else None

    def __repr__(self) -> str:
        from dunsup.data.storage import shown

        urls = [shown(url) for url in self.urls]
        given = {"columns": self.columns, "filters": self.filters, "version": self.version}
        options = "".join(f", {n}={value!r}" for n, value in given.items() if value is not None)
        return f"Dataset({urls[0] if len(urls) == 1 else urls!r}{options})"
