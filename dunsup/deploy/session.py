"""`cluster`: a client for the length of a `with` block."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distributed import Client, Security

from dunsup.data.storage import shown
from dunsup.deploy.launchers import LAUNCHERS, Settings, security_of
from dunsup.deploy.settings import read_settings

_CONNECT_SECONDS = 15


@contextmanager
def cluster(where: str | os.PathLike[str], timeout: float | None = None) -> Iterator[Client]:
    """Start or join a Dask cluster, on which lazy input then runs. Yields its `distributed.Client`.

    A cluster that this starts is shut down at the end, also on an error, Ctrl-C or SIGTERM.

    Parameters
    ----------
    where : path or str
        A YAML file like those in `cluster_configs/`, or a running scheduler's address.
    timeout : float, optional
        Seconds to wait for the workers. By default, the file's `timeout`, or 120.

    Examples
    --------
    >>> import dunsup as du
    >>> with du.cluster("cluster_configs/local.yaml"):  # doctest: +SKIP
    ...     model = du.KMeans(6).fit("lake/")
    """
    where = os.fspath(where)
    is_file = where.endswith((".yaml", ".yml")) or ":" not in where
    settings: Settings = (
        read_settings(where) if is_file else {"type": "running", "address": where, "timeout": 120}
    )
    limit = settings["timeout"] = settings["timeout"] if timeout is None else timeout
    with ExitStack() as stack:
        _exit_on_sigterm(stack)
        target, workers = LAUNCHERS[settings["type"]](settings, stack)
        security = Security(**security_of(settings)) if settings.get("tls") else None
        try:
            client = stack.enter_context(
                Client(target, security=security, timeout=min(limit, _CONNECT_SECONDS))
            )
        except OSError as error:
            raise ConnectionError(
                f"Cannot reach the Dask scheduler at {shown(str(target))} ({error}). Check the address, "
                "that it is running, and the TLS settings."
            ) from None
        try:
            client.wait_for_workers(workers, timeout=limit)
        except TimeoutError:
            raise TimeoutError(
                f"Only {len(client.nthreads())} of {workers} worker(s) arrived within {limit:g} s. "
                "Check their logs or the queue, or raise the timeout."
            ) from None
        yield client


def _exit_on_sigterm(stack: ExitStack) -> None:
    """By default SIGTERM ends Python at once, and would leave the jobs and processes behind."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
