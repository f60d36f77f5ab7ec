"""Models as JSON trees. Decoding builds only classes that declare a layout, and runs nothing else."""

import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import dunsup
from dunsup.data.conversion import storable_frame
from dunsup.data.source import label_name
from dunsup.kernels.jit import Array
from dunsup.stored import CLASSES, LAYOUTS

_LABELS = (dt.date, dt.timedelta, np.datetime64, pd.Period, pd.Interval, bytes)


def _class(tag: str) -> Any:
    if tag not in CLASSES and tag in dir(dunsup):
        getattr(dunsup, tag)  # loading an estimator declares it, and all that it holds
    if tag not in CLASSES:
        raise LookupError(f"it holds a {tag!r:.100}; if that is your own class, import it first")
    return CLASSES[tag]


def encode(value: Any, keep: Callable[[Array], str]) -> Any:
    """A JSON tree. Numeric arrays go to `keep`, which returns a name for each."""

    def each(items: Any) -> list[Any]:
        return [encode(item, keep) for item in items]

    def named(items: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(items, each(items.values()), strict=True))

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"type": "float", "text": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # like None, it gives other draws at each fit
    if isinstance(value, _LABELS):  # a column's label, which names it just as well as text
        return label_name(value)
    if isinstance(value, list | pd.Index | pd.Series | set):
        return each(value)
    if isinstance(value, tuple | range):
        return {"type": "tuple", "items": each(value)}
    if isinstance(value, Mapping):
        return {"type": "dict", "keys": each(value), "values": each(value.values())}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            return {"type": "array", "file": keep(value)}
        return {
            "type": "objects",
            "items": each(value if value.dtype.kind == "M" else value.tolist()),
        }
    if isinstance(value, pa.Array):
        return {"type": "levels", "of": str(value.type), "items": each(value.to_pylist())}
    if isinstance(value, pd.DataFrame):
        return {"type": "frame", "file": keep(_frame_bytes(value))}
    if type(value) not in LAYOUTS:
        from sklearn.pipeline import Pipeline

        if type(value) is Pipeline:
            return {"type": "Pipeline", "fields": named({"steps": value.steps})}
        raise TypeError(
            f"A {type(value).__name__} cannot be saved: a model file holds dunsup's own classes "
            "and plain data."
        )
    tag, fields = LAYOUTS[type(value)]
    if fields is not None:
        return {"type": tag, "fields": named({k: getattr(value, n) for k, n in fields.items()})}
    parameters = value.get_params(deep=False)
    parameters.pop("checkpoint", None)  # its path belongs to one run, and may hold a password
    return {"type": tag, "fields": named(parameters), "state": named(value._saved())}


def _frame_bytes(frame: pd.DataFrame) -> Array:
    return np.frombuffer(storable_frame(frame).to_parquet(), np.uint8)


def decode(tree: Any, fetch: Callable[[str], Array]) -> Any:
    """The inverse of `encode`. A malformed tree raises KeyError, TypeError or ValueError."""
    if isinstance(tree, list):
        return [decode(item, fetch) for item in tree]
    if not isinstance(tree, dict):
        return tree
    match tree["type"]:
        case "float":
            return float(tree["text"])
        case "tuple":
            return tuple(decode(tree["items"], fetch))
        case "dict":
            return dict(
                zip(decode(tree["keys"], fetch), decode(tree["values"], fetch), strict=True)
            )
        case "array":
            return fetch(tree["file"])
        case "objects":
            return np.array(decode(tree["items"], fetch), object)
        case "levels":
            return pa.array(decode(tree["items"], fetch), pa.type_for_alias(tree["of"]))
        case "frame":
            return pd.read_parquet(pa.BufferReader(fetch(tree["file"])))
        case "Pipeline":
            from sklearn.pipeline import Pipeline

            return Pipeline(decode(tree["fields"]["steps"], fetch))
    cls = _class(tree["type"])
    fields = LAYOUTS[cls].fields or {}
    value = cls(**{fields.get(k, k): decode(item, fetch) for k, item in tree["fields"].items()})
    if hasattr(value, "_restore"):
        value._restore({key: decode(item, fetch) for key, item in tree["state"].items()})
    return value
