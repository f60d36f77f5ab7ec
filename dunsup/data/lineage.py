"""Which files a Dask collection reads, so that `write` never replaces its own input."""

import gc
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from types import FrameType, FunctionType, ModuleType
from typing import Any

from dunsup.data.listing import table_root

_DEAD_ENDS = ("distributed.", "asyncio.", "threading", "logging", "aiobotocore.")


def files_read_by(collection: Any) -> list[str]:
    """The files named anywhere in a collection's graph, and the tables that they make up.

    A graph does not declare its inputs, and one that has been through `delayed` or an array
    holds them only as arguments. So every text in it that can be a path counts.
    """
    texts = set(_texts(dict(collection.__dask_graph__())))
    found = [text for text in texts if "/" in text.strip("/.") or os.path.isfile(text)]
    folders = Counter(table_root(os.path.dirname(path)) for path in found)
    found += [folder for folder, files in folders.items() if folder and files > 1]
    for step in collection.expr.walk() if hasattr(collection, "columns") else ():
        if type(step).__name__.startswith("ReadParquet"):
            found += _texts(step.operand("path"))
    return found


def _texts(start: Any) -> Iterator[str]:
    from pyarrow.dataset import FileFragment

    seen, pending = {id(start)}, [start]
    while pending:
        value = pending.pop()
        if isinstance(value, str | PurePath):
            yield str(value)
        elif isinstance(value, FileFragment):
            yield value.path
        else:
            for child in _children(value):
                if id(child) not in seen:
                    seen.add(id(child))
                    pending.append(child)


def _children(value: Any) -> list[Any]:
    """What a value holds, but for rows of data and what would lead to the whole program."""
    if isinstance(value, FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        paths = [item for item in named if isinstance(item, str | PurePath)]
        return [*paths, *(value.__closure__ or ()), *(value.__defaults__ or ())]
    kind = type(value)
    if isinstance(value, type | ModuleType | FrameType) or hasattr(kind, "shape"):
        return []
    return [] if str(kind.__module__).startswith(_DEAD_ENDS) else gc.get_referents(value)
