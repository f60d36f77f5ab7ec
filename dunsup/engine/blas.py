"""`with serial_blas():` keeps BLAS's threads from competing with ours, and from changing a bit."""

import threading
from functools import cache
from typing import Any, Self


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
                for blas, _ in self._before:
                    blas.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            for blas, threads in () if self._users else self._before:
                blas.set_num_threads(threads)


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


serial_blas = _SerialBlas()
