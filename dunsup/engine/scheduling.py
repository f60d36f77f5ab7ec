"""Where a pass runs: on our threads, on the user's Dask scheduler or on a cluster."""

import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from contextlib import nullcontext
from typing import Any

from dunsup.engine.graphs import Graph, Key, graph_for
from dunsup.engine.merging import MergeTree, Summariser
from dunsup.engine.progress import Tick
from dunsup.engine.resources import thread_count
from dunsup.engine.tasks import Job, Visit, visit
from dunsup.engine.threads import in_threads, pool
from dunsup.engine.workers import Cluster


class Threads:
    """Runs passes on this process's threads, or through the scheduler set in Dask's config."""

    workers = None

    def __init__(self, get: Callable[..., Any] | None = None) -> None:
        self._get = get

    @property
    def threads(self) -> int:
        """How many jobs run at once."""
        return thread_count()

    def run(
        self, jobs: Sequence[Job], summarise: Summariser, inputs: Graph, tick: Tick
    ) -> tuple[MergeTree, list[Any]]:
        """The merged summaries, and the visit of each job that has an allowance."""
        if inputs or self._get:
            return self._through_dask(jobs, summarise, inputs, tick)
        tree = MergeTree()

        def do(job: Job) -> Visit | None:
            found = visit(summarise, *job.arguments)
            tree.add(found.nodes)
            if tick:
                tick()
            return Visit({}, found.batches) if job.allowance else None

        return tree, list(filter(None, in_threads(do, jobs)))

    def _through_dask(
        self, jobs: Sequence[Job], summarise: Summariser, inputs: Graph, tick: Tick
    ) -> tuple[MergeTree, list[Any]]:
        import dask.callbacks

        graph = graph_for(jobs, summarise, inputs, most_roots=1)
        leaves, get = set(graph.leaves), self._get or _get_on_pool
        # One block and its input cannot run side by side, so threads would only add delay.
        if self._get is None and len(jobs) == 1 and len(inputs) <= 2:
            get = dask.get

        def finished(key: Key, *_: Any) -> None:
            if tick and key in leaves:
                tick()

        with dask.callbacks.Callback(posttask=finished) if tick else nullcontext():
            nodes, *kept = get(graph.tasks, graph.roots + graph.visits)
        return MergeTree(nodes), kept

    def release(self, kept: Iterable[Any]) -> None:
        """Let go of what `run` kept."""


def _get_on_pool(graph: Graph, keys: list[Key]) -> Any:
    import dask.local

    threads, running = thread_count(), set[futures.Future[Any]]()

    def submit(*call: Any) -> futures.Future[Any]:
        running.add(future := pool(threads).submit(*call))
        future.add_done_callback(running.discard)
        return future

    try:
        return dask.local.get_async(submit, threads, graph, keys, chunksize=1)
    finally:
        futures.wait(running.copy())  # after an error, no task may still be writing


def _scheduler() -> Callable[..., Any] | None:
    """The `get` of the active client or of Dask's config, unless that is plain threads."""
    import dask.base
    import dask.threaded

    if "distributed" not in sys.modules and dask.config.get("scheduler", None) is None:
        return None  # there can be no client, and Dask would import a great deal to see that
    get = dask.base.get_scheduler()
    return None if get is dask.threaded.get else get


def active_client() -> Any:
    """The `distributed.Client` that lazy input would run on, or None."""
    client = getattr(_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def runner_for(lazy: bool) -> Threads | Cluster:
    """In-memory input stays in this process. Lazy input runs where Dask would run it."""
    if not lazy:
        return Threads()
    return Threads(_scheduler()) if (client := active_client()) is None else Cluster(client)
