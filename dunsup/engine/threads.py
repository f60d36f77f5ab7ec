"""Sharing work between this process's threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import cache
from typing import Any, TypeVar

from dunsup.engine.blas import serial_blas
from dunsup.engine.resources import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def pool(threads: int) -> futures.ThreadPoolExecutor:
    """Long-lived threads, which keep their allocator's pages: those are slow to touch at first."""
    return futures.ThreadPoolExecutor(threads, thread_name_prefix="dunsup")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map over `items`. The caller works too, and waits for no idle helper, so calls can nest."""
    if len(items) == 1:
        return [function(items[0])]
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        try:
            while (number := _take(waiting)) is not None:
                results[number] = function(items[number])
        finally:
            waiting.clear()

    with serial_blas():
        threads = thread_count()
        helpers = [pool(threads).submit(work) for _ in range(min(threads, len(items)) - 1)]
        try:
            work()
        finally:  # after an error too, since no helper may still be writing
            errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error
    return results


def in_threads_streaming(function: Callable[[Item], Result], items: Iterator[Item]) -> list[Result]:
    """The same for items that are made one by one, so that each thread holds only one."""
    results: dict[int, Result] = {}
    numbered, lock, failed = enumerate(items), threading.Lock(), threading.Event()

    def work(_: int) -> None:
        try:
            while not failed.is_set():
                with lock:
                    pair = next(numbered, None)
                if pair is None:
                    return
                results[pair[0]] = function(pair[1])
        except BaseException:
            failed.set()
            raise

    in_threads(work, range(thread_count()))
    return [results[number] for number in range(len(results))]


def _take(waiting: list[int]) -> int | None:
    try:
        return waiting.pop()
    except IndexError:
        return None


def in_slabs(work: Callable[[slice], Any], rows: int, row_cost: int, slab: int = 256) -> list[Any]:
    """Do `work` for runs of rows, on threads if there is enough of it."""
    slabs = [slice(first, min(first + slab, rows)) for first in range(0, rows, slab)]
    return in_threads(work, slabs) if rows * row_cost > 1_000_000 else list(map(work, slabs))
