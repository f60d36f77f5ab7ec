"""Sharing work between this process's threads, and stopping it on Ctrl-C."""

import contextvars
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import cache
from typing import Any, TypeVar

from dunsup.engine.blas import serial_blas
from dunsup.engine.resources import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")
#: After Ctrl-C, work gets this long to stop by itself. A long kernel is then left to run out.
_GRACE_SECONDS = 0.5
#: Multiply-adds below which handing work to another thread costs more than it saves.
_WORTH_SHARING = 1_000_000
_stop = contextvars.ContextVar[threading.Event | None]("stop", default=None)


class Pool:
    """Long-lived threads, which keep their allocator's pages: those are slow to touch at first.

    Unlike those of the standard library's pool, they do not hold up the end of the process.
    """

    def __init__(self, threads: int) -> None:
        self._calls = queue.SimpleQueue[Any]()
        for _ in range(threads):
            threading.Thread(target=self._serve, name="dunsup", daemon=True).start()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> futures.Future[Result]:
        """Call a function in the caller's context."""
        future = futures.Future[Result]()
        self._calls.put((future, contextvars.copy_context(), function, arguments))
        return future

    def _serve(self) -> None:
        while True:
            self._run(*self._calls.get())

    @staticmethod
    def _run(future: futures.Future[Any], context: Any, function: Any, arguments: Any) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function, *arguments))
            except BaseException as error:
                future.set_exception(error)


@cache
def pool(threads: int, purpose: str = "work") -> Pool:
    """The pool of this size for a purpose."""
    return Pool(threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def interruptible(work: Callable[[], Result]) -> Result:
    """Do work away from the main thread, which cannot hear Ctrl-C while it is in a kernel."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    token = _stop.set(stop := threading.Event())
    future = pool(1, "driver").submit(work)
    _stop.reset(token)
    try:
        while not futures.wait([future], 0.2).done:  # an endless wait is deaf on Windows
            pass
    except BaseException:
        stop.set()
        if not futures.wait([future], _GRACE_SECONDS).done:
            pool.cache_clear()  # later work must not queue behind it
        raise
    try:
        return future.result()
    finally:
        del future  # an error would refer to this frame, and keep the whole fit in memory


def check_interrupted() -> None:
    """End work whose caller has been interrupted."""
    if (stop := _stop.get()) is not None and stop.is_set():
        raise futures.CancelledError


def _on_threads(work: Callable[[], None], count: int) -> None:
    """The caller works too, and waits for no idle helper, so calls can nest."""
    with serial_blas():
        threads = thread_count()
        helpers = [pool(threads).submit(work) for _ in range(min(threads, count) - 1)]
        try:
            work()
        finally:  # after an error too, since no helper may still be writing
            errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map over `items`."""
    if len(items) == 1:
        return [function(items[0])]
    results: list[Result] = []
    stream_in_threads(function, iter(items), results.append, len(items))
    return results


def stream_in_threads(
    function: Callable[[Item], Result],
    items: Iterator[Item],
    collect: Callable[[Result], object],
    most: int = 1 << 20,
) -> None:
    """Map over items that are made one by one, and `collect` the results in their order."""
    numbered, early = enumerate(items), dict[int, Result]()
    taking, collecting = threading.Lock(), threading.Lock()
    collected, failed = 0, False

    def work() -> None:
        nonlocal collected, failed
        try:
            while not failed:
                check_interrupted()
                with taking:
                    if (pair := next(numbered, None)) is None:
                        return
                early[pair[0]] = function(pair[1])
                del pair
                with collecting:
                    while collected in early:
                        collect(early.pop(collected))
                        collected += 1
        except BaseException:
            failed = True
            raise

    _on_threads(work, most)


def in_slabs(work: Callable[[slice], Any], rows: int, row_cost: int, slab: int = 256) -> list[Any]:
    """Do `work` for runs of rows, on threads if there is enough of it."""
    slabs = [slice(first, min(first + slab, rows)) for first in range(0, rows, slab)]
    return in_threads(work, slabs) if rows * row_cost > _WORTH_SHARING else list(map(work, slabs))
