"""Which decoded blocks a fit holds between passes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class BlockCache:
    """A fixed subset of the blocks, within a byte budget. The others are read again.

    A pass visits every block once, so evicting the least recently used would never hit.
    """

    budget: int
    runs: Sequence[range]  # the blocks of each job, which are held together or not at all
    sizes: Sequence[int | None]  # the most bytes that each block can take, where known
    held: dict[range, Any] = field(default_factory=dict)

    def size_of(self, run: range) -> int:
        """The most bytes that a run can take."""
        return sum(self.sizes[block] or 0 for block in run)

    def allowances(self) -> dict[range, int]:
        """The runs to keep from the next pass, each with the bytes that it may take."""
        if None in self.sizes:
            share = self.budget // len(self.runs)
            return dict.fromkeys(self.runs, share) if share else {}
        free, chosen = self.budget - sum(map(self.size_of, self.held)), {}
        for run in self.runs if free else ():
            if run not in self.held and 0 < (size := self.size_of(run)) <= free:
                chosen[run] = size
                free -= size
        return chosen
