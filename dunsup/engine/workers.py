"""Running passes on a cluster, with errors that are clear and come in bounded time."""

import itertools
import queue
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from dunsup.engine.graphs import Graph, Key, graph_for
from dunsup.engine.merging import MergeTree, Summariser
from dunsup.engine.progress import Tick
from dunsup.engine.resources import setting
from dunsup.engine.tasks import Job
from dunsup.errors import listed
from dunsup.version import __version__

#: Seconds for which a pass waits while the cluster has no worker at all.
_PATIENCE = 60
#: So few results go straight to the driver, which saves each a journey between workers.
_MOST_ROOTS = 16
_PROBE = "__import__('dunsup').__version__"


class Cluster:
    """Runs passes through a `distributed.Client`."""

    def __init__(self, client: Any) -> None:
        self.client = client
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
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.workers = [(worker["memory_limit"], worker["nthreads"]) for worker in workers]
        self.threads = sum(threads for _, threads in self.workers)

    def run(
        self, jobs: Sequence[Job], summarise: Summariser, inputs: Graph, tick: Tick
    ) -> tuple[MergeTree, list[Any]]:
        """As for threads. The visits stay on the workers, who recompute any that they lose."""
        from dask.task_spec import Task, TaskRef
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        graph = graph_for(jobs, summarise, inputs, _MOST_ROOTS)
        # Watching the leaves themselves would hold every summary until the end of the pass.
        marks = {
            (name := (f"done-{key[0]}", key[1])): Task(name, _nothing, TaskRef(key))
            for key in (graph.leaves if tick else ())
        }
        keys = [graph.roots, graph.visits, list(marks)]
        tasks = self._dealt(graph.tasks | marks, [] if inputs else graph.visits)
        roots, kept, watched = self.client.get(tasks, keys, sync=False)
        try:
            tree = MergeTree()
            for root in self._as_done(roots, set(watched), tick):
                tree.add(root.result())  # one at a time, since summaries can be large
            return tree, kept
        except BaseException as error:
            self.release(kept)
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

    def _dealt(self, tasks: Graph, cached: list[Key]) -> Any:
        """The graph, with the blocks to be cached dealt out evenly, as each later pass goes to them.

        It is only a preference: an idle worker can take them over, and so can any after a death.
        """
        from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

        if not cached:
            return tasks
        counts = self.client.nthreads()
        seats = sorted((j / n, address) for address, n in counts.items() for j in range(n))
        hands: dict[str, Graph] = {}
        for key, (_, address) in zip(cached, itertools.cycle(seats)):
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
        patience, staffed = float(setting("worker-timeout") or _PATIENCE), time.monotonic()
        while left:
            arrived = None
            with suppress(queue.Empty):
                arrived = arrivals.get(timeout=0.25 if marks else 2)
            for mark in [mark for mark in marks if mark.done()]:
                marks.remove(mark)
                tick()
            if arrived is not None:
                yield arrived
                left, staffed = left - 1, time.monotonic()
            elif self.client.status == "running" and self.client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > patience:
                raise TimeoutError(
                    f"The cluster has had no worker for {patience:g} s. Start some, or close the "
                    "Client to run on this machine's threads."
                )

    def release(self, kept: Iterable[Any]) -> None:
        """Let go of what `run` kept."""
        for future in kept:
            future.release()


def _on_scheduler() -> Any:
    return lambda: __import__("dunsup").__version__  # a lambda travels by value


def _nothing(_: object) -> None:
    return None
