"""Gaussian mixtures"""

import numpy as np
import sklearn.mixture

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import best_time, peak_memory, race
from benchmarks.r import time_in_r
from dunsup.data.inputs import as_source
from dunsup.prepare.preparation import Preparation, Survey

LOAN_COLUMNS = ["loan_amnt", "annual_inc", "revol_bal", "open_acc", "dti", "revol_util"]


def one_model(n, d, k, kind):
    path = lakes.elliptical(n, d, k)
    rows = np.ascontiguousarray(lakes.read(path))
    ours = du.GaussianMixture(k, covariance_type=kind)
    theirs = sklearn.mixture.GaussianMixture(k, covariance_type=kind, random_state=0)
    race(
        f"{n:,} x {d}, {k} {kind} covariances, from Parquet",
        lambda: ours.fit(path),
        {"scikit-learn": lambda: theirs.fit(lakes.read(path))},
        lambda model: f"log-likelihood per row {model.score(rows):.7f}",
    )
    theirs.set_params(warm_start=True, tol=0)
    short, long = (
        best_time(lambda m=m: theirs.set_params(max_iter=m).fit(rows), 1)[0] for m in (1, 4)
    )
    with Preparation(as_source(path), ours).survey(Survey()) as training:
        seconds, _ = best_time(lambda: training.rows.reduce(ours._model, ""))
    each = (long - short) / 3
    print(
        f"    {each / seconds:7.2f}x  one EM pass: dunsup {seconds:.4f} s, scikit-learn {each:.3f} s"
    )


def winner(model):
    return f"{model.covariance_type_}, {model.n_components_} components, BIC {model.bic_:,.1f}"


def run():
    one_model(1_000_000, 10, 8, "full")
    one_model(500_000, 23, 5, "diag")
    if (loans := lakes.loans()) is not None:
        frame = loans[LOAN_COLUMNS][:10_000]
        seconds = race(
            "default search, 10,000 x 6 loans", lambda: du.GaussianMixture().fit(frame), {}, winner
        )
        theirs, bic = time_in_r(frame, "Mclust(x, verbose = FALSE)", "fit$bic")
        print(f"    {theirs / seconds:7.2f}x  Mclust {theirs:.1f} s (BIC {bic:,.1f})")
    path = lakes.elliptical(10_000_000, 10, 8)
    race("default search, 10,000,000 x 10", lambda: du.GaussianMixture().fit(path), {}, winner)
    for rows in (10_000_000, 40_000_000):
        fit = f"du.GaussianMixture().fit({lakes.elliptical(rows, 10, 8)!r})"
        gigabytes, _ = peak_memory(f"du.configure(cache='0.25GB'); {fit}")
        print(f"peak memory, {rows:,} x 10, with a cache of 0.25 GB: {gigabytes:.2f} GB")
