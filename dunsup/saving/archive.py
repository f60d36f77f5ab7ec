"""`save` and `load`."""

import io
import json
import math
import os
import posixpath
import zipfile
import zlib
from typing import Any

import numpy as np
from numpy.lib import format as npy
from sklearn.utils.validation import check_is_fitted

from dunsup.base import estimators_of
from dunsup.data.commits import MODEL, ROWS, finish_commits_in
from dunsup.data.storage import locate, shown, write_whole
from dunsup.errors import ModelFileError
from dunsup.groups.estimator import PerGroup
from dunsup.kernels.jit import Array
from dunsup.saving.codec import decode, encode
from dunsup.saving.migrations import migrated
from dunsup.version import __version__

FORMAT_VERSION = 2
#: The most bytes that a model may unpack to.
MOST_BYTES = 4 << 30
_HEADER = "model.json"


def save(
    model: Any, path: str | os.PathLike[str], storage_options: dict[str, Any] | None = None
) -> None:
    """Save a fitted estimator, or a Pipeline of them, as one file that later releases will open.

    The file holds no pickle, no credentials and no path. If saving fails, a file that was
    already at `path` stays whole.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        A Pipeline may have any number of steps.
    path : path or URL
        The file. Its folder is made if need be.
    storage_options : dict, optional
        Passed to fsspec, for example an endpoint and keys.

    Examples
    --------
    >>> import dunsup as du, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     du.save(du.KMeans(2).fit([[0.0], [1.0], [9.0]]), f"{folder}/model.dunsup")
    ...     du.load(f"{folder}/model.dunsup").predict([[8.0]])
    array([1], dtype=int32)
    """
    write_whole(path, packed(model), storage_options)


def packed(model: Any) -> bytes:
    """The content of a model's file."""
    _estimators_in(model)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def add(name: str, content: bytes) -> str:
            # With no date in it, the same model always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
            return name

        def keep(array: Array) -> str:
            np.save(content := io.BytesIO(), array, allow_pickle=False)
            return add(f"arrays/{len(archive.filelist)}.npy", content.getvalue())

        header = {"format": "dunsup", "format_version": FORMAT_VERSION, "written_by": __version__}
        add(_HEADER, json.dumps(header | {"model": encode(model, keep)}, allow_nan=False).encode())
        _check_size(archive, "The model")
    return buffer.getvalue()


def _estimators_in(model: Any) -> list[Any]:
    if not isinstance(model, PerGroup):
        return estimators_of(model)
    check_is_fitted(model)
    return [each for own in model.models_.values() for each in estimators_of(own)]


def _check_size(archive: zipfile.ZipFile, what: str) -> None:
    if (size := sum(member.file_size for member in archive.filelist)) > MOST_BYTES:
        raise ModelFileError(
            f"{what} unpacks to {size / 2**30:,.1f} GiB, and the limit is {MOST_BYTES >> 30} GiB."
        )


def load(path: str | os.PathLike[str], storage_options: dict[str, Any] | None = None) -> Any:
    """Open a file from `save`. Loading runs no code from the file.

    Raises `ModelFileError` if the file is damaged, is no model, or comes from a newer dunsup.

    Parameters
    ----------
    path : path or URL
        The file.
    storage_options : dict, optional
        Passed to fsspec, for example an endpoint and keys.

    Examples
    --------
    >>> import dunsup as du
    >>> model = du.load("segments.dunsup")  # doctest: +SKIP
    """
    filesystem, target = locate(path, storage_options)
    name = shown(os.fspath(path))
    if posixpath.basename(target) == MODEL:  # a command may have died while it replaced this
        finish_commits_in(filesystem, f"{posixpath.dirname(target)}/{ROWS}")
    if not filesystem.isfile(target):
        raise FileNotFoundError(f"No model file at {name}.")
    with filesystem.open(target) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _unpacked(archive, name)
        except ModelFileError:
            raise
        except _DAMAGE as error:
            raise ModelFileError(
                f"{name} is damaged, or is not a dunsup model ({type(error).__name__}: {error}). "
                "Restore it, or save the model again."
            ) from None


# What zipfile, json, NumPy and `decode` raise on bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
)


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """NumPy allocates what a header asks for, so the header is checked against the size first."""
    with archive.open(member) as file:
        is_first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"the header of {member.filename!r:.100} does not match its size")
        file.seek(0)
        return np.asarray(npy.read_array(file, allow_pickle=False))


def _unpacked(archive: zipfile.ZipFile, name: str) -> Any:
    _check_size(archive, name)
    header = json.loads(archive.read(_HEADER))
    if header["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {header['format_version']}, from a newer dunsup "
            f"({header.get('written_by')}). This one reads up to version {FORMAT_VERSION}: upgrade it."
        )

    unread = {member.filename: member for member in archive.filelist}

    def fetch(member: str) -> Array:
        if member not in unread:  # or a small file could ask for any amount of memory
            raise ValueError(f"the array {member!r:.100} is missing, or is named twice")
        return _array(archive, unread.pop(member))

    model = decode(migrated(header["model"], header["format_version"]), fetch)
    for estimator in _estimators_in(model):
        estimator._check_loaded()
    return model
