"""Trying again after a storage error that may pass."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from dunsup.errors import UnreadableError

Result = TypeVar("Result")
_PAUSES = (0.05, 0.25, 1.0)
_LASTING = (
    FileNotFoundError,
    FileExistsError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def with_retries(work: Callable[[], Result]) -> Result:
    """Do work that is safe to repeat, up to four times."""
    for pause in _PAUSES:
        try:
            return work()
        except (OSError, UnreadableError) as error:
            if isinstance(error, _LASTING) or getattr(error, "errno", None) in _FULL:
                raise
        time.sleep(pause)
    return work()
