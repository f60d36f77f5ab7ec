"""Progress bars for long work, on a terminal or in a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from dunsup.engine.resources import setting

#: The function to call after each step, or None when nobody is watching.
Tick = Callable[[], None] | None
_DELAY = 0.7
_one_bar = threading.Lock()


def is_watched() -> bool:
    """Whether a person can see a bar, and has not turned bars off."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return watched and setting("progress") is not False


class Progress:
    """The bar of one job, which appears once the job has run for a moment."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    @contextmanager
    def stage(self, label: str, steps: int) -> Iterator[Tick]:
        """The bar of one pass. Any thread may tick it."""
        if steps < 2 or not is_watched() or not _one_bar.acquire(blocking=False):
            yield None
            return
        bar: Any = None
        done, lock = 0, threading.Lock()

        def advance() -> None:
            nonlocal bar, done
            with lock:
                done += 1
                if bar is None and done < steps and time.monotonic() - self._began > _DELAY:
                    bar = _start_bar(label, steps)
                if bar is not None:
                    bar.update(bar.task_ids[0], completed=done)

        try:
            yield advance
        finally:
            _one_bar.release()
            if bar is not None:
                bar.stop()


class _CompileNotice(event.Listener):
    """Says, once, why the first use after installing is slow."""

    said = False

    def on_start(self, compilation: Any) -> None:
        is_ours = compilation.data["dispatcher"].py_func.__module__.startswith("dunsup.")
        if is_ours and not self.said and setting("progress") is not False:
            self.said = True
            print(
                "dunsup is compiling the routines that this needs, and keeps them for next time.",
                file=sys.stderr,
            )

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def _start_bar(label: str, steps: int) -> Any:
    from rich import console, progress

    bar = progress.Progress(
        console=console.Console(stderr=True), transient=True, redirect_stdout=False
    )
    bar.add_task(label, total=steps)
    bar.start()
    return bar
