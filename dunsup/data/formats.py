"""Table formats that keep stale Parquet files beside the live ones."""

import posixpath
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem

from dunsup.data.storage import is_local, shown
from dunsup.errors import DataError, listed

#: Delta's reader features that change nothing about how the live files are read.
_HARMLESS = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping"}
_OTHERS = {"Hudi": "/.hoodie/", "Iceberg": "/metadata/"}


def delta_roots(
    filesystem: AbstractFileSystem, roots: Iterable[str], seen: Iterable[str]
) -> set[str]:
    """The Delta tables at these roots, or above the paths seen in them. Iceberg and Hudi are refused."""
    marks = list(seen)
    for root in roots:
        marks += [
            f"{root}/{name}/"
            for name in ("_delta_log", ".hoodie")
            if filesystem.exists(f"{root}/{name}")
        ]
        above = posixpath.dirname(root) if root.endswith("/data") else root
        marks += (
            filesystem.glob(f"{above}/metadata/*.metadata.json")
            if filesystem.isdir(f"{above}/metadata")
            else []
        )
    for path in marks:
        for name, mark in _OTHERS.items():
            if mark in path and (name == "Hudi" or ".metadata.json" in path):
                raise DataError(
                    f"{shown(path.rpartition(mark)[0])} is an Apache {name} table, whose folder holds stale "
                    f"files beside the live ones. Export a snapshot to Parquet with {name}'s own tools, "
                    "or pass the list of its live data files."
                )
    return {path.partition("/_delta_log/")[0] for path in marks if "/_delta_log/" in path}


def _delta_options(options: dict[str, Any] | None) -> dict[str, str]:
    """s3fs's options, under the names that the deltalake library has for them."""
    given = {**(options or {}).get("client_kwargs", {}), **(options or {})}
    names = {
        "key": "aws_access_key_id",
        "secret": "aws_secret_access_key",
        "token": "aws_session_token",
    }
    names |= {
        "endpoint_url": "aws_endpoint_url",
        "region_name": "aws_region",
        "anon": "aws_skip_signature",
    }
    found = {
        names.get(name, name): str(value)
        for name, value in given.items()
        if isinstance(value, str | bool)
    }
    return found | (
        {"aws_allow_http": "true"} if found.get("aws_endpoint_url", "").startswith("http:") else {}
    )


def live_files(
    filesystem: AbstractFileSystem, root: str, options: dict[str, Any] | None
) -> tuple[dict[str, dict[str, str | None]], dict[str, pa.DataType]]:
    """The latest version's files with their partition values, and the types of those."""
    try:
        import deltalake
    except ImportError:
        raise DataError(
            f"{shown(root)} is a Delta table, whose folder holds stale files beside the live ones. To read "
            'it, install dunsup with its "delta" extra, or run: pip install deltalake'
        ) from None
    try:
        url = root if is_local(filesystem) else filesystem.unstrip_protocol(root)
        table = deltalake.DeltaTable(
            url, storage_options=None if is_local(filesystem) else _delta_options(options)
        )
        features = set(table.protocol().reader_features or ()) - _HARMLESS
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("columnMapping")
        if features:
            raise DataError(
                f"The Delta table {shown(root)} uses {listed(sorted(features))}, which dunsup cannot "
                "honour, so it would read the wrong rows or columns. Export a snapshot to Parquet."
            )
        actions = pa.table(table.get_add_actions(flatten=True))
    except deltalake.exceptions.DeltaError as error:
        raise DataError(f"Cannot read the Delta log of {shown(root)}: {error}") from None
    keys = {name: actions[f"partition.{name}"] for name in table.metadata().partition_columns}
    values = {name: column.cast(pa.string()).to_pylist() for name, column in keys.items()}
    paths = (f"{root}/{unquote(path)}" for path in actions["path"].to_pylist())
    files = {path: {name: values[name][i] for name in keys} for i, path in enumerate(paths)}
    return files, {name: column.type for name, column in keys.items()}
