"""The names under which classes and their fields stand in a model file.

Each class declares its own, so that code can be renamed freely. A change to a tag or a key is a
change of format, and needs a migration.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)


class Layout(NamedTuple):
    """How one class is stored."""

    tag: str
    fields: dict[str, str] | None  # by key; None for an estimator, whose parameters are public


CLASSES: dict[str, type] = {}
LAYOUTS: dict[type, Layout] = {}


def register(cls: type, layout: Layout) -> None:
    """Let a model file hold this class."""
    CLASSES[layout.tag], LAYOUTS[cls] = cls, layout


def stored(tag: str, /, *same: str, **renamed: str) -> Callable[[Class], Class]:
    """Store a dataclass under `tag`, with its fields under the `same` keys, or as `key="field"`."""

    def declare(cls: Class) -> Class:
        register(cls, Layout(tag, {key: key for key in same} | renamed))
        return cls

    return declare
