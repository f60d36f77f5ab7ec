import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from dask.diagnostics import Profiler
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import dunsup as du
from dunsup.engine.batch import Batch
from dunsup.engine.blas import serial_blas
from dunsup.engine.graphs import Blocks
from dunsup.engine.merging import MergeTree, Together, merge_all
from dunsup.engine.passes import Passes
from dunsup.engine.resources import cgroup_limits
from dunsup.engine.rows import Rows
from dunsup.engine.sampling import uniform_sampler
from dunsup.engine.threads import in_threads
from dunsup.prepare.moments import moments
from tests.helpers import ABC, blobs, write_lake


def rows_of(parts, reads=None, weights=None):
    def read(part, block):
        if reads is not None:
            reads.append(block)
        yield Batch(part, None if weights is None else weights[block], block, 0, len(part))

    passes = Passes(Blocks(parts, [len(part) for part in parts], True, False))
    return Rows(passes, read, cached_row_bytes=8 * parts[0].shape[1])


@given(st.lists(st.integers(0, 40), min_size=1, max_size=30).filter(lambda sizes: sum(sizes) > 1))
def test_any_blocks_give_the_same_moments(sizes):
    values = np.random.default_rng(sum(sizes)).normal(1e6, 1, size=(sum(sizes), 3))
    parts = np.split(values, np.cumsum(sizes)[:-1])
    seen, order = rows_of(parts).reduce(Together([moments, lambda batch: [batch.block]]), "")
    assert order == list(range(len(sizes)))
    assert_allclose(seen.mean, values.mean(axis=0), rtol=1e-14)
    assert_allclose(seen.variance, values.var(axis=0, ddof=1), rtol=1e-8)
    assert_array_equal(seen.low, values.min(axis=0))


def test_merging_changes_neither_side():
    left, right = (np.ones(2), [1], None), (np.ones(2), [2], 3)
    merged = merge_all(left, None, right)
    assert (merged[0].tolist(), *merged[1:]) == ([2, 2], [1, 2], 3)
    assert (left[0].tolist(), left[1]) == ([1, 1], [1])


@pytest.mark.parametrize(("budget", "reread"), [(0, 10), (8_000 * 3, 7), (10**9, 0)])
def test_the_cache_keeps_to_its_budget(budget, reread):
    reads = []
    with du.configure(cache=budget):
        rows = rows_of([np.ones((1000, 1))] * 10, reads)
        assert [rows.reduce(moments, "").rows for _ in range(3)] == [10_000] * 3
    assert len(reads) == 10 + 2 * reread


