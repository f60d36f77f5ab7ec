"""The group that each row is in."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dunsup.data.encode import as_levels, comparable
from dunsup.kernels.jit import Array


def grouped(table: pa.Table, by: Sequence[str]) -> Iterator[tuple[Any, Array]]:
    """Each group's value, which is a tuple for several columns, and its row numbers."""
    columns = {str(j): as_levels(comparable(table[name])) for j, name in enumerate(by)}
    rows = pa.table(columns | {"rows": np.arange(len(table))})
    found = rows.group_by(list(columns), use_threads=False).aggregate([("rows", "list")])
    members = found["rows_list"].combine_chunks()
    keys = zip(*(found[name].to_pylist() for name in columns), strict=True)
    for key, own in zip(
        keys, np.split(members.values.to_numpy(), members.offsets.to_numpy()[1:-1]), strict=False
    ):
        yield key if len(by) > 1 else key[0], own
