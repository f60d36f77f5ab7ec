"""BLAS's threads: held to one while ours run, and let loose on a large decomposition."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

from dunsup.engine.resources import thread_count

#: A smaller matrix is decomposed in milliseconds, and BLAS's threads would spin on for longer.
_LARGE_SIDE = 512


class _SerialBlas:
    """Holds BLAS to one thread until the last of its concurrent users has left."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: list[tuple[Any, int]] = []

    def __call__(self) -> Self:
        return self

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:  # threadpoolctl's own limiter costs more than a small prediction
                self._before = [(blas, blas.get_num_threads()) for blas in _blas_libraries()]
                self._limit(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                # A limit that the user has set meanwhile stays.
                self._before = [pair for pair in self._before if pair[0].get_num_threads() == 1]
                self._limit(1 << 20)

    def _limit(self, most: int) -> None:
        for blas, threads in self._before:
            if threads > 1:
                blas.set_num_threads(min(threads, most))
                # In threadpoolctl, the thread that sets OpenBLAS's limit shuts all others out.
                getattr(blas, "clear_controlling_thread", bool)()

    @contextmanager
    def lifted(self, side: int) -> Iterator[None]:
        """For the driver's own work on a matrix with this many columns, unless other work is running."""
        with self._lock:
            if is_lifted := side >= _LARGE_SIDE and self._users == 1:
                self._limit(thread_count())
        try:
            yield
        finally:
            with self._lock:
                if is_lifted and self._users:
                    self._limit(1)


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


serial_blas = _SerialBlas()
