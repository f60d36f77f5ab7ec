"""Clusters never hang, and workers that come late get their share."""

import os
import signal
import subprocess
import sys
import time

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, Status

import dunsup as du
from dunsup.engine.batch import Batch
from dunsup.engine.graphs import Blocks
from dunsup.engine.passes import Passes
from dunsup.engine.rows import Rows
from dunsup.prepare.moments import moments
from tests.helpers import ABC, blobs, write_lake


@pytest.fixture
def empty():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "processes": False,
        "protocol": "tcp",
    }
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, memory_limit="20GB", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def counted_rows(log):
    def read(part, block):
        (log / f"{block}-{time.monotonic_ns()}").touch()
        yield Batch(part, None, block, 0, 10)

    return Rows(Passes(Blocks([np.ones((10, 1))] * 6, [10] * 6, True, True)), read, None, 8)


def test_fits_inside_tasks_share_the_workers(client, lake):
    def fit(k):
        return len(du.KMeans(k, columns=ABC).fit(lake).cluster_sizes_)

    assert [future.result(90) for future in client.map(fit, range(2, 7))] == [2, 3, 4, 5, 6]


def test_paused_workers_are_an_error_in_bounded_time(empty, lake):
    with dask.config.set({"distributed.worker.memory.pause": False, "dunsup.worker-timeout": 2}):
        empty.cluster.scale(1)
        empty.wait_for_workers(1)
        empty.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused))
        with pytest.raises(TimeoutError, match="paused for lack of memory"):
            du.PCA(columns=ABC).fit(lake)


def test_an_adaptive_cluster_that_starts_empty_gets_its_cache(empty, tmp_path):
    empty.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
    rows = counted_rows(tmp_path)
    assert [rows.reduce(moments, "").rows for _ in range(5)] == [60] * 5
    assert len(list(tmp_path.iterdir())) <= 2 * 6


def test_a_worker_that_joins_later_adds_to_the_cache(empty, tmp_path, monkeypatch):
    monkeypatch.setattr("dunsup.engine.resources._spare", lambda limit, threads: 2 * 80)  # blocks
    rows, rereads = counted_rows(tmp_path), []
    for workers in (1, 2):
        empty.cluster.scale(workers)
        empty.wait_for_workers(workers)
        rows.reduce(moments, "")
        before = len(list(tmp_path.iterdir()))
        rows.reduce(moments, "")
        rereads.append(len(list(tmp_path.iterdir())) - before)
    assert 6 > rereads[0] > rereads[1]


LONG_KERNEL = """
import signal, time, numpy as np, dunsup as du
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
rows = np.random.default_rng(0).normal(size=(75_000, 60))
model = du.AgglomerativeClustering(linkage="single", sample_size=len(rows))
model.fit(rows[:3000])
print(flush=True)
try:
    model.fit(rows)
except KeyboardInterrupt:
    print(flush=True)
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_is_heard_while_a_kernel_runs():
    with subprocess.Popen([sys.executable, "-c", LONG_KERNEL], stdout=subprocess.PIPE) as fit:
        fit.stdout.readline()
        time.sleep(1.5)
        fit.send_signal(signal.SIGINT)
        assert fit.stdout.readline() == b"\n"
        assert fit.wait(15) == 0  # the kernel would take a minute


@pytest.mark.parametrize("name", ["KMeans(6, tol=1e-9", "GaussianMixture(3, covariance_type='VVV'"])
def test_a_checkpoint_resumes_on_another_kind_of_cpu(rng, tmp_path, monkeypatch, name):
    """The stand-in for the other CPU finds its start and its moments with other last bits."""
    path = write_lake(blobs(rng, 200_000, 4, 3, apart=1)[0], tmp_path / "lake", files=2)
    model = eval(f"du.{name})").set_params(checkpoint=tmp_path / "checkpoint")
    first, passes = model.fit(path).summary(), model.n_passes_
    done = len(list((tmp_path / "checkpoint").glob("*.npz")))
    exact = Rows.reduce

    def rounded(self, summarise, label):
        summary = exact(self, summarise, label)
        if label == "Reading":
            summary[0].mean[:] *= 1 + 4e-16
            summary[0].squares[:] *= 1 + 4e-16
        return summary

    monkeypatch.setattr(Rows, "reduce", rounded)
    np.testing.assert_allclose(model.fit(path).summary(), first, rtol=1e-9)
    assert done > 0 and model.n_passes_ == passes - done
