"""The errors and warnings that dunsup raises on purpose."""

import difflib
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class DataError(ValueError):
    """The data cannot be used as asked. The message names the cause and the fix."""


class TooFewRowsError(DataError):
    """The usable rows, or their levels, cannot give as many clusters or components as were asked for."""


class UnreadableError(DataError):
    """A file could not be decoded. It is damaged, or the store failed while it was read."""


class ModelFileError(ValueError):
    """A model file is damaged, is not a model, or comes from a newer dunsup."""


class DunsupWarning(UserWarning):
    """The fit finished, but its result may not be what you want."""


def warn(warning: Warning) -> None:
    """Warn, pointing at the first caller outside dunsup."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def listed(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cutting a long list short."""
    items = items if isinstance(items, Sequence) else list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def no_such_column(name: str, known: Sequence[str], where: str) -> DataError:
    """The error for a misspelt column, with the nearest real name."""
    lowered = {column.lower(): column for column in known}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    hint = (
        f"Did you mean {lowered[close[0]]!r}?"
        if close
        else f"The columns are {listed(map(repr, known), 20)}."
    )
    return DataError(f"No column matches {name!r} (in {where}). {hint}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a parameter that is not one of its choices."""
    if (hasattr(value, "__len__") and not isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {listed(map(repr, choices), 20)}, not {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return a parameter that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_amount(name: str, value: object) -> float:
    """Return a parameter that must be a finite number, zero or more."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < float("inf"):
        raise ValueError(f"{name} must be a number, zero or more, not {value!r}.")
    return float(value)
