"""A Delta table as the target of a `write`: workers write the parts, and one commit publishes them."""

import json
import posixpath
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import types

from dunsup.data.commits import remove_files, signals_deferred
from dunsup.data.files import DELTA_PART_SUFFIX, File, is_hidden
from dunsup.data.formats.delta import (
    DELTA_LOG,
    delta_files,
    delta_location,
    open_table,
    using_deltalake,
)
from dunsup.data.kinds import is_bytes, is_text, map_fields, storage_type, value_type
from dunsup.data.output import Target
from dunsup.data.parts import Part, PartWriter
from dunsup.data.storage import entries, is_local, make_folder
from dunsup.errors import DataError

_SIGNED = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}
#: Each try follows another writer's commit to other partitions.
_MOST_TRIES = 20


def _delta_type(type_: pa.DataType) -> pa.DataType:
    """The nearest of Delta's types that holds every value."""
    type_ = storage_type(value_type(type_))
    if types.is_nested(type_):
        return map_fields(
            type_, lambda field: pa.field(field.name, _delta_type(field.type), field.nullable)
        )
    if types.is_unsigned_integer(type_):
        return _SIGNED[type_.bit_width]
    if types.is_timestamp(type_):
        return pa.timestamp("us", type_.tz and "UTC")
    if types.is_date(type_):
        return pa.date32()
    if is_bytes(type_) or types.is_fixed_size_binary(type_):
        return pa.binary()
    if types.is_decimal(type_):
        fits = 0 <= type_.scale <= type_.precision <= 38
        return pa.decimal128(type_.precision, type_.scale) if fits else pa.string()
    if is_text(type_) or types.is_temporal(type_) or types.is_null(type_):
        return pa.string()
    return pa.float32() if types.is_float16(type_) else type_


def _spelled(keys: dict[str, str | None], schema: pa.Schema) -> dict[str, str | None]:
    """Partition values for the log, where a time in UTC has a T between its date and its clock."""
    return {
        name: text.replace(" ", "T")
        if text and getattr(schema.field(name).type, "tz", None)
        else text
        for name, text in keys.items()
    }


