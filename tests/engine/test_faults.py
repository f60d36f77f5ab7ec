"""Faults, on real worker processes."""

import _thread
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import dunsup as du
import tests.flaky  # noqa: F401
from dunsup.engine.rows import Rows
from tests.helpers import ROOT, blobs, eventually, write_lake

pytestmark = pytest.mark.filterwarnings("ignore:.* did not converge")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
COLUMNS = ["c0", "c1", "c2", "c3"]


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    values = blobs(np.random.default_rng(0), 400_000, 4, 5, apart=1)[0]
    frame = pd.DataFrame(values, columns=COLUMNS).assign(id=np.arange(400_000))
    return write_lake(frame, tmp_path_factory.mktemp("faults") / "lake", files=8)


def iterative():
    return [
        du.KMeans(7, columns=COLUMNS),
        du.GaussianMixture(3, covariance_type="VVV", columns=COLUMNS),
    ]


def on_threads(model, data):
    with dask.config.set(scheduler="threads"):
        return model.fit(data).summary()


@pytest.fixture
def after_pass(monkeypatch):
    """Calls `hooks[n]` once pass n is over, and `hooks[None]` after each."""
    hooks, reduce = {}, Rows.reduce

    def watched(self, *arguments, **options):
        summary = reduce(self, *arguments, **options)
        hooks.pop(self.passes.count, hooks.get(None, list))()
        return summary

    monkeypatch.setattr(Rows, "reduce", watched)
    return hooks


@pytest.fixture
def flaky(big, tmp_path):
    (cues := tmp_path / "cues").mkdir()
    options = {"root": str(big.parent), "cues": str(cues), "driver": os.getpid()}
    return du.Dataset("flaky://lake", storage_options=options), cues


def is_clean(client):
    return eventually(
        lambda: (
            not client.cluster.scheduler.tasks
            and not any(client.run(lambda dask_worker: len(dask_worker.data)).values())
        )
    )


@pytest.mark.parametrize("model", iterative(), ids=["kmeans", "mixture"])
def test_losing_and_gaining_workers_changes_no_bit(big, client, after_pass, model):
    expected = on_threads(model, big)
    client.wait_for_workers(2)
    victim = next(iter(client.run(os.getpid).values()))
    after_pass[1] = lambda: (os.kill(victim, signal.SIGKILL), client.cluster.scale(3))
    after_pass[2] = lambda: client.wait_for_workers(3)
    try:
        assert model.fit(big).summary().equals(expected) and not after_pass
    finally:
        client.cluster.scale(2)
        assert eventually(lambda: len(client.nthreads()) == 2)


def test_a_worker_killed_mid_write_leaves_each_row_once(big, flaky, client):
    data, cues = flaky
    (cues / "die-rb").touch()
    model = du.KMeans(3, columns=COLUMNS).fit(data)
    (cues / "die-wb").touch()
    assert du.write(model, data, "flaky://out", overwrite=True).rows == 400_000
    assert_array_equal(pd.read_parquet(big.parent / "out")["id"], np.arange(400_000))
    assert not list(cues.iterdir())
    client.wait_for_workers(2)


def test_a_passing_storage_error_is_retried_and_a_lasting_one_is_named(
    big, flaky, client, after_pass
):
    (data, cues), model = flaky, du.KMeans(3, columns=COLUMNS)
    expected = on_threads(model, big)

    def fail(mode, times):
        for number in range(times):
            (cues / f"fail-{mode}-{number}").touch()

    fail("rb", 2), fail("wb", 2)
    after_pass[1] = lambda: fail("rb", 3)
    with du.configure(cache=0):
        assert model.fit(data).summary().equals(expected)
        assert du.write(model, data, "flaky://retried").rows == 400_000 and not list(cues.iterdir())
        after_pass[1] = lambda: fail("rb", 99)
        with pytest.raises(OSError, match=r"hiccuped.*part-\d.parquet"):
            model.fit(data)
    assert is_clean(client)


def test_a_path_that_workers_cannot_see_is_a_clear_error(lake, client):
    source = du.data.inputs.as_source(lake)
    shutil.rmtree(lake)
    with pytest.raises(du.DataError, match="worker cannot see it.*every worker shares"):
        du.PCA(columns="a").fit(source)


def test_a_worker_without_dunsup_and_no_worker_at_all_are_clear_errors(lake):
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, Client(cluster) as client:
        with (
            dask.config.set({"dunsup.worker-timeout": 1}),
            pytest.raises(TimeoutError, match="no worker for 1 s"),
        ):
            du.PCA(columns="a").fit(lake)
        cluster.scale(1), client.wait_for_workers(1)
        client.run(exec, "import sys; sys.modules['dunsup'] = None", {})
        with pytest.raises(ImportError, match="dunsup .* is not installed on tcp://127.0.0.1"):
            du.PCA(columns="a").fit(lake)


