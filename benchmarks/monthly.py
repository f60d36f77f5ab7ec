"""Drift, outliers, refits and groups"""

import tempfile
from unittest.mock import patch

import numpy as np
import pandas as pd
import sklearn.cluster

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import best_time, peak_memory, timed


def checks():
    path = lakes.overlapping(4_000_000, 20, 16)
    fit, model = best_time(lambda: du.KMeans(16).fit(path))
    predict, _ = best_time(lambda: model.predict(path).compute())
    other = du.KMeans(8).fit(path)
    jobs = {
        "drift": lambda: du.drift(model, path),
        "compare": lambda: du.compare(model, other, path),
        "outlier_score": lambda: model.outlier_score(path).compute(),
    }
    for name, job in jobs.items():
        print(f"{name}, 4M x 20: {best_time(job)[0] / predict:.2f} times predict ({predict:.2f} s)")
    print(f"refit: {best_time(lambda: model.refit(path))[0] / fit:.2f} times fit ({fit:.2f} s)")
    with tempfile.TemporaryDirectory() as folder:

        def write():
            du.write(model, path, folder, overwrite=True)

        checked = best_time(write, 8)[0]
        with patch("dunsup.apply._WATCHED", None):
            print(
                f"write: {checked / best_time(write, 8)[0]:.2f} times as long as with no check for drift"
            )


def in_groups(random, n):
    return (
        pd.DataFrame(lakes.overlapping_rows(random, n, 6, 4))
        .add_prefix("x")
        .assign(group=random.integers(1000, size=n))
    )


def groups():
    path = lakes.lake("groups", 10_000_000, in_groups)
    theirs, _ = timed(
        lambda: [
            sklearn.cluster.KMeans(4).fit(np.asarray(own.drop(columns="group")))
            for _, own in pd.read_parquet(path).groupby("group")
        ]
    )
    for starts in "auto", 1:  # scikit-learn makes one
        fit = f"du.PerGroup(du.KMeans(4, n_init={starts!r}), 'group').fit({path!r})"
        gigabytes, ours = peak_memory(fit)
        print(
            f"1,000 groups in 10M x 6, n_init={starts}: {ours:.1f} s and {gigabytes:.2f} GB; "
            f"a loop of scikit-learn {theirs / ours:.2f}x"
        )


def run():
    checks()
    groups()
