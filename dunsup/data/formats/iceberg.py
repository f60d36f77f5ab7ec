"""Iceberg tables. pyiceberg plans the snapshot, and prunes it by hidden partitions and bounds."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.core import strip_protocol
from pyiceberg import expressions
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import ValidationError
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable
from pyiceberg.transforms import IdentityTransform

from dunsup.data.dataset import Dataset
from dunsup.data.files import FIELD_ID, STORED_NAMES, File, TableSchema
from dunsup.data.filters import Comparison, parse_filters, typed
from dunsup.data.formats.deletes import PositionDeletes, PuffinVector, union
from dunsup.data.kinds import is_text, map_fields
from dunsup.data.storage import locate, path_of, shown
from dunsup.errors import DataError

Place = Callable[[str], tuple[AbstractFileSystem, str]]
_PREDICATES = {
    "==": expressions.EqualTo,
    "<=": expressions.LessThanOrEqual,
    ">=": expressions.GreaterThanOrEqual,
    "<": expressions.LessThan,
    ">": expressions.GreaterThan,
    "in": expressions.In,
}
_STORE_PROPERTIES = ("s3.", "client.", "gcs.", "adls.")


class _FileIO(FsspecFileIO):
    """Has pyiceberg read through our file systems, and so with fsspec's own keys."""

    def __init__(self, place: Place) -> None:
        super().__init__({})
        self._place = place

    def new_input(self, location: str) -> FsspecInputFile:
        filesystem, path = self._place(location)
        return FsspecInputFile(path, filesystem)


def _places(filesystem_of: Callable[[str], AbstractFileSystem]) -> Place:
    """Finds each bucket's file system once."""
    once = cache(filesystem_of)

    def place(url: str) -> tuple[AbstractFileSystem, str]:
        if "://" not in url or url.startswith("file:"):
            return locate(path_of(url), None)
        scheme, _, path = url.partition("://")
        return once(f"{scheme}://{path.partition('/')[0]}"), strip_protocol(url)

    return place


def current_metadata(
    filesystem: AbstractFileSystem, root: str, names: Collection[str]
) -> str | None:
    """The current file among the `names` in a table's metadata folder, if the folder says which."""
    if "version-hint.text" not in names:
        return None
    hint = filesystem.cat_file(f"{root}/metadata/version-hint.text").decode().strip()
    versions = {
        m[1]: m[0] for n in names if (m := re.fullmatch(r"(.*?)(\.gz)?\.metadata\.json", n))
    }
    if hint.isdigit() and f"v{hint}" in versions:
        while f"v{int(hint) + 1}" in versions:  # the hint is written after the commit, and can lag
            hint = str(int(hint) + 1)
        hint = f"v{hint}"
    name = hint if hint in names else versions.get(hint)
    return name and f"{root}/metadata/{name}"