class DeltaTarget(Target):
    """Old rows stay in earlier versions of the table, until it is vacuumed."""

    def _inspect(self) -> None:
        with using_deltalake(self._path, "write"):
            self._table, self._old = self._latest()
        self._is_committed = False
        if self._table is None:
            if any(not is_hidden(name) for name in self._present()):
                raise FileExistsError(
                    f"{self._name} holds files, and is no Delta table. Choose another folder."
                )
            return
        if self._old and not self._overwrite:
            raise self._not_empty()
        metadata = self._table.metadata()
        if tuple(metadata.partition_columns) != self.partition_by:
            raise DataError(
                f"The Delta table {self._name} is partitioned by {metadata.partition_columns}, and not "
                f"by {list(self.partition_by)}. Use the same partition_by, or another folder."
            )
        fields = self._table.schema().fields
        if self._old and self._overwrite == "partitions":
            self.columns = [field.name for field in fields]
        is_mapped = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        has_rules = any(
            name.startswith("delta.constraints.") for name in metadata.configuration
        ) or any(
            not field.nullable or any(key.startswith("delta.") for key in field.metadata)
            for field in fields
        )
        if is_mapped or has_rules:
            raise DataError(
                f"The Delta table {self._name} has column mapping, constraints or generated columns, "
                "which dunsup does not keep up. Write to another table, and merge from that."
            )

    def _latest(self) -> tuple[Any, list[File]]:
        filesystem, path = self._filesystem, self._path
        filesystem.invalidate_cache()
        if not any(name[0].isdigit() for name in entries(filesystem, f"{path}/{DELTA_LOG}")):
            return None, []
        table = open_table(filesystem, path)
        return table, delta_files(table, filesystem, path, path, False)

    def stored_type(self, type_: pa.DataType) -> pa.DataType:
        return _delta_type(super().stored_type(type_))

    def _writer(self) -> PartWriter:
        if len({name.lower() for name in self._schema.names}) < len(self._schema):
            raise DataError(
                "Delta's column names must differ by more than their case. Rename them."
            )
        make_folder(self._filesystem, self._path)
        place, suffix = partial(posixpath.join, self._path), self._id + DELTA_PART_SUFFIX
        return PartWriter(self._filesystem, self._path, place, suffix, self.partition_by)

    def commit(self, parts: Sequence[Part], beside: dict[str, bytes | None]) -> None:
        with signals_deferred(), using_deltalake(self._path, "write") as deltalake:
            for _ in range(_MOST_TRIES):
                # A commit whose answer is lost may still have happened, so its parts must stay.
                self._is_committed = True
                if self._attempt(deltalake, parts):
                    break
            else:
                self._is_committed = False
                raise self._rival()
            for name, content in beside.items():
                path = f"{posixpath.dirname(self._path)}/{name}"
                if content is None:
                    remove_files(self._filesystem, [path])
                else:
                    self._filesystem.pipe_file(path, content)

    def _attempt(self, deltalake: Any, parts: Sequence[Part]) -> bool:
        """Commit as the very next version, if nobody has changed what this write replaces."""
        from deltalake.transaction import (
            AddAction,
            CommitProperties,
            RemoveAction,
            create_table_with_add_actions,
        )

        values = [dict(zip(self.partition_by, part.keys, strict=True)) for part in parts]
        scopes = set(map(self._scope, values))
        table, files = self._latest()
        if any(file.path.endswith(self._id + DELTA_PART_SUFFIX) for file in files):
            return True
        self._is_committed = False
        old, now = (
            [f for f in each if self._scope(f.keys) in scopes] for each in (self._old, files)
        )
        if {file.path for file in now} != {file.path for file in old}:
            raise self._rival()
        moment, replaces_all = int(time.time() * 1000), len(now) == len(files)
        actions: list[Any] = [
            AddAction(
                part.name,
                part.size,
                _spelled(own, self._schema),
                moment,
                True,
                json.dumps({"numRecords": part.rows}),
            )
            for part, own in zip(parts, values, strict=True)
        ]
        if not replaces_all:
            self._check_schema(pa.schema(table.schema().to_arrow()), self._schema)
            if any(file.deleted or not file.path.startswith(f"{self._path}/") for file in now):
                raise DataError(
                    f"The partitions to replace in {self._name} have deletion vectors or cloned files, which "
                    "deltalake cannot remove. Run OPTIMIZE on them first, or pass overwrite=True."
                )
            start = len(self._path) + 1
            actions += [
                RemoveAction(f.path[start:], True, moment, f.size, _spelled(f.keys, self._schema))
                for f in now
            ]
        schema, keys = deltalake.Schema.from_arrow(self._schema), list(self.partition_by)
        once = CommitProperties(max_commit_retries=0)
        self._is_committed = True
        try:
            if table is None:
                url, options = delta_location(self._filesystem, self._path)
                create_table_with_add_actions(
                    url,
                    schema,
                    actions,
                    "error",
                    keys,
                    storage_options=options,
                    commit_properties=once,
                )
            else:
                mode = "overwrite" if replaces_all else "append"
                table.create_write_transaction(actions, mode, schema, keys, commit_properties=once)
        except deltalake.exceptions.DeltaError:
            latest, _ = self._latest()
            if (latest and latest.version()) == (table and table.version()):
                self._is_committed = False
                raise
            return False
        return True

    def end(self) -> None:
        if not self._is_committed:
            ours = [n for n in self._present() if n.endswith(self._id + DELTA_PART_SUFFIX)]
            remove_files(self._filesystem, [f"{self._path}/{name}" for name in ours])
            for name in ours if is_local(self._filesystem) else ():
                while name := posixpath.dirname(name):
                    with suppress(OSError):  # a folder that still holds something stays
                        self._filesystem.rmdir(f"{self._path}/{name}")
        super().end()
