"""Dissimilarities, trees, medoids and fuzzy clustering"""

import tempfile

import fastcluster
import gower_exp
import kmedoids
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from sklearn.metrics import pairwise_distances

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import best_time, peak_memory, race
from benchmarks.r import time_in_r


def beside_r(seconds, name, frame, statement, result="0"):
    theirs, value = time_in_r(frame, statement, result)
    print(
        f"    {theirs / seconds:7.2f}x  {name} {theirs:.3g} s" + f" ({value:.7g})" * (result != "0")
    )


def gower_matrix(random):
    frame = lakes.mixed_rows(random, 10_000)
    plain = frame.astype({name: object for name in frame if name.startswith("t")})
    seconds = race(
        "Gower matrix, 10,000 x 10 mixed",
        lambda: du.distances(frame, metric="gower"),
        {"gower-exp": lambda: gower_exp.gower_matrix(plain)},
        lambda matrix: f"mean {matrix[:100].mean():.5f}",
    )
    beside_r(seconds, "daisy", frame, "daisy(x, 'gower')")


def exact(random):
    rows = lakes.overlapping_rows(random, 10_000, 10, 8)
    race(
        "exact PAM, 10,000 x 10, k = 8",
        lambda: du.KMedoids(8).fit(rows).inertia_,
        {"kmedoids": lambda: kmedoids.fasterpam(pairwise_distances(rows), 8, random_state=0).loss},
        lambda loss: f"loss {loss:.2f}",
    )
    for method in ("ward", "single", "complete", "average", "centroid"):
        peers = {
            "fastcluster, matrix": lambda m=method: fastcluster.linkage(
                pdist(rows), m, preserve_input=False
            )
        }
        if method in ("ward", "single", "centroid"):
            peers["fastcluster, vectors"] = lambda m=method: fastcluster.linkage_vector(rows, m)
        race(
            f"exact {method} tree, 10,000 x 10",
            lambda m=method: du.AgglomerativeClustering(8, linkage=m).fit(rows),
            peers,
        )
    few = pd.DataFrame(lakes.overlapping_rows(random, 2000, 4, 4))
    seconds = race(
        "DIANA, 2,000 x 4",
        lambda: du.DivisiveClustering().fit(few).coefficient_,
        {},
        "{:.7g}".format,
    )
    beside_r(seconds, "diana", few, "diana(x)", "fit$dc")
    for fuzziness in (2, 1.3):
        model = du.FuzzyClustering(4, fuzziness=fuzziness)
        seconds = race(
            f"FANNY, 2,000 x 4, fuzziness {fuzziness}",
            lambda m=model: m.fit(few).objective_,
            {},
            "{:.7g}".format,
        )
        beside_r(
            seconds, "fanny", few, f"fanny(x, 4, memb.exp = {fuzziness})", "fit$objective[[1]]"
        )


def clara():
    path = lakes.lake("mixed", 10_000_000, lakes.mixed_rows)
    with tempfile.TemporaryDirectory() as out:
        job = f"du.write(du.KMedoids(8, metric='gower').fit({path!r}), {path!r}, {out!r} + '/rows', overwrite=True)"

        def read_and_write():
            labels = np.arange(pq.read_table(path).num_rows, dtype=np.int32) * 2654435 % 8
            pq.write_table(pa.table({"cluster": labels}), f"{out}/labels.parquet")

        race(
            "Gower CLARA, 10,000,000 x 10, fit and write",
            lambda: exec(job),
            {"reading, and writing one column": read_and_write},
        )
        print(f"    peak memory {peak_memory(job)[0]:.2f} GB")
    if (loans := lakes.loans()) is not None:
        frame = loans[["dti", "payment_inc_ratio", "loan_amnt", "annual_inc", "home_", "purpose_"]][
            :20_000
        ]
        whole, sampled = (
            du.KMedoids(8, metric="gower", sample_size=m).fit(frame).inertia_
            for m in (20_000, 2000)
        )
        print(
            f"CLARA's cost on 20,000 loans, from samples of 2,000: {sampled / whole - 1:+.3%} on exact PAM"
        )


def ward_at_scale(random):
    rows = lakes.overlapping_rows(random, 10_000, 10, 8)
    tree, _ = best_time(lambda: hierarchy.linkage(rows, "ward"), 2)
    for n in (2_500_000, 10_000_000):
        path = lakes.overlapping(n, 10, 8)
        seconds, _ = best_time(lambda p=path: du.AgglomerativeClustering(8).fit(p), 2)
        print(
            f"Ward, {n:,} x 10, fit and assign: {seconds:.2f} s, {seconds / tree:.1f} times SciPy's tree of 10,000"
        )


def run():
    random = np.random.default_rng(0)
    gower_matrix(random)
    exact(random)
    clara()
    ward_at_scale(random)
