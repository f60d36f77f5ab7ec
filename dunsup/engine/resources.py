"""How many threads and how much memory dunsup may use."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from dunsup.errors import check_count

_CACHE_SHARE = 0.3
_LIBRARY_BYTES, _THREAD_BYTES = 350 << 20, 200 << 20


def configure(
    *, cache: int | str | None = None, threads: int | None = None, progress: bool | None = None
) -> Any:
    """Set the cache budget, the thread count or progress bars, for good or in a `with` block.

    Parameters
    ----------
    cache : int or str, optional
        Bytes, such as "2GB", for decoded blocks that a fit reuses; on a cluster, the total over all workers.
        The default is 30% of the memory limit, or less where that is tight.
    threads : int, optional
        Threads to use without a cluster. The default is the CPU allocation, as far as memory allows.
    progress : bool, optional
        False hides progress bars, which otherwise show on a terminal and in a notebook, and the
        notice that routines are being compiled.

    Examples
    --------
    >>> import dunsup as du
    >>> with du.configure(cache="1GB", threads=1):
    ...     model = du.KMeans(2).fit([[0.0], [0.1], [5.0]])
    """
    import dask

    given = {
        "cache": None if cache is None else dask.utils.parse_bytes(cache),
        "threads": None if threads is None else check_count("threads", threads),
        "progress": progress,
    }
    return dask.config.set({f"dunsup.{k}": v for k, v in given.items() if v is not None})


def setting(name: str) -> Any:
    """A value from `configure`, from Dask's configuration files or from `DASK_DUNSUP__*`."""
    import dask

    return dask.config.get(f"dunsup.{name}", None)


def thread_count() -> int:
    """Threads for a pass that runs in this process."""
    import dask.system

    allocated = int(os.environ.get("SLURM_CPUS_PER_TASK", dask.system.CPU_COUNT))
    chosen = setting("threads") or dask.config.get("num_workers", None)
    fitting = max(1, (memory_limit() - _LIBRARY_BYTES) // _THREAD_BYTES)
    return int(chosen or min(allocated, dask.system.CPU_COUNT, fitting))


def cgroup_limits(membership: str, root: Path) -> Iterator[int]:
    """The memory limits of a process's control groups and of all their ancestors."""
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = (
            (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        )
        for folder in (Path(group), *Path(group).parents):
            file = top / folder.relative_to("/") / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                yield int(text)


@cache
def memory_limit() -> int:
    """The least of this machine's memory and of the container's, Slurm's and ulimit's limits."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        membership = Path("/proc/self/cgroup")
        if membership.exists():
            limits += cgroup_limits(membership.read_text(), Path("/sys/fs/cgroup"))
        limits += [psutil.Process().rlimit(r)[0] for r in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", 0)) << 20)
    cpus = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "1")
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(cpus) << 20)
    return min(limit for limit in limits if limit > 0)


def cache_budget(workers: Sequence[tuple[int, int]] | None) -> int:
    """Bytes of decoded blocks that one fit may hold, here or on workers of (bytes, threads)."""
    import dask

    if (chosen := setting("cache")) is not None:
        return int(dask.utils.parse_bytes(chosen))
    if workers is None:
        return _spare(memory_limit(), thread_count())
    return sum(_spare(limit or 2 << 30, threads) for limit, threads in workers)


def _spare(limit: int, threads: int) -> int:
    """Dask's workers start to spill at 70% of their limit, and the libraries and passes come first."""
    return int(
        max(0, min(_CACHE_SHARE * limit, 0.7 * limit - _LIBRARY_BYTES - threads * _THREAD_BYTES))
    )


def require_memory(size: float, what: str, alternative: str) -> None:
    """Refuse an allocation that cannot fit, before it is made."""
    if size > 1 << 27 and size > 0.8 * memory_limit():
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, and this process may use "
            f"{memory_limit() / 1e9:,.1f} GB. {alternative}"
        )
