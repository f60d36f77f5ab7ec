"""Timing beside peers, and peak memory in a fresh process."""

import gc
import os
import subprocess
import sys
import time
from pathlib import Path


def timed(work):
    gc.collect()
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def best_time(work, repeats=4, seconds_allowed=6):
    """The best time after a warm-up, and the last result. Long work is repeated less."""
    seconds, result = timed(work)
    if seconds > 30:  # a warm-up is lost in a run this long
        return seconds, result
    times = []
    while len(times) < repeats * (5 if seconds < 0.02 else 1) and sum(times) < seconds_allowed:
        del result
        seconds, result = timed(work)
        times.append(seconds)
    return min(times), result


def race(title, ours, peers, quality=None):
    """Time `ours` and each peer, and print the ratios. `quality` turns a result into text."""
    seconds, result = best_time(ours)
    print(f"{title}: dunsup {seconds:.4g} s{_note(quality, result)}", flush=True)
    for name, peer in peers.items():
        theirs, result = best_time(peer)
        print(
            f"    {theirs / seconds:7.2f}x  {name} {theirs:.4g} s{_note(quality, result)}",
            flush=True,
        )
    return seconds


def _note(quality, result):
    return f" ({quality(result)})" if quality else ""


def command(*arguments, **environment):
    """Run the installed `dunsup` command."""
    python(Path(sys.executable).with_name("dunsup"), *arguments, **environment)


def peak_memory(statement):
    """The peak resident gigabytes of a fresh process that runs `statement`, and its seconds."""
    script = (
        "import re, time, warnings, dunsup as du, sklearn.base\n"
        "warnings.simplefilter('ignore'); began = time.perf_counter()\n"
        f"{statement}\n"
        "peak = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]\n"
        "print(int(peak) * 1024 / 1e9, time.perf_counter() - began)"
    )
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    gigabytes, seconds = map(float, done.stdout.split()[-2:])
    return gigabytes, seconds


def python(*arguments, **environment):
    """Run a fresh interpreter, which may keep its bytecode as a user's would."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)
