"""After any interruption or rival, a folder holds one whole output."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import fsspec
import pandas as pd
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

import dunsup as du
from dunsup.data import commits, output
from dunsup.data.formats.delta_output import DeltaTarget
from tests.helpers import ABC, ROOT, contents, rows_of, write_lake

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture
def model(shops):
    return du.KMeans(3, columns=ABC).fit(shops)


@pytest.fixture(params=["local", "s3"])
def target(request, tmp_path):
    if request.param == "local":
        return str(tmp_path / "out"), None
    url, options = request.getfixturevalue("bucket")
    return f"{url}/out", options


def together(monkeypatch, writes):
    """Run writes that all reach their commit before any makes it. Gives each one's error."""
    barrier = threading.Barrier(len(writes), timeout=30)
    for kind in (output.ParquetTarget, DeltaTarget):
        monkeypatch.setattr(
            kind, "commit", lambda *a, commit=kind.commit: (barrier.wait(), commit(*a))
        )
    with ThreadPoolExecutor(len(writes)) as pool:
        return [future.exception() for future in list(map(pool.submit, writes))]


@pytest.mark.parametrize("format", ["parquet", "delta"])
@pytest.mark.parametrize("overwrite", [False, True, "partitions"])
def test_of_rival_writers_exactly_one_wins(shops, model, target, monkeypatch, overwrite, format):
    url, options = target
    given = {
        "partition_by": "group",
        "overwrite": overwrite,
        "storage_options": options,
        "format": format,
    }
    if overwrite:
        du.write(model, shops.assign(writer=-1), url, **given)
    errors = together(
        monkeypatch,
        [lambda j=j: du.write(model, shops.assign(writer=j), url, **given) for j in range(3)],
    )
    assert sorted(type(error).__name__ for error in errors) == ["FileExistsError"] * 2 + [
        "NoneType"
    ]
    written = rows_of(du.Dataset(url, storage_options=options))
    assert written["writer"].to_pylist() == [errors.index(None)] * 600
    names = fsspec.url_to_fs(url, **(options or {}))[0].find(url)
    assert len([n for n in names if "_delta_log" not in n]) == 3 + 3 * bool(
        overwrite and format == "delta"
    )


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_writers_of_different_partitions_all_succeed(shops, model, target, monkeypatch, format):
    url, options = target
    given = {
        "partition_by": "group",
        "overwrite": "partitions",
        "storage_options": options,
        "format": format,
    }
    writes = [
        lambda rows=rows: du.write(model, rows, url, **given) for _, rows in shops.groupby("group")
    ]
    assert together(monkeypatch, writes) == [None] * 3
    assert (
        sorted(rows_of(du.Dataset(url, storage_options=options))["id"].to_pylist())
        == shops["id"].tolist()
    )


def test_a_writer_that_is_overtaken_midway_is_told_so(shops, model, tmp_path):
    def overtake(part):
        if len(part) == 600:
            du.write(model, shops[:5], tmp_path / "out", overwrite=True)
        return part

    with pytest.raises(FileExistsError, match="Another writer"):
        du.write(
            model,
            dd.from_pandas(shops, 1).map_partitions(overtake),
            tmp_path / "out",
            overwrite=True,
        )
    assert len(pd.read_parquet(tmp_path / "out")) == 5 and len(os.listdir(tmp_path / "out")) == 1