def test_samples_span_all_blocks_and_follow_the_weights():
    parts = [np.full((20_000, 1), float(block)) for block in range(10)]
    weights = [np.full(20_000, 1.0 + block) for block in range(10)]
    draw = uniform_sampler(11_000, 200_000, 20_000 * 55, seed=1)
    rows = rows_of(parts, weights=weights)
    sample = rows.reduce(draw, "").sample(rows.passes)
    assert sample.size == 11_000
    assert_allclose(np.bincount(sample.rows.positions // 20_000), 200 * np.arange(1, 11), rtol=0.2)
    assert_allclose(sample.head(2000).rows.weights.sum(), 20_000 * 55, rtol=0.06)


def test_results_do_not_depend_on_the_scheduler_or_the_cache(rng, tmp_path, client):
    path = write_lake(blobs(rng, 150_000, 6, 5, apart=1)[0], tmp_path, files=7)

    def fit():
        return du.PCA(scale=True).fit(path).components_, du.KMeans(5).fit(path).cluster_centers_

    on_workers = fit()
    for scheduler, cache in [("threads", "1GB"), ("threads", "3MB"), ("synchronous", 0)]:
        with dask.config.set(scheduler=scheduler), du.configure(cache=cache):
            for ours, theirs in zip(fit(), on_workers, strict=True):
                assert_array_equal(ours, theirs)


def test_lazy_input_runs_on_the_workers_and_leaves_nothing(rng, client):
    import os

    driver = os.getpid()

    def elsewhere(block):
        assert os.getpid() != driver
        return block

    values = blobs(rng, 50_000, 3, 4)[0]
    array = da.from_array(values, chunks=10_000).map_blocks(elsewhere, meta=values[:0])
    model = du.KMeans(4).fit(array, sample_weight=da.ones(50_000, chunks=7_000))
    assert_array_equal(np.bincount(model.predict(array).compute()), model.cluster_sizes_)
    deadline = time.monotonic() + 10
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


def test_in_memory_input_never_reaches_a_scheduler(rng):
    def refuse(*_, **__):
        raise AssertionError

    with dask.config.set(scheduler=refuse):
        assert du.KMeans(3).fit(rng.normal(size=(300_000, 4))).n_samples_ == 300_000


def test_n_passes_counts_the_graphs_that_were_run(rng, tmp_path):
    path, runs = write_lake(blobs(rng, 200_000, 4, 3)[0], tmp_path, files=3), []

    def counting(graph, keys, **_):
        runs.append(keys)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=counting):
        assert du.PCA(scale=True, missing="drop").fit(path).n_passes_ == len(runs) == 1
        model = du.KMeans(3, scale=True).fit(path)
        model.predict(path), model.transform(path), du.augment(model, path)
    assert model.n_passes_ == len(runs) - 1 <= 5


def test_the_users_blas_threads_come_back(rng):
    with threadpool_limits(2, "blas"):
        du.PCA().fit(rng.normal(size=(200_000, 4)))
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {2}


def test_limits_of_enclosing_control_groups_count(tmp_path):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    (tmp_path / "slurm/job/memory.max").write_text("2000\n")
    (tmp_path / "slurm/job/step/memory.max").write_text("max\n")
    (tmp_path / "memory/box").mkdir(parents=True)
    (tmp_path / "memory/box/memory.limit_in_bytes").write_text("3000\n")
    membership = "0::/slurm/job/step\n4:memory:/box\n3:cpu:/box\n"
    assert list(cgroup_limits(membership, tmp_path)) == [2000, 3000]


@given(st.integers(1, 40).flatmap(lambda n: st.permutations(range(n))), st.integers(1, 9))
def test_the_tree_is_the_same_however_blocks_are_shared_out(order, tasks):
    class Pair(str):
        def merge(self, other):
            return Pair(f"({self} {other})")

    def nodes_of(blocks):
        tree = MergeTree()
        tree.add({(0, block): Pair(block) for block in blocks})
        return tree.nodes

    shared = MergeTree()
    for task in range(tasks):
        shared.add(nodes_of(order[task::tasks]))
    assert shared.total() == MergeTree(nodes_of(sorted(order))).total()
    assert re.findall(r"\d+", shared.total()) == [str(block) for block in sorted(order)]


def test_threads_can_nest_and_stop_at_an_error():
    with du.configure(threads=3):
        sums = in_threads(lambda n: sum(in_threads(abs, range(-n, 0))), range(20))
        assert sums == [n * (n + 1) // 2 for n in range(20)]
        begun = []
        with pytest.raises(ZeroDivisionError):
            in_threads(lambda n: (begun.append(n), time.sleep(0.01), 1 / (n - 1)), range(999))
    assert len(begun) < 999


def test_workers_get_even_shares_of_the_cache_in_few_tasks(client):
    parts = [np.full((1000, 1), float(block)) for block in range(100)]
    passes = Passes(Blocks(parts, [1000] * 100, True, True))
    with closing(
        Rows(passes, lambda part, block: [Batch(part, None, block, 0, 1000)], None, 8)
    ) as rows:
        assert [rows.reduce(moments, "").mean[0] for _ in range(2)] == [49.5] * 2
        held = [[key for key in keys if "read" in key[0]] for keys in client.has_what().values()]
    assert sum(map(len, held)) == 14 and min(map(len, held)) >= 4


@pytest.mark.parametrize("kind", ["path", "filtered", "frame", "array"])
def test_prepared_rows_are_a_dask_array_chunked_by_rows(shops, lake, kind):
    model = du.PCA(columns=ABC, scale=True).fit(shops)
    expected = ((shops[ABC] - shops[ABC].mean()) / shops[ABC].std()).to_numpy()
    assert_allclose(model.prepared(shops), expected)
    data = {
        "path": lake,
        "filtered": du.Dataset(lake, filters=[("group", ">", 0)]),
        "frame": dd.from_pandas(shops, 4),
        "array": da.from_array(shops[ABC].to_numpy(), chunks=(150, 2)),
    }[kind]
    rows = model.prepared(data)
    assert isinstance(rows, da.Array) and rows.chunks[1] == (3,)
    assert_allclose(
        rows.compute(), expected[shops["group"] > 0] if kind == "filtered" else expected
    )


def test_dasks_profiler_sees_the_passes_over_a_lake(lake, tmp_path):
    with Profiler() as fit:
        model = du.PCA(columns=ABC).fit(lake)
    with Profiler() as write:
        du.write(model, lake, tmp_path / "out")
    for profiler in (fit, write):
        assert any("summarise" in str(task.key) for task in profiler.results)


def test_a_lake_of_one_large_row_group_gives_the_same_bits_on_any_threads(rng, tmp_path):
    path = write_lake(rng.normal(size=(600_000, 8)), tmp_path)
    found = []
    for threads in (1, 4):
        with du.configure(threads=threads):
            found.append(du.PCA().fit(path).components_)
    assert_array_equal(*found)


def test_other_threads_can_limit_blas_during_a_fit():
    def limited():
        with threadpool_limits(2, "blas"):
            return {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"}

    with serial_blas(), ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result(10) == {2}


def test_a_large_decomposition_gets_the_threads_back():
    def counts():
        return {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), du.configure(threads=2), serial_blas():
        with serial_blas.lifted(2000):
            assert counts() == {2}
        assert counts() == {1}


def test_slurms_memory_for_each_cpu_counts(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    script = "from dunsup.engine.resources import memory_limit; print(memory_limit())"
    assert int(subprocess.check_output([sys.executable, "-c", script])) == 300 << 20
