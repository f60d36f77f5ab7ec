"""The target of a `write`: what may be replaced in it, without ever losing or doubling rows.

The names of the parts mark them as dunsup's own, and nothing without that mark is ever removed.
"""

import os
import posixpath
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dunsup.data.commits import (
    PART,
    STAGING,
    Commit,
    Plan,
    finish_commits,
    is_commit,
    remove_files,
    staged_path,
)
from dunsup.data.conversion import storable_type
from dunsup.data.files import folder_keys, is_hidden
from dunsup.data.kinds import value_type
from dunsup.data.lineage import check_apart
from dunsup.data.parts import Part, PartWriter, check_distinct_folders
from dunsup.data.promotion import common_type
from dunsup.data.storage import (
    entries,
    is_local,
    is_object_store,
    locate,
    make_folder,
    read_range,
    shown,
)
from dunsup.errors import DataError, check_choice, listed


class Target(ABC):
    """The target of one `write`. Making one checks the target, and changes nothing."""

    #: The columns of the rows that are there, if some may stay.
    columns: list[str] | None = None

    def __init__(
        self,
        url: str,
        inputs: Iterable[str],
        overwrite: bool | str = False,
        partition_by: Sequence[str] = (),
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        check_choice("overwrite", overwrite, [False, True, "partitions"])
        self.partition_by, self._overwrite, self._name = tuple(partition_by), overwrite, shown(url)
        if overwrite == "partitions" and not partition_by:
            raise ValueError("overwrite='partitions' needs partition_by.")
        check_apart(url, inputs)
        self._filesystem, self._path = filesystem, path = locate(url, storage_options)
        self._id = uuid.uuid4().hex[:12]
        self._existed = not is_object_store(filesystem) and filesystem.exists(path)
        if filesystem.isfile(path):
            raise FileExistsError(f"{self._name} is a file, and the output is a folder.")
        self._inspect()

    @abstractmethod
    def _inspect(self) -> None:
        """Note what the target holds, and refuse what may not be replaced."""

    def stored_type(self, type_: pa.DataType) -> pa.DataType:
        """The type that a column has in this format."""
        return storable_type(type_)

    def begin(self, schema: pa.Schema, results: Collection[str]) -> PartWriter:
        """Get ready for rows of this schema, in which the model gives the `results`."""
        self._schema = schema
        # A row's result can change from run to run, so only its own keys say what it replaces.
        self._input_keys = [key for key in self.partition_by if key not in results]
        if self._overwrite == "partitions" and not self._input_keys:
            raise DataError(
                "overwrite='partitions' needs a column of the input in partition_by, such as the "
                "month, to say which of the old rows these ones replace."
            )
        return self._writer()

    @abstractmethod
    def _writer(self) -> PartWriter:
        """Make the folder that the parts go to."""

    @abstractmethod
    def commit(self, parts: Sequence[Part], beside: dict[str, bytes | None]) -> None:
        """Publish the parts, and write or remove the files `beside` the folder."""

    def check_no_rival(self) -> None:  # noqa: B027
        """After a failure: raise if another writer's commit was its cause."""

    def end(self) -> None:
        """Remove what was not committed, and the folder too if it was made for nothing."""
        if not self._existed and is_local(self._filesystem):
            with suppress(OSError):
                os.rmdir(self._path)

    def _present(self) -> list[str]:
        """Every file in the folder, by its path from there."""
        filesystem, path = self._filesystem, self._path
        filesystem.invalidate_cache()
        try:
            found = filesystem.find(path)
        except FileNotFoundError:
            return []
        if finish_commits(filesystem, filter(is_commit, found)):
            return self._present()
        return [name[len(path) + 1 :] for name in found if name.startswith(f"{path}/")]

    def _not_empty(self) -> FileExistsError:
        return FileExistsError(
            f"{self._name} is not empty. Pass overwrite=True to replace what dunsup wrote there."
        )

    def _rival(self) -> FileExistsError:
        return FileExistsError(
            f"Another writer changed {self._name} while this one ran, so nothing was written. "
            "Check that one's output, and write again to replace it."
        )

    def _scope(self, keys: dict[str, str | None]) -> tuple[str | None, ...]:
        """What says whether a new part replaces an old one."""
        replaces_some = self._overwrite == "partitions"
        return tuple(keys.get(key) or None for key in self._input_keys if replaces_some)

    def _check_keys(self, keys: Iterable[str], example: str) -> None:
        if self._overwrite == "partitions" and tuple(keys) != self.partition_by:
            raise DataError(
                f"{self._name} is not partitioned by {list(self.partition_by)} ({example}). "
                "Use the same partition_by, or overwrite=True to replace it all."
            )

    def _check_schema(self, old: pa.Schema, new: pa.Schema) -> None:
        """Readers take a table's columns from one file, and would drop or misread the others'."""

        def columns(schema: pa.Schema) -> dict[str, Any]:
            return {field.name: common_type([value_type(field.type)]) for field in schema}

        before, now = columns(old), columns(new)
        if changes := [
            f"{name!r} was {before.get(name, 'absent')} and is {now.get(name, 'absent')}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]:
            raise DataError(
                f"The partitions that would stay in {self._name} have another schema: {listed(changes, 4)}. "
                "Write the same columns, or pass overwrite=True to replace it all."
            )


class ParquetTarget(Target):
    """A folder of Parquet files. Parts are staged, and moved in only when all are there."""

    def _inspect(self) -> None:
        filesystem, present = self._filesystem, self._present()
        if any(name.startswith(("_delta_log/", "_spark_metadata/")) for name in present):
            raise FileExistsError(
                f"{self._name} is a table with a log, which would not list these files. Choose "
                "another folder, or for a Delta table pass format='delta'."
            )
        visible = [name for name in present if not is_hidden(name)]
        self._old = _parts(visible)
        if visible and not self._overwrite:
            raise self._not_empty()
        for name in set(visible) - self._old:
            if read_range(filesystem, f"{self._path}/{name}", 0, 4) == b"PAR1":
                raise FileExistsError(
                    f"{self._name} holds Parquet files that dunsup did not write, such as {name}. It "
                    "will not remove them, nor mix its rows with theirs. Choose another folder."
                )
        for name in self._old:
            self._check_keys(folder_keys(name), f"it holds {name}")
        if self._old and self._overwrite == "partitions":
            self.columns = self._schema_of(min(self._old)).names
        self._staging = f"{self._path}/_dunsup-{self._id}"
        self._abandoned: set[str] = set()
        self._is_committed = False

    def _schema_of(self, name: str) -> pa.Schema:
        with self._filesystem.open(f"{self._path}/{name}") as file:
            return pq.read_schema(file)

    def _writer(self) -> PartWriter:
        make_folder(self._filesystem, self._staging)
        place, suffix = partial(staged_path, self._staging), f"{self._id}.dunsup.parquet"
        return PartWriter(self._filesystem, self._staging, place, suffix, self.partition_by)

    def commit(self, parts: Sequence[Part], beside: dict[str, bytes | None]) -> None:
        filesystem, added = self._filesystem, [part.name for part in parts]
        check_distinct_folders(filesystem, [*added, *self._old])
        scopes = {self._scope(folder_keys(name)) for name in added}

        def replaced(names: set[str]) -> set[str]:
            return {name for name in names if self._scope(folder_keys(name)) in scopes}

        def check() -> None:
            present = self._present()
            if replaced(now := _parts(present)) != replaced(self._old):
                raise self._rival()
            staged = {f"{self._path}/{name}" for name in present}
            if not staged >= {staged_path(self._staging, name) for name in added}:
                raise self._rival()
            for name in sorted(now - replaced(now))[:1]:
                self._check_keys(folder_keys(name), f"it holds {name}")
                stored = pa.schema(
                    field for field in self._schema if field.name not in self.partition_by
                )
                self._check_schema(self._schema_of(name), _as_read(stored))
            # Whoever is still writing must fail now, unless it is to other partitions.
            if self._overwrite != "partitions":
                names = {name.partition("/")[0] for name in present}
                names |= (
                    set() if is_object_store(filesystem) else set(entries(filesystem, self._path))
                )
                self._abandoned = {f"{self._path}/{n}" for n in names if STAGING.fullmatch(n)}

        for name, content in beside.items():
            if content is not None:
                filesystem.pipe_file(staged_path(self._staging, name), content)
        is_written = {name: content is not None for name, content in beside.items()}
        plan = Plan(added, sorted(replaced(self._old)), is_written)
        Commit(filesystem, self._staging, plan).run(check)
        self._is_committed = True

    def check_no_rival(self) -> None:
        if self._overwrite != "partitions" and _parts(self._present()) != self._old:
            raise self._rival() from None

    def end(self) -> None:
        filesystem = self._filesystem
        filesystem.invalidate_cache()
        if not self._is_committed and filesystem.exists(f"{self._staging}.commit"):
            return  # the next reader or writer finishes it
        for folder in self._abandoned - {self._staging} if self._is_committed else [self._staging]:
            with suppress(OSError):
                remove_files(filesystem, filesystem.find(folder))
                if not is_object_store(filesystem):
                    filesystem.rmdir(folder)
        super().end()


def _parts(names: Iterable[str]) -> set[str]:
    return {n for n in names if PART.fullmatch(posixpath.basename(n)) and not is_hidden(n)}


def _as_read(schema: pa.Schema) -> pa.Schema:
    """The schema that a file written with this one gives back."""
    pq.write_table(schema.empty_table(), sink := pa.BufferOutputStream())
    return pq.read_schema(pa.BufferReader(sink.getvalue()))
