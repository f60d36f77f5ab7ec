"""An input's rows as one reader gives them, with the blocks that a fit holds between passes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dunsup.engine.passes import Passes
from dunsup.engine.tasks import Job, Reader, Summarise, read_cached

Run = tuple[int, ...]


class Rows:
    """The batches that `read` and then `prepare` make of each block.

    Given the bytes of a prepared row, it caches a fixed subset of the blocks, and reads the others
    again. A pass visits every block once, so evicting the least recently used would never hit.
    """

    def __init__(
        self,
        passes: Passes,
        read: Reader,
        prepare: Callable[[Any], Any] | None = None,
        cached_row_bytes: int = 0,
    ) -> None:
        self.passes, self._read, self._prepare = passes, read, prepare
        self._is_caching = cached_row_bytes > 0
        self._sizes = [n and n * cached_row_bytes for n in passes.bounds]  # at most, where known
        self._cached: dict[Run, Any] = {}

    def reduce(self, summarise: Callable[[Any], Any], label: str) -> Any:
        """Make one pass, and return the merged summary of all batches."""
        passes, runner = self.passes, self.passes.runner
        runner.refresh()  # workers come and go, and their memory with them
        allowances = self._allowances(runner.cache_budget() if self._is_caching else 0)
        again = Summarise(read_cached, None, summarise, 0, runner.shares_blocks)
        jobs = [Job(again, run, [result] * len(run)) for run, result in self._cached.items()]
        passing = Summarise(self._read, self._prepare, summarise, 0, runner.shares_blocks)
        keeping = replace(passing, allowance=max(allowances.values(), default=0))
        for run, allowance in allowances.items():
            jobs.append(passes.job(keeping if allowance else passing, run, allowance))
        jobs.sort(key=lambda job: job.blocks)
        summary, sizes, cached = passes.run(jobs, label, bool(allowances))
        self._sizes = list(sizes)
        wanted = [job for job in jobs if job.allowance]
        self._cached.update(zip([job.blocks for job in wanted], cached, strict=True))
        self._release([job.blocks for job in wanted if self._size_of(job.blocks) > job.allowance])
        if not passes.blocks.ordered and len(self._cached) < len(jobs):
            self.close()
        return summary

    def _size_of(self, run: Run) -> int:
        return sum(self._sizes[block] or 0 for block in run)

    def _allowances(self, budget: int) -> dict[Run, int]:
        """The jobs that read the input, each with the bytes that it may keep."""
        passes, is_known = self.passes, None not in self._sizes
        if (
            not passes.blocks.ordered
            and is_known
            and self._size_of(tuple(range(len(self._sizes)))) > budget
        ):
            budget = (
                0  # blocks of two computes need not add up to the rows, so it is all or nothing
            )
        free = budget - sum(map(self._size_of, self._cached))
        while free < 0:
            free += self._size_of(last := max(self._cached))
            self._release([last])
        held = {block for run in self._cached for block in run}
        longest = passes.runner.longest_run
        if budget and is_known and longest > 1:  # a job is cached whole
            share = budget // passes.runner.threads // max(size or 1 for size in self._sizes)
            longest = max(1, min(longest, share))
        runs = passes.runs([j for j in range(len(self._sizes)) if j not in held], longest)
        if not is_known:
            return dict.fromkeys(runs, budget // len(runs))
        allowances = {}
        for run in runs:
            size = self._size_of(run)
            allowances[run] = max(size, 1) if budget and size <= free else 0
            free -= allowances[run]
        return allowances

    def _release(self, runs: list[Run]) -> None:
        self.passes.runner.release([self._cached.pop(run) for run in runs])

    def close(self) -> None:
        """Release the cached blocks."""
        self._release(list(self._cached))
