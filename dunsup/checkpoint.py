"""Checkpoints for iterative fits: a journal of what each pass over all rows found.

A fit is a function of its start and its passes' sums. So a resumed fit takes both from the journal,
and reaches the same bits. Another kind of CPU rounds differently, so numbers are matched by
closeness, and not by hash.
"""

import hashlib
import io
import json
import numbers
import os
import posixpath
import zipfile
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from dunsup.data.lineage import check_apart
from dunsup.data.storage import locate, shown, write_whole
from dunsup.engine.merging import Summariser, Together
from dunsup.engine.weighted_rows import Reduce
from dunsup.errors import DataError
from dunsup.kernels.jit import Array
from dunsup.prepare.training import Training
from dunsup.version import __version__

_HEADER = "checkpoint.json"
#: Two CPUs' sums of the same rows agree to this share, and the parameters of a pass to that.
_SAME_DATA, _SAME_PASS = 1e-11, 1e-9
#: The rows whose values, beside the moments of all, identify the data.
_WITNESS_ROWS = 1000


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


def _is_close(a: Any, b: Any, share: float) -> bool:
    """Whether two arrays differ only by rounding."""
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape or "f" not in (a.dtype.kind, b.dtype.kind) or a.dtype != b.dtype:
        return np.array_equal(a, b)
    return bool(np.allclose(a, b, share, share * np.median(np.abs(a)) if a.size else 0.0))


class FullPasses:
    """Makes passes over all rows."""

    def __init__(self, reduce: Reduce) -> None:
        self._reduce = reduce

    def __call__(self, summarise: Summariser) -> Any:
        return self._reduce(summarise)

    def start(self, name: str, arrays: list[Array]) -> list[Array]:
        """The parameters to start from: these, unless an earlier run had its own."""
        return arrays


class _Journal(FullPasses):
    """Passes whose summaries, which are tuples of arrays, are each computed only once."""

    def __init__(self, reduce: Reduce, url: str, options: Any, identity: dict[str, Any]) -> None:
        super().__init__(reduce)
        self._url, self._options, self._count = url.rstrip("/"), options, 0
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
        if other := [n for n, v in identity.items() if not _is_close(stored.get(n), v, _SAME_DATA)]:
            raise DataError(
                f"The checkpoint {shown(url)} was made with other {other[0].partition(':')[0]}, so this fit cannot resume "
                "from it. Remove it, or name a new folder."
            )

    def _read(self, name: str) -> list[Array]:
        """An entry's arrays. A damaged one has none, and only costs its pass."""
        if name in self._present:
            content = io.BytesIO(self._filesystem.cat_file(f"{self._path}/{name}"))
            with suppress(zipfile.BadZipFile, ValueError, EOFError), np.load(content) as arrays:
                return list(arrays.values())
        return []

    def _write(self, name: str, arrays: list[Array]) -> None:
        np.savez(content := io.BytesIO(), *arrays)
        write_whole(f"{self._url}/{name}", content.getvalue(), self._options)

    def start(self, name: str, arrays: list[Array]) -> list[Array]:
        if not (earlier := self._read(f"{name}.start")):
            self._write(f"{name}.start", arrays)
        return earlier or arrays

    def __call__(self, summarise: Summariser) -> Any:
        if not isinstance(summarise, Together):
            return self._reduce(summarise)
        self._count += 1
        name, steps = f"pass-{self._count}.npz", summarise.summarisers
        given = [value for step in steps for value in getattr(step, "parameters")]  # noqa: B009
        found = self._read(name)
        if len(found) == len(given) + len(steps) and all(
            _is_close(a, b, _SAME_PASS) for a, b in zip(given, found, strict=False)
        ):
            return tuple(found[len(given) :])
        summary = self._reduce(summarise)
        self._write(name, [*given, *summary])
        return summary


def full_passes(estimator: Any, training: Training, label: str) -> FullPasses:
    """The passes of a training, through the estimator's checkpoint if it has one."""
    reduce = partial(training.rows.reduce, label=label)
    if estimator.checkpoint is None:
        return FullPasses(reduce)
    if not isinstance(estimator.random_state, numbers.Integral):
        raise ValueError(
            "A checkpoint needs a whole number as random_state, so that a fit can be repeated."
        )
    url, seen = os.fspath(estimator.checkpoint), training.moments
    check_apart(url, training.source.locations())
    parameters = [item for item in estimator.get_params().items() if item[0] != "checkpoint"]
    witnesses, spread = training.sample(_WITNESS_ROWS).rows.values, np.sqrt(seen.variance)
    identity = {
        "versions of dunsup": __version__,
        "parameters": _digest(type(estimator).__name__, parameters),
        "data: layout": _digest(training.passes.lengths, training.recipe.names),
        "data: weight": float(seen.weight),
        "data: spreads": spread.tolist(),
        # Each is offset from 0, where rounding would be a large share.
        "data: means": (seen.mean + np.abs(seen.mean) / 2 + spread).tolist(),
        "data: order": (
            np.arange(len(witnesses)) @ abs(getattr(witnesses, "csr", witnesses).astype(float))
        ).tolist(),
    }
    return _Journal(reduce, url, training.source.options_for(url), identity)
