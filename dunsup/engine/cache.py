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
    sizes: Sequence[int | None]  # the most bytes that each block can take, where known
    held: dict[int, Any] = field(default_factory=dict)

    def allowances(self) -> dict[int, int]:
        """The blocks to keep from the next pass, each with the bytes that it may take."""
        if None in self.sizes:
            return dict.fromkeys(range(len(self.sizes)), self.budget // len(self.sizes))
        sizes = [size or 0 for size in self.sizes]
        free = self.budget - sum(sizes[index] for index in self.held)
        chosen = {}
        for index, size in enumerate(sizes):
            if index not in self.held and 0 < size <= free:
                chosen[index] = size
                free -= size
        return chosen
