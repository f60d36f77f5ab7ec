"""The `dunsup` command's entry point, and how its warnings and errors reach the terminal."""

import io
import os
import signal
import sys
import warnings

from dunsup.cli.commands import app
from dunsup.cli.parsing import in_flags

_EXPLAINED = (ValueError, TypeError, OSError, MemoryError, ImportError)


def _say(kind: str, message: object) -> None:
    from dunsup.cli.printing import plain

    print(f"{kind}: {plain(in_flags(' '.join(str(message).splitlines())))}", file=sys.stderr)


def main() -> None:
    """Run the command line. Bad input ends with one line, and DUNSUP_DEBUG=1 shows the rest."""
    warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that `finally` cleans up
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dunsup")
    except Exception as error:
        if os.environ.get("DUNSUP_DEBUG"):
            raise
        message = str(error)
        if not (message and isinstance(error, _EXPLAINED)):
            message = f"{type(error).__name__}: {error} (DUNSUP_DEBUG=1 shows more)"
        _say("Error", message)
        sys.exit(1)
