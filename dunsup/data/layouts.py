"""Which of a Parquet file's own columns stand for which of the table's."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from dunsup.data.files import FIELD_ID, STORED_NAMES, TableSchema
from dunsup.data.kinds import is_list, map_fields


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a file, kept once for all the files that share them."""

    schema: pa.Schema  # as the table knows them
    stored: dict[str, str]  # the file's own name for each one that it has
    renamed: dict[str, pa.DataType]  # stored types with the table's names for their inner fields


def layout_of(parquet: pq.ParquetFile, table: TableSchema | None) -> Layout:
    """A file's layout, by the table's log if there is one."""
    own = parquet.schema_arrow
    if table is None:
        return Layout(_with_categories(own, parquet.metadata), {n: n for n in own.names}, {})
    declared = [field for field in table.schema if field.name not in table.partition_columns]
    stored, renamed = {}, {}
    for field, match in zip(own, _matches(own, declared), strict=True):
        if match is not None:
            stored[match.name] = field.name
            if (type_ := _renamed(field.type, match.type)) != field.type:
                renamed[match.name] = type_
    plain = map_fields(pa.struct(table.schema), pa.Field.remove_metadata)
    return Layout(pa.schema(plain), stored, renamed)


def _with_categories(schema: pa.Schema, metadata: pq.FileMetaData) -> pa.Schema:
    """Arrow restores only categories of text, though the writer's schema names them all."""
    encoded = (metadata.metadata or {}).get(b"ARROW:schema")
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))) if encoded else ()
    for j, (field, original) in enumerate(zip(schema, written, strict=False)):
        is_lost = pa.types.is_dictionary(original.type) and not pa.types.is_dictionary(field.type)
        if is_lost and not field.type.num_fields:
            type_ = pa.dictionary(pa.int32(), field.type, original.type.ordered)
            schema = schema.set(j, field.with_type(type_))
    return schema


def _matches(stored: Iterable[pa.Field], declared: Iterable[pa.Field]) -> list[pa.Field | None]:
    """For each stored field, the declared one that it holds."""
    by_id, by_name = {}, {}
    for field in declared:
        metadata = field.metadata or {}
        if FIELD_ID in metadata:
            by_id[metadata[FIELD_ID]] = field
        names = json.loads(metadata[STORED_NAMES]) if STORED_NAMES in metadata else [field.name]
        by_name.update(dict.fromkeys(names, field))
    ids = [(field.name, (field.metadata or {}).get(FIELD_ID)) for field in stored]
    folded = {name.lower(): field for name, field in by_name.items()}  # Spark ignores case
    return [
        by_id.get(id_) if id_ and by_id else by_name.get(name, folded.get(name.lower()))
        for name, id_ in ids
    ]


def _renamed(stored: pa.DataType, declared: pa.DataType) -> pa.DataType:
    """A stored type whose fields have the declared names, so that a cast pairs them rightly."""
    if pa.types.is_struct(stored) and pa.types.is_struct(declared):
        return pa.struct(
            (f"\0dropped {j}", field.type)
            if match is None
            else (match.name, _renamed(field.type, match.type))
            for j, (field, match) in enumerate(zip(stored, _matches(stored, declared), strict=True))
        )
    if pa.types.is_map(stored) and pa.types.is_map(declared):
        key = _renamed(stored.key_type, declared.key_type)
        return pa.map_(key, _renamed(stored.item_type, declared.item_type))
    if is_list(stored) and is_list(declared) and stored.value_type.num_fields:
        list_of = pa.large_list if pa.types.is_large_list(stored) else pa.list_
        return list_of(_renamed(stored.value_type, declared.value_type))
    return stored
