"""Models as JSON trees. Decoding builds only the classes named here, and runs nothing else.

The tags below, and the field names of their classes, are the file format: a change to any of
them needs a new format version and a migration.
"""

import dataclasses
import datetime as dt
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.base import Estimator
from dunsup.data.conversion import storable_frame
from dunsup.data.source import label_name
from dunsup.kernels.jit import Array

_CLASSES = {
    "PCA": "dunsup.pca.estimator",
    "Projection": "dunsup.pca.projection",
    "KMeans": "dunsup.kmeans.estimator",
    "Centers": "dunsup.kmeans.centers",
    "GaussianMixture": "dunsup.mixture.estimator",
    "Components": "dunsup.mixture.components",
    "AgglomerativeClustering": "dunsup.pairwise.hierarchies",
    "DivisiveClustering": "dunsup.pairwise.hierarchies",
    "KMedoids": "dunsup.pairwise.medoids",
    "FuzzyClustering": "dunsup.pairwise.fuzzy",
    "Gower": "dunsup.pairwise.gower",
    "Measure": "dunsup.pairwise.fitted_metric",
    "Anchors": "dunsup.pairwise.labelled_points",
    "Memberships": "dunsup.pairwise.fanny",
    "Recipe": "dunsup.prepare.recipe",
    "Pipeline": "sklearn.pipeline",
}

_LABELS = (dt.date, dt.timedelta, np.datetime64, pd.Period, pd.Interval, bytes)


def _class(tag: str) -> Any:
    return getattr(import_module(_CLASSES[tag]), tag)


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
    tag = type(value).__name__
    if tag not in _CLASSES or type(value) is not _class(tag):
        raise TypeError(
            f"A {tag} cannot be saved: a model file holds dunsup's own classes and plain data."
        )
    if tag == "Pipeline":
        return {"type": tag, "fields": named({"steps": value.steps})}
    # A checkpoint's path belongs to one run, and may hold a password.
    names = [field.name for field in dataclasses.fields(value) if field.name != "checkpoint"]
    fields = named({name: getattr(value, name) for name in names})
    state = named(value._saved()) if isinstance(value, Estimator) else {}
    return {"type": tag, "fields": fields, "state": state}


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
    value = _class(tree["type"])(
        **{name: decode(item, fetch) for name, item in tree["fields"].items()}
    )
    if isinstance(value, Estimator):
        value.__dict__.update({name: decode(item, fetch) for name, item in tree["state"].items()})
    return value