INTERRUPTED = """
import os, sys
import dunsup.cli.jobs
from dunsup.cli.main import main
from dunsup.data import commits

commits._CLAIM_SECONDS = 0.1

def interrupt_at(step, number):
    left = [step]
    def count(event, arguments):
        if event in ("os.rename", "os.remove", "shutil.copyfile") and "/out/" in str(arguments[0]):
            left[0] -= 1
            if left[0] == 0:
                os.kill(os.getpid(), number)
    sys.addaudithook(count)

for line in sys.stdin:  # a fork spares each run its imports
    step, number, *sys.argv[1:] = line.split()
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        interrupt_at(int(step), int(number))
        try:
            main()
        except BaseException as stop:
            os._exit(getattr(stop, "code", 1) or 0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name
)
def test_a_signal_at_any_step_leaves_the_old_output_or_the_new(
    lake, tmp_path, cli, monkeypatch, number
):
    monkeypatch.setattr(commits, "_CLAIM_SECONDS", 0.1)
    out, found = tmp_path / "out", set()
    common = [
        "kmeans",
        lake,
        "--columns",
        "a,b,c",
        "--partition-by",
        "cluster",
        "--overwrite",
        "--no-report",
        "--out",
        out,
    ]
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED], cwd=ROOT, **pipes, **default
    ) as runner:
        for step in itertools.count(1):
            assert cli(*common, "-k", 2).returncode == 0
            assert not [name for name in os.listdir(out / "rows") if name.startswith("_")]
            (out / "report.html").write_text("of the old rows")
            print(step, int(number), *common, "-k", 3, file=runner.stdin)
            if not int(runner.stdout.readline()):
                break
            if number == signal.SIGKILL:  # whichever is read next finishes the commit
                rows_of(out / "rows") if step % 2 else du.load(out / "model.dunsup")
            rows, k = pd.read_parquet(out / "rows"), du.load(out / "model.dunsup").n_clusters
            assert (len(rows), rows["cluster"].nunique(), (out / "report.html").exists()) == (
                600,
                k,
                k == 2,
            )
            found.add(k)
    assert step > 8 and found == ({2, 3} if number == signal.SIGKILL else {3})


def test_a_commit_that_died_on_a_store_is_finished_by_the_next_reader(
    shops, model, bucket, monkeypatch
):
    url, options = f"{bucket[0]}/out", bucket[1]
    du.write(model, shops, url, partition_by="group", storage_options=options)
    with monkeypatch.context() as patch:
        patch.setattr(commits.Commit, "_complete", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            du.write(model, shops[:7], url, overwrite=True, storage_options=options)
    assert len(rows_of(du.Dataset(url, storage_options=options))) == 7


@pytest.mark.parametrize("plan", [{"removed": ["../precious"]}, {"beside": {"precious": False}}])
def test_a_plan_in_the_input_can_touch_only_dunsups_own_files(lake, plan):
    (lake.parent / "precious").write_text("mine")
    (lake / "_dunsup-0123456789ab.plan").write_text(
        json.dumps({"added": [], "removed": [], "beside": {}} | plan)
    )
    (lake / "_dunsup-0123456789ab.commit").touch()
    with pytest.raises(du.DataError, match="plan is damaged"):
        rows_of(lake)
    assert (lake.parent / "precious").exists()


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_month_is_replaced_whole_whatever_its_clusters(shops, model, tmp_path, format):
    given = {"partition_by": ["cluster", "month"], "overwrite": "partitions", "format": format}
    for month in (1, 2):
        du.write(model, shops.assign(month=month), tmp_path, **given)
    du.write(model, shops.query("group == 1").assign(month=2), tmp_path, **given)
    assert pd.Series(rows_of(tmp_path)["month"]).value_counts().to_dict() == {1: 600, 2: 200}
    with pytest.raises(du.DataError, match="needs a column of the input"):
        du.write(model, shops, tmp_path / "other", **given | {"partition_by": "cluster"})


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_one_output_has_one_schema(shops, model, tmp_path, format):
    given = {"partition_by": "month", "overwrite": "partitions", "format": format}
    du.write(model, shops.assign(month=1), tmp_path, **given)
    before, later = contents(tmp_path), shops.assign(month=2)
    for other, message in [
        (later.drop(columns="name"), "'name' was string and is absent"),
        (later.astype({"group": float}), "'group' was int64 and is double"),
    ]:
        with pytest.raises(du.DataError, match=f"another schema: {message}"):
            du.write(model, other, tmp_path, **given)
    assert contents(tmp_path) == before
    du.write(model, later.astype({"name": "category"}), tmp_path, **given)
    assert len(rows_of(tmp_path)) == 1200


class HadoopLike(ArrowFSWrapper):
    """Like hdfs://, it has real folders, and makes none by itself."""

    protocol = "hadooplike"

    def __init__(self):
        super().__init__(pyarrow.fs.LocalFileSystem())


def test_the_whole_job_runs_through_fsspecs_arrow_wrapper(shops, model, lake, tmp_path):
    fsspec.register_implementation("hadooplike", HadoopLike, clobber=True)
    data, out = f"hadooplike://{lake}", f"hadooplike://{tmp_path}/deep/out"
    du.write(model, data, out, partition_by="cluster")
    du.write(model, data, out, partition_by="group", overwrite=True)
    du.save(model, f"{out}s/model.dunsup")
    assert sorted(os.listdir(tmp_path / "deep/out")) == ["group=0", "group=1", "group=2"]
    assert len(rows_of(out)) == 600 and du.load(f"{out}s/model.dunsup").n_clusters == 3


@pytest.mark.parametrize("how", ["closure", "argument", "fused", "first_task"])
def test_a_path_in_a_mapped_function_is_no_input(shops, model, tmp_path, how):
    lake, base = write_lake(shops, tmp_path / "lake", 2), str(tmp_path)
    out, frame = f"{base}/out", dd.read_parquet(lake)
    tagged = frame.map_partitions(lambda part: part.assign(base=base, out=out, unit="km/h"))
    data = {
        "closure": tagged,
        "argument": frame.map_partitions(lambda part, where: part.assign(out=where), out),
        "fused": tagged[ABC].optimize().to_dask_array(),
        "first_task": dd.from_map(
            lambda j: pd.read_parquet(f"{base}/lake/part-{j}.parquet"), [0, 1]
        ),
    }[how]
    for overwrite in (False, True):
        assert du.write(model, data, out, overwrite=overwrite).rows == 600
    if how != "first_task":
        with pytest.raises(du.DataError, match="overlaps the input"):
            du.write(model, data, lake / "out")