@pytest.mark.parametrize("ending", ["success", "error", "interrupt"])
def test_nothing_of_ours_stays_on_the_workers(big, client, after_pass, ending):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    after_pass[2] = {"success": list, "error": lambda: 1 / 0, "interrupt": _thread.interrupt_main}[
        ending
    ]
    outcome = None
    try:
        du.KMeans(7, columns=COLUMNS).fit(big)
    except (ZeroDivisionError, KeyboardInterrupt) as error:
        outcome = error  # whose traceback still refers to the fit's variables
    signal.signal(signal.SIGINT, handler)
    assert (outcome is None) == (ending == "success") and is_clean(client)


def test_the_scheduler_does_not_grow_over_200_iterations(rng, client, after_pass, tmp_path):
    path, counts = write_lake(rng.normal(size=(100_000, 8)), tmp_path, files=3), []
    after_pass[None] = lambda: counts.append(len(client.cluster.scheduler.tasks))
    model = du.KMeans(
        20, init=rng.normal(size=(20, 8)), algorithm="lloyd", tol=0, max_iter=200
    ).fit(path)
    assert model.n_iter_ == 200 and max(counts[100:]) <= 12


def test_two_fits_can_share_one_client(big, client):
    expected = [on_threads(model, big) for model in iterative()]
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda model: model.fit(big).summary(), iterative())
    assert all(map(pd.DataFrame.equals, found, expected)) and is_clean(client)


@pytest.mark.parametrize(
    ("command", "options"),
    [("kmeans", ["-k", 12]), ("mixture", ["-k", 6, "--covariance-type", "VVV"])],
)
def test_a_killed_fit_resumes_and_reaches_the_same_answer(big, tmp_path, cli, command, options):
    arguments = [
        command,
        big,
        "--exclude",
        "id",
        "--tol",
        0,
        "--max-iter",
        150,
        "--no-report",
        *options,
    ]
    resumable = [*arguments, "--checkpoint", folder := tmp_path / "checkpoint"]
    with subprocess.Popen(
        [sys.executable, "-m", "dunsup", *map(str, resumable), "--cache", "0"]
    ) as driver:
        assert eventually(lambda: len(list(folder.glob("*.npz"))) > 10, 90)
        driver.kill()
    done = len(list(folder.glob("*.npz")))
    cli(*resumable, "--out", tmp_path / "resumed"), cli(*arguments, "--out", tmp_path / "whole")
    resumed, whole = (du.load(tmp_path / name / "model.dunsup") for name in ("resumed", "whole"))
    assert resumed.summary().equals(whole.summary()) and resumed.checkpoint is None
    assert driver.returncode == -signal.SIGKILL and resumed.n_passes_ == whole.n_passes_ - done
    assert "other parameters" in cli(*resumable, "--seed", 1).stderr
    assert "other data" in cli(*resumable, "--where", "c0<3").stderr


def test_a_checkpoint_never_lands_among_other_files(lake):
    with pytest.raises(du.DataError, match="not a dunsup checkpoint"):
        du.KMeans(2, checkpoint=lake).fit(np.eye(3))


PAST_MEMORY = """
import contextlib, os, re, sys, dunsup as du
from tests.helpers import every_estimator

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

if __name__ == "__main__":
    with du.cluster(sys.argv[2]) if sys.argv[2:] else contextlib.nullcontext() as client:
        workers = client and client.run(os.getpid)
        assert {model.fit(sys.argv[1]).n_samples_ for model in every_estimator()} == {30_000_000}
        assert not client or client.run(os.getpid) == workers
        print(max([peak(), *(client.run(peak).values() if client else ())]))
"""


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
@pytest.mark.parametrize("where", ["threads", "workers"])
def test_every_estimator_completes_on_a_lake_5_times_its_memory(rng, tmp_path, where):
    """4.8 GB of rows, in a process or a worker that is allowed 900 MB."""
    lake = write_lake(
        blobs(rng, 100_000, 20, 3)[0], tmp_path / "lake", use_dictionary=False, compression="none"
    )
    for number in range(1, 300):
        os.link(lake / "part-0.parquet", lake / f"part-{number}.parquet")
    (tmp_path / "job.py").write_text(PAST_MEMORY)
    (tmp_path / "c.yaml").write_text("type: local\nworkers: 1\nthreads: 2\nmemory: 900MB")
    command = [
        sys.executable,
        tmp_path / "job.py",
        lake,
        *[tmp_path / "c.yaml"] * (where == "workers"),
    ]
    environment = os.environ | {"SLURM_MEM_PER_NODE": "858", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 900e6
