"""Where a pass runs: lazy input on Dask's active scheduler, and rows in memory on our threads."""

import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from contextlib import nullcontext
from typing import Any

from dunsup.engine.graphs import Blocks, Graph, Key, graph_for
from dunsup.engine.merging import MergeTree
from dunsup.engine.progress import Tick
from dunsup.engine.resources import cache_budget, thread_count
from dunsup.engine.tasks import Job, TaskResult, run_job
from dunsup.engine.threads import in_threads, pool
from dunsup.engine.workers import LONGEST_RUN, Cluster

#: With this many jobs each, threads finish at nearly the same time, so more blocks can share a task.
_JOBS_PER_THREAD = 16


class InMemory:
    """Runs the passes over rows in memory on this process's threads, with no graph."""

    longest_run = 1
    shares_blocks = False

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.threads = 1 if len(blocks.parts) == 1 else thread_count()

    def refresh(self) -> None:
        """Note what there is to run on."""

    def cache_budget(self) -> int:
        """The bytes of prepared rows that may be held."""
        return 1 << 62 if len(self.blocks.parts) == 1 else cache_budget(None)

    def groups(self, blocks: Sequence[int]) -> list[tuple[Sequence[int], int]]:
        """Sets of blocks that can share a job, each with the threads that will work on it."""
        return [(blocks, self.threads)]

    def run(self, jobs: Sequence[Job], reads: bool, tick: Tick) -> tuple[MergeTree, list[Any]]:
        """The merged summaries, and the result of each job that has an allowance."""
        tree = MergeTree()

        def do(job: Job) -> TaskResult | None:
            result = run_job(*job.arguments)
            tree.add(result.nodes)
            if tick:
                tick()
            return TaskResult({}, result.batches) if job.allowance else None

        return tree, list(filter(None, in_threads(do, jobs)))

    def release(self, cached: Iterable[Any]) -> None:
        """Let go of what `run` kept."""


class LocalScheduler(InMemory):
    """Runs each pass as a Dask graph, on Dask's threaded scheduler or the `get` in its config."""

    def __init__(self, blocks: Blocks, get: Callable[..., Any] | None) -> None:
        self.blocks, self._get, self.threads = blocks, get, thread_count()
        count = len(blocks.parts)
        self.shares_blocks = get is None and self.threads > 1 and count < 2 * self.threads
        if not blocks.graph:  # a task would hold all its partitions at once
            plenty = max(1, count // (_JOBS_PER_THREAD * self.threads))
            self.longest_run = LONGEST_RUN if blocks.read_ahead else min(LONGEST_RUN, plenty)

    def cache_budget(self) -> int:
        return cache_budget(None)

    def run(self, jobs: Sequence[Job], reads: bool, tick: Tick) -> tuple[MergeTree, list[Any]]:
        import dask.callbacks

        inputs = self.blocks.graph if reads else {}
        graph = graph_for(jobs, inputs, most_roots=1)
        watched, get = set(graph.jobs), self._get or _get_on_pool
        # One block and its input cannot run side by side, so threads would only add delay.
        if self._get is None and len(jobs) == 1 and len(inputs) <= 2:
            get = dask.get

        def finished(key: Key, *_: Any) -> None:
            if tick and key in watched:
                tick()

        with dask.callbacks.Callback(posttask=finished) if tick else nullcontext():
            nodes, *cached = get(graph.tasks, graph.roots + graph.cached)
        return MergeTree(nodes), [TaskResult({}, result.batches) for result in cached]


def _get_on_pool(graph: Graph, keys: list[Key]) -> Any:
    """Dask's threaded scheduler, on our long-lived threads."""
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


def runner_for(blocks: Blocks) -> InMemory | Cluster:
    """In-memory input stays in this process. Lazy input runs where Dask would run it."""
    if not blocks.lazy:
        return InMemory(blocks)
    client = active_client()
    return LocalScheduler(blocks, _scheduler()) if client is None else Cluster(blocks, client)
