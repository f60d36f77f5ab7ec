"""Delta tables. The deltalake library reads the log, which gives the files and the schema."""

import base64
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem

from dunsup.data.files import FIELD_ID, STORED_NAMES, File, TableSchema
from dunsup.data.formats.credentials import delta_options, delta_url, fsspec_options
from dunsup.data.formats.deletes import StoredVector, decode_vector
from dunsup.data.formats.selection import selected
from dunsup.data.kinds import map_fields
from dunsup.data.storage import locate, path_of, shown
from dunsup.errors import DataError, listed
from dunsup.kernels.jit import Array

DELTA_LOG = "_delta_log"
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
#: Delta writes binary in Z85, which is Python's base 85 with its digits in another order.
_FROM_Z85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


@contextmanager
def using_deltalake(root: str, action: str = "read") -> Iterator[Any]:
    """The library, with errors that name the table."""
    try:
        import deltalake
    except ImportError:
        raise DataError(
            f'To {action} the Delta table {shown(root)}, install dunsup with its "delta" extra.'
        ) from None
    try:
        yield deltalake
    except deltalake.exceptions.DeltaError as error:
        raise DataError(f"Cannot {action} the Delta log of {shown(root)}: {error}") from None


def delta_location(filesystem: AbstractFileSystem, root: str) -> tuple[str, dict[str, str]]:
    """The URL and the storage options by which deltalake reaches a folder."""
    url = delta_url(filesystem, root)
    return url, delta_options(url, filesystem.storage_options)


def open_table(filesystem: AbstractFileSystem, root: str, version: int | None = None) -> Any:
    """The `DeltaTable` in a folder."""
    url, options = delta_location(filesystem, root)
    with using_deltalake(root) as deltalake:
        table = deltalake.DeltaTable(url, version, options)
    if version not in (None, table.version()):
        raise DataError(f"{shown(root)} has no version {version}. Its latest is {table.version()}.")
    return table


def locate_table(table: Any, options: dict[str, Any] | None) -> tuple[AbstractFileSystem, str]:
    """Where the files of a user's `DeltaTable` are."""
    url = table.table_uri
    if url.startswith("file://"):
        return locate(unquote(path_of(url)), None)
    # The library has no public way to ask a table for its keys.
    own = fsspec_options(url, getattr(table, "_storage_options", None) or {})
    return locate(unquote(url), options or own)


def delta_files(
    table: Any, filesystem: AbstractFileSystem, root: str, path: str, is_pattern: bool
) -> list[File]:
    """The live files of a `DeltaTable` at `root` that the folder or glob `path` stands for."""
    with using_deltalake(root):
        features = {
            name.removesuffix("-preview") for name in table.protocol().reader_features or ()
        }
        if unknown := features - _READER_FEATURES:
            raise DataError(
                f"The Delta table {shown(root)} uses {listed(sorted(unknown))}, which dunsup does "
                "not support, so it could read the wrong rows. Export a snapshot to Parquet."
            )
        metadata, actions = table.metadata(), pa.table(table.get_add_actions())
        mode = metadata.configuration.get("delta.columnMapping.mode", "none")
        fields = pa.struct(pa.schema(table.schema().to_arrow()))
    keys = tuple(metadata.partition_columns)
    schema = TableSchema(pa.schema(map_fields(fields, partial(_mapped, mode))), keys)
    actions = actions.select(
        [
            n
            for n in ("path", "size_bytes", "partition", "deletion_vector")
            if n in actions.schema.names
        ]
    )
    flat = actions.flatten()
    values = [flat[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys if len(flat)]
    has_vectors = "deletion_vector" in actions.column_names
    vectors = actions["deletion_vector"].to_pylist() if has_vectors else [None] * len(actions)

    def place(url: str) -> tuple[AbstractFileSystem, str]:
        """A shallow clone has absolute URLs of another table's files."""
        if url.startswith("file:"):
            return locate(path_of(url), None)
        return (
            locate(url, filesystem.storage_options)
            if "://" in url
            else (filesystem, f"{root}/{url}")
        )

    files = [
        File(
            *place(unquote(url)),
            size,
            None,
            dict(zip(keys, own, strict=True)),
            schema,
            deleted=vector and _deletion_vector(vector, place),
        )
        for url, size, vector, *own in zip(
            actions["path"].to_pylist(),
            actions["size_bytes"].to_pylist(),
            vectors,
            *values,
            strict=True,
        )
    ]
    physical = [_physical_name(fields.field(key)) for key in keys]

    def folders_of(file: File) -> Iterator[str]:
        for names in (keys, physical):
            yield root + "".join(
                f"/{n}={v}" for n, v in zip(names, file.keys.values(), strict=True)
            )

    return selected(files, root, path, is_pattern, folders_of)


def _physical_name(field: pa.Field) -> str:
    stored = (field.metadata or {}).get(b"delta.columnMapping.physicalName")
    return str(stored.decode() if stored else field.name)


def _mapped(mode: str, field: pa.Field) -> pa.Field:
    """The field, saying how the files know it."""
    metadata = {} if mode == "none" else {STORED_NAMES: json.dumps([_physical_name(field)])}
    if mode == "id" and (number := (field.metadata or {}).get(b"delta.columnMapping.id")):
        metadata[FIELD_ID] = number
    return field.with_metadata(metadata)


def _deletion_vector(
    vector: dict[str, Any], place: Callable[[str], tuple[AbstractFileSystem, str]]
) -> Callable[[], Array]:
    """From its descriptor in the log. deltalake itself gives only all of a table's masks at once."""
    kind, text, size = vector["storageType"], vector["pathOrInlineDv"], vector["sizeInBytes"]
    if kind == "i":
        return partial(decode_vector, base64.b85decode(text.translate(_FROM_Z85))[:size])
    if kind == "u":
        name = uuid.UUID(bytes=base64.b85decode(text[-20:].translate(_FROM_Z85)))
        text = f"{text[:-20]}/deletion_vector_{name}.bin".lstrip("/")
    return StoredVector(*place(unquote(text)), vector["offset"] or 0, size)
