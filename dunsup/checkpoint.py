"""Checkpoints for iterative fits: a journal of what each pass over all rows found.

A fit is a function of its seed and its passes' sums. So a resumed fit repeats its cheap start,
reads the sums that are in the journal, and reaches the same bits.
"""

import hashlib
import io
import json
import numbers
import os
import posixpath
import zipfile
from functools import partial
from typing import Any

import numpy as np

from dunsup.data.lineage import check_apart
from dunsup.data.storage import locate, shown, write_whole
from dunsup.engine.merging import Summariser
from dunsup.engine.points import Reduce
from dunsup.errors import DataError
from dunsup.prepare.training import Training
from dunsup.version import __version__

_HEADER = "checkpoint.json"


def _digest(*values: Any) -> str:
    """A hash of parameters and arrays, by value."""
    found = hashlib.sha256()
    for value in values:
        if isinstance(value, list | tuple):
            value = _digest(*value)
        elif hasattr(value, "__array__"):
            array = np.asarray(value)
            value = (
                array.tolist()
                if array.dtype == object
                else hashlib.sha256(array.tobytes()).hexdigest()
            )
        found.update(repr(value).encode() + b"\0")
    return found.hexdigest()


class _Journal:
    """A `Reduce` whose summaries, which are tuples of arrays, are each computed only once."""

    def __init__(self, reduce: Reduce, url: str, options: Any, identity: dict[str, str]) -> None:
        self._reduce, self._url, self._options = reduce, url.rstrip("/"), options
        self._filesystem, self._path = filesystem, path = locate(url, options)
        names = (
            [posixpath.basename(name) for name in filesystem.ls(path, detail=False)]
            if filesystem.exists(path)
            else []
        )
        self._present = {name for name in names if not name.startswith(".")}
        if not self._present:
            write_whole(f"{self._url}/{_HEADER}", json.dumps(identity).encode(), options)
            return
        try:
            stored = dict(json.loads(filesystem.cat_file(f"{path}/{_HEADER}")))
        except (OSError, ValueError, TypeError):
            raise DataError(
                f"{shown(url)} is not a dunsup checkpoint, or is damaged. Name a new folder."
            ) from None
        if other := [name for name, value in identity.items() if stored.get(name) != value]:
            raise DataError(
                f"The checkpoint {shown(url)} was made with other {other[0]}, so this fit cannot resume "
                "from it. Remove it, or name a new folder."
            )

    def __call__(self, summarise: Summariser) -> Any:
        steps = getattr(summarise, "summarisers", None)
        if steps is None:
            return self._reduce(summarise)
        name = f"{_digest(*(list(vars(step).values()) for step in steps))[:32]}.npz"
        if name in self._present:
            try:
                with np.load(
                    io.BytesIO(self._filesystem.cat_file(f"{self._path}/{name}"))
                ) as arrays:
                    return tuple(arrays[f"arr_{j}"] for j in range(len(steps)))
            except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
                pass  # a damaged entry only costs its pass
        summary = self._reduce(summarise)
        np.savez(content := io.BytesIO(), *summary)
        write_whole(f"{self._url}/{name}", content.getvalue(), self._options)
        return summary


def full_passes(estimator: Any, training: Training, label: str) -> Reduce:
    """The passes of a surveyed training, through the estimator's checkpoint if it has one."""
    reduce = partial(training.rows.reduce, label=label)
    if estimator.checkpoint is None:
        return reduce
    if not isinstance(estimator.random_state, numbers.Integral):
        raise ValueError(
            "A checkpoint needs a whole number as random_state, so that a fit can be repeated."
        )
    url, seen = os.fspath(estimator.checkpoint), training.moments
    check_apart(url, training.source.locations())
    parameters = [item for item in estimator.get_params().items() if item[0] != "checkpoint"]
    rows = training.rows.lengths, training.recipe.names, training.sample(1000).values
    identity = {
        "versions of dunsup": __version__,
        "parameters": _digest(type(estimator).__name__, parameters),
        "data": _digest(rows, seen.weight, seen.mean, seen.squares),
    }
    return _Journal(reduce, url, training.source.options_for(url), identity)
