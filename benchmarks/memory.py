"""Peak memory of jobs with many clusters, many columns or long texts"""

import tempfile

import numpy as np
import pandas as pd

from benchmarks.harness import peak_memory
from benchmarks.lakes import lake

ROWS = "import numpy as np; rows = np.random.default_rng(0).normal(size={}); "
JOBS = {
    "choose_k over 2 to 300, on 50,000 x 10": ROWS.format((50_000, 10))
    + "du.choose_k(du.KMeans(), rows, range(2, 301))",
    "10 diagonal components, on 1,000 x 6,000": ROWS.format((1000, 6000))
    + "du.GaussianMixture(10, covariance_type='diag').fit(rows)",
    "2,000 diagonal components, on 50,000 x 10": ROWS.format((50_000, 10))
    + "du.GaussianMixture(2000, covariance_type='diag', max_iter=5).fit(rows)",
}


def with_texts(random, n):
    texts = [random.bytes(5000).hex() for _ in range(n)]
    return pd.DataFrame({"a": random.normal(size=n), "b": np.arange(n) % 7.0, "text": texts})


def run():
    texts = lake("texts", 100_000, with_texts)
    with tempfile.TemporaryDirectory() as out:
        write = f"du.write(du.KMeans(3, columns=['a', 'b']).fit({texts!r}), {texts!r}, {out + '/rows'!r})"
        for title, statement in (JOBS | {"write, keeping 100,000 texts of 10 kB": write}).items():
            gigabytes, seconds = peak_memory(statement)
            print(f"{title}: {gigabytes:.2f} GB, {seconds:.1f} s", flush=True)
