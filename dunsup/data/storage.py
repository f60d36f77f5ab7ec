"""File systems, through fsspec."""

import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dunsup.engine.threads import Pool, pool
from dunsup.errors import DataError

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Requests in flight at once. A store answers each in tens of milliseconds, however many there are.
CONCURRENT_REQUESTS = 64
_QUERY = re.compile(r"\?[^/]*=.*")


def shown(url: str) -> str:
    """A URL without the password or the signed query that it may carry."""
    if "://" not in url:
        return url
    return _QUERY.sub("", re.sub(r"://([^/?]*|[^/:]*:[^?]*)@", "://", url))


def with_slashes(path: str) -> str:
    """A local path as fsspec spells it, which on Windows is without backslashes."""
    return path.replace(os.sep, "/")


def path_of(url: str) -> str:
    """The path in a `file:` URL, however many slashes its writer put. Other text stays as it is."""
    if not url.startswith("file:"):
        return url
    path = re.sub(r"^file:(//(localhost)?(?=/))?", "", url)  # a share keeps its //host
    return re.sub(r"^/+(?=[A-Za-z]:)", "", path) if os.name == "nt" else path


def locate(
    url: str | os.PathLike[str], options: dict[str, Any] | None
) -> tuple[AbstractFileSystem, str]:
    """The file system of a path or URL, and the absolute path in it."""
    url, options = os.fspath(url), dict(options or {})
    if "://" not in url:  # so that "::" in a local name is not read as a chain of protocols
        return LocalFileSystem(), with_slashes(os.path.abspath(os.path.expanduser(url)))
    if re.match(r"(s3a?|gc?s)://[^/]*:.*@", url):
        raise DataError(
            "A bucket's URL cannot carry keys. Put them in storage_options, or in the environment."
        )
    if re.match(r"s3a?://", url):  # botocore would open only ten connections
        given = (fsspec.config.conf.get("s3", {}) | options).get("config_kwargs") or {}
        options["config_kwargs"] = {"max_pool_connections": CONCURRENT_REQUESTS} | given
    if is_signed(url):  # a signature covers the URL as it is spelt
        options.setdefault("encoded", True)
    try:
        filesystem, path = url_to_fs(url, **options)
    except ImportError as error:
        extra = ' Install dunsup with its "s3" extra.' if url.startswith(("s3", "http")) else ""
        raise ImportError(f"Cannot open {shown(url)}: {error}.{extra}") from None
    filesystem.invalidate_cache()  # fsspec reuses file systems, and with them stale listings
    return filesystem, path.rstrip("/") or "/"


def is_web(url: str) -> bool:
    """Whether this is an HTTP address."""
    return url.startswith(("http://", "https://"))


def is_signed(url: str) -> bool:
    """Whether this is an HTTP address with a query, which may be a secret."""
    return is_web(url) and bool(_QUERY.search(url))


def is_local(filesystem: AbstractFileSystem) -> bool:
    """Whether paths in it are this machine's own."""
    return isinstance(filesystem, LocalFileSystem)


def is_object_store(filesystem: AbstractFileSystem) -> bool:
    """Whether this is S3 or the like, which has no folders, and not a wrapper around another."""
    return bool(filesystem.async_impl) and not hasattr(filesystem, "fs")


def version_of(info: dict[str, Any]) -> str:
    """A mark that changes when the file does."""
    mark = next((info[key] for key in ("ETag", "etag", "generation", "mtime") if key in info), "")
    return f"{info['size']} {mark}"


@contextmanager
def store_errors(path: str) -> Iterator[None]:
    """Have a store's errors name the file, and never a signature."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ == "NoCredentialsError":  # botocore's, which is optional
            raise PermissionError(
                f"This process has no keys for {shown(path)}. Keys in the driver's environment do "
                "not travel to the workers: give them their own, or pass storage_options."
            ) from None
        if is_signed(path) and not isinstance(error, DataError):
            status = getattr(error.__cause__ or error, "status", None)
            kind = PermissionError if status in (401, 403) else OSError
            raise (FileNotFoundError if status == 404 else kind)(
                f"Cannot read {shown(path)} ({status or type(error).__name__}). Its signature may "
                "have expired."
            ) from None
        if isinstance(error, OSError) and error.errno:
            error.filename = error.filename or shown(path)
        raise


def read_range(filesystem: AbstractFileSystem, path: str, start: int, stop: int) -> bytes:
    """Some bytes of a file, in one request."""
    with store_errors(path):
        if is_object_store(filesystem):  # opening would cost a request of its own
            return bytes(filesystem.cat_file(path, start=start, end=stop))
        with (
            open(path, "rb") if is_local(filesystem) else filesystem.open(path, cache_type="none")
        ) as file:
            file.seek(start)
            return bytes(file.read(stop - start))


def request_pool() -> Pool:
    """Threads that only wait for stores."""
    return pool(CONCURRENT_REQUESTS, "requests")


def in_parallel(
    request: Callable[[Item], Result], items: Sequence[Item], local: bool
) -> list[Result]:
    """Make a request for each item. All have ended when this returns, or raises the first error."""
    if local or len(items) < 2:  # with nothing to wait for, threads would only contend for the GIL
        return list(map(request, items))
    pending = [request_pool().submit(request, item) for item in items]
    try:
        return [future.result() for future in pending]
    finally:
        for future in [future for future in pending if not future.cancel()]:
            future.exception()


def entries(filesystem: AbstractFileSystem, folder: str) -> dict[str, dict[str, Any]]:
    """The details of what lies directly in a folder, by name. A missing folder is empty."""
    try:
        with store_errors(folder):
            found = filesystem.ls(folder, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    paths = ((info["name"].rstrip("/"), info) for info in found)
    return {posixpath.basename(path): info for path, info in paths if path != folder}


def make_folder(filesystem: AbstractFileSystem, folder: str) -> None:
    """Make a folder and its parents, where the file system has folders."""
    if not is_object_store(filesystem):
        filesystem.makedirs(folder, exist_ok=True)


def write_whole(
    url: str | os.PathLike[str], content: bytes, options: dict[str, Any] | None
) -> None:
    """Write one file. If that fails, a file that was already there stays as it was."""
    filesystem, target = locate(url, options)
    folder = posixpath.dirname(target)
    if not is_local(filesystem):  # an object appears whole or not at all
        make_folder(filesystem, folder)
        filesystem.pipe_file(target, content)
        return
    if os.path.isdir(target):
        raise IsADirectoryError(f"{target} is a folder. Name a file in it.")
    draft = f"{folder}/.{uuid.uuid4().hex[:12]}.tmp"
    try:
        make_folder(filesystem, folder)
        filesystem.pipe_file(draft, content)
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.remove(draft)
