"""Running graphs on a cluster, with errors that are clear and come in bounded time."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from dunsup.engine.resources import setting
from dunsup.errors import listed
from dunsup.version import __version__

#: Seconds for which a pass waits while the cluster has no worker at all.
_PATIENCE = 60
_PROBE = "__import__('dunsup').__version__"


class Cluster:
    """Runs graphs through a `distributed.Client`."""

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

    def run(
        self, graph: dict[Any, Any], root: Any, keep: Sequence[Any], leaves: set[Any], tick: Any
    ) -> tuple[Any, list[Any]]:
        """Compute `root`. The `keep` keys stay on the workers, who recompute any that they lose."""
        from dask.task_spec import Task, TaskRef
        from distributed import KilledWorker

        # Watching the leaves themselves would hold every summary until the end of the pass.
        marks = [
            Task((f"done-{key[0]}", key[1]), _nothing, TaskRef(key))
            for key in (leaves if tick else ())
        ]
        graph = graph | {mark.key: mark for mark in marks}
        result, *others = self.client.get(
            graph, [root, *keep, *(mark.key for mark in marks)], sync=False
        )
        kept, watched = others[: len(keep)], others[len(keep) :]
        try:
            return self._awaited(result, watched, tick), kept
        except BaseException as error:
            self.release(kept)
            if isinstance(error, KilledWorker):
                raise MemoryError(
                    "Several workers died on the same block, most likely for lack of memory. Give them "
                    "more, or fewer threads, or set a smaller cache with dunsup.configure."
                ) from error
            if isinstance(error, CancelledError):
                raise ConnectionError(
                    f"The scheduler was lost, or cancelled the work: {error}"
                ) from error
            raise
        finally:
            self.release([result, *watched])

    def _awaited(self, result: Any, pending: list[Any], tick: Any) -> Any:
        patience, staffed = float(setting("worker-timeout") or _PATIENCE), time.monotonic()
        while True:
            try:
                return result.result(timeout=0.25 if pending else 2)
            except TimeoutError:
                if result.status == "error":
                    raise
            waiting = [future for future in pending if not future.done()]
            for _ in range(len(pending) - len(waiting)):
                tick()
            pending = waiting
            if self.client.status == "running" and self.client.nthreads():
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
