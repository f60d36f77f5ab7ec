"""File systems, through fsspec."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dunsup.errors import DataError


def shown(url: str) -> str:
    """A URL without the password or the signed query that it may carry."""
    return (
        re.sub(r"\?[^/]*=.*", "", re.sub(r"://([^/]*|[^/:]*:.*)@", "://", url))
        if "://" in url
        else url
    )


def locate(
    url: str | os.PathLike[str], options: dict[str, Any] | None
) -> tuple[AbstractFileSystem, str]:
    """The file system of a path or URL, and the absolute path in it."""
    url = os.fspath(url)
    if "://" not in url:  # so that "::" in a local name is not read as a chain of protocols
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(url)).replace(os.sep, "/")
    if re.match(r"(s3a?|gc?s)://[^/]*:.*@", url):
        raise DataError(
            "A bucket's URL cannot carry keys. Put them in storage_options, or in the environment."
        )
    try:
        filesystem, path = url_to_fs(url, **(options or {}))
    except ImportError as error:
        extra = ' Install dunsup with its "s3" extra.' if url.startswith("s3") else ""
        raise ImportError(f"Cannot open {shown(url)}: {error}.{extra}") from None
    filesystem.invalidate_cache()  # fsspec reuses file systems, and with them stale listings
    return filesystem, path.rstrip("/") or "/"


def is_local(filesystem: AbstractFileSystem) -> bool:
    """Whether paths in it are this machine's own."""
    return isinstance(filesystem, LocalFileSystem)


def version_of(info: dict[str, Any]) -> tuple[int, str]:
    """A file's size, and a mark that changes when the file does."""
    mark = next((info[key] for key in ("ETag", "etag", "generation", "mtime") if key in info), "")
    return info["size"], str(mark)


@contextmanager
def written_after(
    url: str | os.PathLike[str], content: bytes, options: dict[str, Any] | None = None
) -> Iterator[None]:
    """Write one file, which appears whole, and only if the `with` block succeeds too."""
    filesystem, target = locate(url, options)
    if not is_local(filesystem):  # an object appears whole or not at all
        yield
        filesystem.pipe_file(target, content)
        return
    if os.path.isdir(target):
        raise IsADirectoryError(f"{target} is a folder. Name a file in it.")
    folder = os.path.dirname(target)
    is_new, draft = not os.path.isdir(folder), f"{folder}/.{uuid.uuid4().hex[:12]}.tmp"
    try:
        os.makedirs(folder, exist_ok=True)
        filesystem.pipe_file(draft, content)
        yield
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.remove(draft)
        if is_new:
            with suppress(OSError):  # it stays if anything is in it
                os.rmdir(folder)


def write_whole(
    url: str | os.PathLike[str], content: bytes, options: dict[str, Any] | None
) -> None:
    """Write one file. If that fails, a file that was already there stays as it was."""
    with written_after(url, content, options):
        pass
