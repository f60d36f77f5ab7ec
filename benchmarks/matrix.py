"""One piece of work through every kind of input, as a row of ratios."""

import os
import re
import time
import timeit
from collections import Counter
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

KINDS = ["C", "F", "C32", "F32", "pandas", "dd", "da", "path"]
#: Only the rows whose titles match are timed.
MATCH = os.environ.get("MATCH", "")
tally = Counter()


def is_wanted(title):
    return re.search(MATCH, title)


def inputs_of(rows, folder):
    """Each kind of input, with how a peer gets it into memory."""
    frame, chunk = pd.DataFrame(rows).add_prefix("c"), max(len(rows) // 4, 5000)
    frame.to_parquet(path := f"{folder}/{len(rows)}-{rows.shape[1]}.parquet", row_group_size=chunk)
    arrays = [np.array(rows, dtype, order=order) for dtype in ("f8", "f4") for order in "CF"]
    lazy = dd.read_parquet(path, split_row_groups=True), da.from_array(rows, chunks=(chunk, -1))
    pairs = [(data, lambda data: data) for data in (*arrays, frame)]
    pairs += [*((data, computed) for data in lazy), (path, pd.read_parquet)]
    return dict(zip(KINDS, pairs, strict=True))


def frame_inputs(frame, folder, name="frame"):
    """The same for a table that is no array."""
    frame.to_parquet(path := f"{folder}/{name}-{len(frame)}.parquet", row_group_size=60_000)
    with dask.config.set({"dataframe.convert-string": False}):  # prince fails on Dask's own type
        lazy = dd.read_parquet(path, split_row_groups=True)
    return {"pandas": (frame, computed), "dd": (lazy, computed), "path": (path, pd.read_parquet)}


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


def seconds_of(work, may_compile=False):
    """The best of as many runs as fit in a fifth of a second, after one to warm up."""
    first = timeit.timeit(work, number=1)
    if first > 2 and not may_compile:
        return first
    return min(timeit.repeat(work, number=1, repeat=int(np.clip(0.2 / first, 2, 100))))


def rest():
    time.sleep(0.3)  # BLAS and OpenMP leave their threads spinning, which would slow the other side


def print_row(title, ours, theirs, note=""):
    ratios = np.divide(theirs, ours)
    tally.update(np.digitize(ratios.round(1), [1, 2]).tolist())
    cells = "".join(f"{ratio:8.1f}" for ratio in ratios)
    print(f"{title:56}{ours[0] * 1e3:9.2f}{cells}  {note}", flush=True)


def print_heading(kinds):
    print(f"{'':56}{'ms':>9}" + "".join(f"{kind:>8}" for kind in kinds))


def time_row(title, inputs, ours, peers, note=None):
    """`ours` and each peer take an input, and return the work to time on it.

    So they can fit a model first. A peer can also be its seconds, if it times itself.
    """
    if not is_wanted(title):
        return

    fitted = {}  # a peer's slow fit is made once for each type and precision

    def of_peer(peer, data, load):
        if isinstance(peer, float):
            return peer + seconds_of(partial(load, data))
        key = peer, type(loaded := load(data)), getattr(loaded, "dtype", None)
        work = fitted[key] = fitted.get(key) or peer(loaded)
        return seconds_of(lambda: work(load(data)))

    theirs = [min(of_peer(peer, *given) for peer in peers) for given in inputs.values()]
    rest()
    works = ((ours(data), data) for data, _ in inputs.values())
    times = [seconds_of(lambda w=work, d=data: computed(w(d)), True) for work, data in works]
    print_row(title, times, theirs, note(inputs["C"][0]) if note else "")
