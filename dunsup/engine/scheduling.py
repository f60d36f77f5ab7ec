"""Where a graph runs: on our threads, on the user's Dask scheduler or on a cluster."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeVar

from dunsup.engine.resources import serial_blas, thread_count
from dunsup.engine.workers import Cluster

Key = Any  # of a Dask graph
Item = TypeVar("Item")
Result = TypeVar("Result")
Graph = dict[Key, Any]
Tick = Callable[[], None] | None


@cache
def _pool(threads: int) -> futures.ThreadPoolExecutor:
    # Long-lived threads keep their allocator's pages, which are slow to touch the first time.
    return futures.ThreadPoolExecutor(threads, thread_name_prefix="dunsup")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map over `items` on this process's threads. `function` must not call this in turn."""
    with serial_blas():
        return list(_pool(thread_count()).map(function, items))


class Threads:
    """Runs graphs on this process's threads, or through the scheduler set in Dask's config."""

    client = None

    def __init__(self, get: Callable[..., Any] | None = None) -> None:
        self._get = get

    def run(
        self,
        graph: Graph,
        root: Key,
        keep: Sequence[Key],
        leaves: set[Key],
        tick: Tick,
    ) -> tuple[Any, list[Any]]:
        """Compute `root`. Also return the `keep` keys, in a form that later graphs can use."""
        import dask.callbacks
        import dask.local
        from dask.task_spec import DataNode

        def finished(key: Key, *_: Any) -> None:
            if tick and key in leaves:
                tick()

        threads, running = thread_count(), set[futures.Future[Any]]()

        def submit(*call: Any) -> futures.Future[Any]:
            running.add(future := _pool(threads).submit(*call))
            future.add_done_callback(running.discard)
            return future

        keys = [root, *keep]
        try:
            with dask.callbacks.Callback(posttask=finished) if tick else nullcontext():
                if self._get:
                    result, *kept = self._get(graph, keys)
                else:
                    result, *kept = dask.local.get_async(submit, threads, graph, keys, chunksize=1)
        finally:
            futures.wait(running.copy())  # after an error, no task may still be writing
        return result, [DataNode(None, value) for value in kept]

    def release(self, kept: Iterable[Any]) -> None:
        """Let go of what `run` kept."""


def runner_for(lazy: bool) -> Threads | Cluster:
    """In-memory input stays in this process. Lazy input runs where Dask would run it."""
    if not lazy:
        return Threads()
    import dask.base
    import dask.threaded

    get = dask.base.get_scheduler()
    client = getattr(get, "__self__", None)
    if hasattr(client, "scheduler_info"):
        return Cluster(client)
    return Threads(None if get is dask.threaded.get else get)
