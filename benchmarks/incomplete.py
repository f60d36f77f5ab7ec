"""Latent classes, missing values, and the search on wide data"""

import numpy as np
import pandas as pd
from stepmix.stepmix import StepMix

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import best_time, peak_memory, timed

NUMBERS, CATEGORIES = ["dep_delay", "arr_delay", "air_time", "distance"], ["carrier", "origin"]


def classes():
    frame = lakes.flights()[NUMBERS + CATEGORIES].dropna().sample(100_000, random_state=0)
    coded = frame.assign(**{name: pd.factorize(frame[name])[0] for name in CATEGORIES}).to_numpy(
        float
    )
    parts = {
        "numbers": {"model": "gaussian_diag", "n_columns": 4},
        "levels": {"model": "categorical", "n_columns": 2},
    }
    ours, model = best_time(lambda: du.LatentClass(5).fit(frame))
    theirs, peer = timed(
        lambda: StepMix(5, measurement=parts, random_state=0, progress_bar=0).fit(coded)
    )
    print(
        f"5 classes of 100,000 flights: dunsup {ours:.2f} s ({model.log_likelihood_ / 1e5:.4f} a row), "
        f"StepMix {theirs:.1f} s ({peer.score(coded):.4f}), {theirs / ours:.0f}x"
    )
    fit = f"du.configure(cache='1GB'); du.LatentClass().fit({lakes.lake('mixed', 10_000_000, lakes.mixed_rows)!r})"
    gigabytes, seconds = peak_memory(fit)
    print(
        f"the default search, 10M x 10 mixed: {seconds:.1f} s, {gigabytes:.2f} GB with a cache of 1 GB"
    )


def holes():
    rows = np.ascontiguousarray(lakes.read(lakes.elliptical(1_000_000, 10, 8)))
    holed = np.where(np.random.default_rng(0).random(rows.shape) < 0.3, np.nan, rows)
    model = du.GaussianMixture(8, covariance_type="full", missing="em")
    whole, incomplete = (best_time(lambda x=x: model.fit(x), 2)[0] for x in (rows, holed))
    print(
        f"8 full covariances, 1M x 10: {whole:.2f} s; with 30% missing {incomplete:.2f} s, {incomplete / whole:.1f} times that"
    )


def wide():
    rows = lakes.read(lakes.elliptical(5000, 100, 4))
    with du.configure(threads=1):
        seconds, model = timed(lambda: du.GaussianMixture().fit(rows))
    print(
        f"the default search, 5,000 x 100, one thread: {seconds:.1f} s, "
        f"{model.covariance_type_} {model.n_components_}, BIC {model.bic_:,.0f}"
    )


def run():
    for part in classes, holes, wide:
        part()