def files_of_metadata(
    filesystem: AbstractFileSystem, path: str, dataset: Dataset
) -> tuple[list[File], str]:
    """The live files of the table that a metadata file describes, and the URL of its folder."""
    try:
        metadata = FromInputFile.table_metadata(FsspecInputFile(path, filesystem))
    except (ValueError, OSError, ValidationError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise DataError(f"Cannot read {shown(path)} as Iceberg's metadata: {error}") from None
    elsewhere = _places(lambda store: locate(store, dataset.storage_options)[0])
    root, written = posixpath.dirname(posixpath.dirname(path)), metadata.location
    # A table that was copied or moved still names its old place.
    latest = metadata.snapshots[-1].manifest_list if metadata.snapshots else ""
    old_root, _, name = latest.rpartition("/metadata/")
    is_here = bool(old_root) and filesystem.exists(f"{root}/metadata/{name}")

    def place(url: str) -> tuple[AbstractFileSystem, str]:
        is_own = is_here and url.startswith(f"{old_root}/")
        return (filesystem, root + url.removeprefix(old_root)) if is_own else elsewhere(url)

    table = StaticTable(("static", path), metadata, path, _FileIO(place), NoopCatalog("static"))
    return _planned(table, place, dataset), filesystem.unstrip_protocol(
        root
    ) if is_here else written


def files_of_table(table: Any, dataset: Dataset) -> tuple[list[File], str]:
    """The same for a pyiceberg `Table`, whose catalog may have given it keys."""
    properties = table.io.properties
    if dataset.storage_options or not any(n.startswith(_STORE_PROPERTIES) for n in properties):
        place = _places(lambda store: locate(store, dataset.storage_options)[0])
        table = type(table)(
            table.name(),
            table.metadata,
            table.metadata_location,
            _FileIO(place),
            table.catalog,
            table.config,
        )
    else:
        place = _places(lambda store: FsspecFileIO(properties).get_fs(store.partition(":")[0]))
    return _planned(table, place, dataset), table.location()


def _planned(table: Any, place: Place, dataset: Dataset) -> list[File]:
    name, snapshot = shown(table.location()), dataset.version
    if snapshot is not None and table.snapshot_by_id(snapshot) is None:
        raise DataError(f"The Iceberg table {name} has no snapshot {snapshot}.")
    columns = table.scan(snapshot_id=snapshot).projection()
    schema = _table_schema(table, columns)
    groups = [
        reduce(expressions.And, (_predicate(each, schema.schema) for each in group))
        for group in parse_filters(dataset.filters)
    ]
    # pyiceberg binds a filter to today's names, which an old snapshot's may not be.
    is_current = columns.as_struct() == table.schema().as_struct()
    row_filter = (
        reduce(expressions.Or, groups) if groups and is_current else expressions.AlwaysTrue()
    )
    try:
        tasks = list(table.scan(row_filter, snapshot_id=snapshot).plan_files())
        # With no file left, one still tells the columns, and the filter rules its rows out.
        tasks = tasks or list(table.scan(snapshot_id=snapshot).plan_files())[:1]
    except FileNotFoundError as error:
        raise DataError(f"The Iceberg table {name} lacks a file that it lists: {error}") from None
    except ValueError as error:
        if "equality" not in str(error).lower():
            raise
        raise DataError(
            f"The Iceberg table {name} has equality deletes, which dunsup does not apply. Compact it "
            "first, as with Spark's rewrite_data_files."
        ) from None
    initial = {
        f.field_id: f.initial_default for f in columns.fields if f.initial_default is not None
    }
    specs, names = table.specs(), {field.field_id: field.name for field in columns.fields}
    files = []
    for task in tasks:
        data = task.file
        for each in (data, *task.delete_files):
            if each.file_format.name not in ("PARQUET", "PUFFIN"):
                raise DataError(
                    f"The Iceberg table {name} has {each.file_format.name} files, such as "
                    f"{shown(each.file_path)}. Rewrite them as Parquet."
                )
        # Files that were imported from a Hive table do not hold their partition's columns.
        values = initial | {
            field.source_id: data.partition[j]
            for j, field in enumerate(specs[data.spec_id].fields)
            if isinstance(field.transform, IdentityTransform) and field.source_id in names
        }
        defaults = {
            names[j]: _scalar(v, schema.schema.field(names[j]).type) for j, v in values.items()
        }
        deletes: list[Any] = [
            (PuffinVector if each.file_format.name == "PUFFIN" else PositionDeletes)(
                *place(each.file_path), each.file_size_in_bytes, data.file_path
            )
            for each in task.delete_files
        ]
        deleted = partial(union, deletes) if deletes else None
        size = data.file_size_in_bytes
        files.append(File(*place(data.file_path), size, None, {}, schema, defaults, deleted))
    return files


def _table_schema(table: Any, columns: Any) -> TableSchema:
    """Files with no field ids of their own are matched by the table's name mapping."""
    names, pending = {}, list(table.name_mapping() or ())
    while pending:
        mapped = pending.pop()
        names[str(mapped.field_id).encode()] = mapped.names
        pending += mapped.fields

    def known_as(field: pa.Field) -> pa.Field:
        number = (field.metadata or {}).get(FIELD_ID, b"")
        stored = json.dumps(names.get(number, [] if names else [field.name]))
        return field.with_metadata({FIELD_ID: number, STORED_NAMES: stored})

    fields = map_fields(pa.struct(columns.as_arrow()), known_as)
    defaults = dict(_nested_defaults(columns.as_struct(), fields, ()))
    inner = [f for f in map(columns.find_field, columns.field_ids) if f.initial_default is not None]
    if len(inner) > len(defaults):
        raise DataError(
            f"The Iceberg table {shown(table.location())} has a default value inside a list or a map, "
            "which dunsup does not fill in. Compact it first."
        )
    nested = {path: value for path, value in defaults.items() if len(path) > 1}
    return TableSchema(pa.schema(fields), (), nested)


def _nested_defaults(
    struct: Any, type_: pa.DataType, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], pa.Scalar]]:
    for field, own in zip(struct.fields, type_, strict=True):
        if field.initial_default is not None:
            yield (*path, field.name), _scalar(field.initial_default, own.type)
        if field.field_type.is_struct:
            yield from _nested_defaults(field.field_type, own.type, (*path, field.name))


def _scalar(value: Any, type_: pa.DataType) -> pa.Scalar:
    value = getattr(value, "bytes", value)  # a UUID
    return pa.scalar(value, getattr(type_, "storage_type", type_))


def _predicate(comparison: Comparison, schema: pa.Schema) -> Any:
    """A predicate that keeps at least the rows that the comparison does."""
    if comparison.column not in schema.names or "." in comparison.column:
        return expressions.AlwaysTrue()
    type_ = schema.field(comparison.column).type
    condition = typed(comparison, type_)
    values, stored = condition.values, condition.values.type
    is_exact = pa.types.is_integer(stored) or pa.types.is_decimal(stored) or is_text(stored)
    if condition.operator in _PREDICATES and (stored == type_ or is_text(stored)):
        if pa.types.is_date(stored) or getattr(stored, "unit", None) == "us":
            # An extreme date, which stands for no limit, has no year for a transform to take.
            with suppress(OverflowError, ValueError):
                values.to_pylist()
                is_exact = True
            values = values.view(f"int{stored.bit_width}")
        if is_exact:
            given = values.to_pylist() if condition.operator == "in" else values[0].as_py()
            return _PREDICATES[condition.operator](comparison.column, given)
    return expressions.AlwaysTrue()
