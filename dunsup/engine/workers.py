"""Running passes on a cluster, with errors that are clear and come in bounded time."""

import heapq
import queue
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from dunsup.engine.graphs import Blocks, Graph, Key, fused, graph_for, is_large, sent_once
from dunsup.engine.merging import MergeTree
from dunsup.engine.progress import Tick
from dunsup.engine.resources import cache_budget, setting
from dunsup.engine.tasks import Job
from dunsup.engine.threads import check_interrupted
from dunsup.errors import listed
from dunsup.version import __version__

#: The most blocks in one job: enough to hide a scheduler's cost, and little to lose with a worker.
LONGEST_RUN = 8
#: Seconds for which a pass waits while no worker can take its tasks.
_PATIENCE = 60
#: Seconds between two looks at the progress, and at the workers.
_POLL, _WORKER_POLL = 0.2, 1.0
#: So few results go straight to the driver, which saves each a journey between workers.
_MOST_ROOTS = 16
_GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"
_PROBE = "__import__('dunsup').__version__"


class Cluster:
    """Runs passes through a `distributed.Client`. It has the methods of `scheduling.InMemory`."""

    shares_blocks = False

    def __init__(self, blocks: Blocks, client: Any) -> None:
        self.client = client
        _check_installed(client)
        # Partitions that are left as tasks lie on different workers, so no job may join them.
        found = fused(blocks) if blocks.graph else (blocks, [])
        self.blocks, self._futures = found or (blocks, [])
        self.longest_run = LONGEST_RUN if found else 1
        self._cached_bytes: dict[Key, int] = {}
        self._workers: dict[str, dict[str, Any]] = {}

    def refresh(self) -> None:
        self._workers = self.client.scheduler_info(n_workers=-1)["workers"]

    @property
    def threads(self) -> int:
        """Those of all workers. An adaptive cluster with none grows by the jobs that it is given."""
        return sum(w["nthreads"] for w in self._workers.values()) or len(self.blocks.parts)

    def cache_budget(self) -> int:
        return cache_budget([(w["memory_limit"], w["nthreads"]) for w in self._workers.values()])

    def groups(self, blocks: Sequence[int]) -> list[tuple[Sequence[int], int]]:
        futures = [self._futures[j] for j in blocks] if self._futures else []
        if not any(future is not None for future in futures):
            return [(blocks, self.threads)]
        holders = self.client.who_has([future for future in futures if future is not None])
        groups: dict[Any, list[int]] = {}
        for block, future in zip(blocks, futures, strict=True):
            # A partition that is still being computed could land anywhere.
            home = next(iter(holders.get(future.key, ())), block) if future is not None else block
            groups.setdefault(home, []).append(block)
        return [
            (own, self._workers.get(home, {}).get("nthreads", 1)) for home, own in groups.items()
        ]

    def run(self, jobs: Sequence[Job], reads: bool, tick: Tick) -> tuple[MergeTree, list[Any]]:
        """What is cached stays on the workers, who recompute any that they lose."""
        import dask
        from dask.task_spec import Task, TaskRef
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        inputs, shared = self.blocks.graph if reads else {}, Graph()
        if is_large(jobs[0].function):  # its summaries will be too, so the workers merge them all
            shared, functions = sent_once([job.function for job in jobs])
            graph = graph_for(jobs, inputs | shared, 1, functions)
        else:
            graph = graph_for(jobs, inputs, _MOST_ROOTS)
        # Watching the jobs themselves would hold every summary until the end of the pass.
        marks = {
            (name := (f"done-{key[0]}", key[1])): Task(name, _nothing, TaskRef(key))
            for key in (graph.jobs if tick else ())
        }
        sizes = dict(zip(graph.cached, [j.allowance for j in jobs if j.allowance], strict=True))
        is_free = all(graph.tasks[key].dependencies <= shared.keys() for key in sizes)
        tasks = self._dealt(graph.tasks | marks, sizes if is_free else {})
        # Dask would advise scattering the shared node, but scattered data dies with its workers.
        with dask.config.set({_GRAPH_WARNING: "1 TB"}) if shared else nullcontext():
            roots, cached, watched = self.client.get(
                tasks, [graph.roots, graph.cached, list(marks)], sync=False
            )
        self._cached_bytes |= sizes
        try:
            tree = MergeTree()
            with _thread_given_up():
                for root in self._as_done(roots, set(watched), tick):
                    tree.add(root.result())  # one at a time, since summaries can be large
            return tree, cached
        except BaseException as error:
            self.release(cached)
            check_interrupted()
            if isinstance(error, KilledWorker):
                raise MemoryError(
                    "Several workers died on the same block, most likely for lack of memory. Give them "
                    "more, or fewer threads, or set a smaller cache with dunsup.configure."
                ) from error
            if isinstance(error, CancelledError | CommClosedError):
                raise ConnectionError(
                    f"The scheduler was lost, or cancelled the work: {error}"
                ) from error
            raise
        finally:
            self.release([*roots, *watched])

    def _dealt(self, tasks: Graph, sizes: dict[Key, int]) -> Any:
        """The graph, with each job to be cached given to the worker that holds the least for a thread.

        Every later pass goes to those workers. It is only a preference: an idle worker can take a job
        over, and so can any after a death.
        """
        from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

        threads = {a: w["nthreads"] for a, w in self._workers.items() if w["status"] == "running"}
        if not sizes or not threads:
            return tasks
        held = self.client.has_what(list(threads)) if self._cached_bytes else {}
        loads = [
            (sum(self._cached_bytes.get(key, 0) for key in held.get(address, ())) / count, address)
            for address, count in threads.items()
        ]
        heapq.heapify(loads)
        hands: dict[str, Graph] = {}
        for key, size in sizes.items():
            load, address = loads[0]
            heapq.heapreplace(loads, (load + size / threads[address], address))
            hands.setdefault(address, {})[key] = tasks.pop(key)
        layers = {
            address: MaterializedLayer(hand, {"workers": address, "allow_other_workers": True})
            for address, hand in hands.items()
        }
        needs = {name: set[str]() for name in layers} | {"rest": set(layers)}
        return HighLevelGraph(layers | {"rest": MaterializedLayer(tasks)}, needs)

    def _as_done(self, roots: list[Any], marks: set[Any], tick: Any) -> Iterator[Any]:
        """Each root once it has a result or an error. Meanwhile it ticks off the `marks`."""
        arrivals, left = queue.SimpleQueue[Any](), len(roots)
        for root in roots:
            root.add_done_callback(arrivals.put)
        patience = float(setting("worker-timeout") or _PATIENCE)
        alive = looked = time.monotonic()
        while left:
            check_interrupted()
            arrived = None
            with suppress(queue.Empty):
                arrived = arrivals.get(timeout=_POLL)
            for mark in [mark for mark in marks if mark.done()]:
                marks.remove(mark)
                tick()
            if arrived is not None:
                yield arrived
                left, alive = left - 1, time.monotonic()
            elif (now := time.monotonic()) - max(looked, alive) > _WORKER_POLL:
                looked, stall = now, self._stall(patience)
                alive = alive if stall else now
                if now - alive > patience:
                    raise TimeoutError(stall)

    def _stall(self, seconds: float) -> str:
        """Why no task is running, if the cause is the workers."""
        if self.client.status == "running":
            self.refresh()
        if self.client.status != "running" or not self._workers:
            return (
                f"The cluster has had no worker for {seconds:g} s. Start some, or close the Client to "
                "run on this machine's threads."
            )
        paused = [address for address, w in self._workers.items() if w["status"] == "paused"]
        counts = (worker["metrics"].get("task_counts", {}) for worker in self._workers.values())
        if not paused or any(count.get("executing") for count in counts):
            return ""
        return (
            f"No task has run for {seconds:g} s, and {listed(paused, 3)} paused for lack of memory. Free "
            "what the workers hold, give them more, or set a smaller cache with dunsup.configure."
        )

    def release(self, cached: Iterable[Any]) -> None:
        for future in cached:
            self._cached_bytes.pop(future.key, None)
            future.release()


def _check_installed(client: Any) -> None:
    # A function of ours could not be unpickled where dunsup is missing, and `eval` can.
    found = client.run(eval, _PROBE, {}, on_error="return")
    try:
        found["the scheduler"] = client.run_on_scheduler(_on_scheduler())
    except ImportError as error:
        found["the scheduler"] = error
    if wrong := [
        f"{where} ({version})" for where, version in found.items() if version != __version__
    ]:
        raise ImportError(
            f"dunsup {__version__} is not installed on {listed(wrong, 3)}. Install the same "
            "version wherever the scheduler and the workers run."
        )


@contextmanager
def _thread_given_up() -> Iterator[None]:
    """A fit inside a task must not hold a worker's thread while it waits for its own tasks."""
    from distributed import rejoin, secede

    try:
        secede()
    except (ValueError, AttributeError, KeyError):  # this is no task, or it has seceded already
        yield
    else:
        try:
            yield
        finally:
            rejoin()


def _on_scheduler() -> Any:
    return lambda: __import__("dunsup").__version__  # a lambda travels by value


def _nothing(_: object) -> None:
    return None
