import json
import os
import pty
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from dunsup.cli.parsing import condition
from examples.flights_lake import write_lake as write_flights
from tests.helpers import DELAYS, ROOT, without_notice, write_lake


def test_the_main_job_on_the_real_flights(cli, flights, tmp_path):
    write_flights(lake := tmp_path / "flights")
    common = [
        "--columns",
        ",".join(DELAYS),
        "--scale",
        "--missing",
        "drop",
        "--keep",
        "tailnum,month",
    ]
    done = cli("kmeans", lake, "-k", 4, *common, "--out", tmp_path / "fit")
    assert "327,346 rows (9,430 dropped" in done.stdout and not done.stderr
    rows = pd.read_parquet(tmp_path / "fit/rows")
    assert rows.columns.tolist() == ["tailnum", "month", "cluster", "cluster_distance"]
    ordered = flights.sort_values("month", kind="stable")
    assert_array_equal(rows["cluster"], du.load(tmp_path / "fit/model.dunsup").predict(ordered))
    july = cli(
        "apply",
        tmp_path / "fit/model.dunsup",
        lake,
        "--where",
        "month=7",
        "--out",
        tmp_path / "july",
    )
    assert july.returncode == 0
    assert_array_equal(
        pd.read_parquet(tmp_path / "july/rows")["cluster"], rows.query("month == 7")["cluster"]
    )
    done = cli(
        "pca",
        lake,
        *common,
        "--components",
        0.9,
        "--where",
        "month<=6",
        "--where",
        "origin in JFK,LGA",
        "--json",
    )
    subset = flights.query("month <= 6 and origin != 'EWR'")
    expected = du.PCA(2, columns=DELAYS, scale=True, missing="drop").fit(subset)
    assert_allclose(json.loads(done.stdout)["components"], expected.components_)


def test_kept_columns_are_not_features_and_pca_can_come_first(cli, lake, shops, tmp_path):
    done = cli(
        "kmeans",
        lake,
        "-k",
        3,
        "--keep",
        "id,name",
        "--sample-weight",
        "group",
        "--pca",
        2,
        "--out",
        tmp_path / "out",
    )
    assert done.returncode == 0, done.stderr
    pca, kmeans = du.load(tmp_path / "out/model.dunsup")
    assert pca.feature_names_in_.tolist() == ["a", "b", "c"] and kmeans.cluster_sizes_.sum() == 400
    assert pd.read_parquet(tmp_path / "out/rows")["id"].tolist() == shops["id"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--exclude id"),
        (["--columns", "a,nmae"], "Did you mean 'name'"),
        (["--columns", "a", "-k", "many"], "n_clusters"),
        (["--columns", "a", "--where", "a"], "Cannot read --where"),
        (["--columns", "a", "--where", "a>many"], "compares double values with 'many'"),
        (["--columns", "a", "--where", "a>99"], "No row passes"),
        (["--columns", "a", "--clip", "x"], "--clip needs a number"),
        (["--columns", "a", "--keep", "idd"], "Did you mean 'id'"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, lake, tmp_path, arguments, message):
    done = cli("kmeans", lake, *arguments, "--out", tmp_path / "out")
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_output_is_replaced_only_on_request(cli, lake, tmp_path):
    command = ["pca", lake, "--columns", "a,b", "--out", tmp_path / "out"]
    assert cli(*command).returncode == 0
    refused = cli(*command)
    assert refused.returncode == 1 and "--overwrite" in refused.stderr and not refused.stdout
    assert cli(*command, "--overwrite").returncode == 0


def test_names_stay_text_and_wide_tables_wrap(cli, rng, tmp_path):
    names = ["[bold]x[/bold]", "\x1b[31mred", *(f"long_column_name_{j}" for j in range(12))]
    lake = write_lake(pd.DataFrame(rng.normal(size=(50, 14)), columns=names), tmp_path)
    printed = cli("kmeans", lake, "-k", 2).stdout
    assert "[bold]x[/bold]" in printed and "\x1b" not in printed and names[-1] in printed
    assert max(map(len, printed.splitlines())) <= 120


@given(
    st.from_regex(r"[a-z][a-z_.]{0,8}", fullmatch=True),
    st.sampled_from(["<", "<=", "==", "!=", ">", ">="]),
    st.from_regex(r"[\w:/.-]([\w :/.=-]{0,8}\w)?", fullmatch=True),
    st.sampled_from(["", " "]),
    st.sampled_from(["", "'", '"']),
)
def test_where_round_trips(column, operator, value, space, quote):
    text = f"{column}{space}{operator}{space}{quote}{value}{quote}"
    assert condition(text) == (column, operator, value)


SLOW_FIT = """
import time, dask.array as da, dunsup as du
rows = da.random.default_rng(0).normal(size=(120, 2), chunks=(10, 2))
du.PCA().fit(rows.map_blocks(lambda block: time.sleep(0.25) or block, dtype=float))
"""


def test_bars_show_on_a_terminal_and_never_in_a_log():
    command, environment = [sys.executable, "-c", SLOW_FIT], os.environ | {"TERM": "xterm"}
    environment["DASK_DUNSUP__THREADS"] = "2"
    logged = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert without_notice(logged.stderr) == ""
    ours, theirs = pty.openpty()
    subprocess.run(command, stderr=theirs, env=environment, check=True)
    assert b"Reading" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "dunsup", "kmeans", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--missing" in done.stdout and " numpy" not in done.stderr


def test_the_first_fit_says_that_it_compiles_and_needs_no_writable_folder(lake, tmp_path):
    shutil.copytree(
        ROOT / "dunsup",
        package := tmp_path / "site/dunsup",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file in each folder's place stops even root from writing there.
    (package / "kernels/__pycache__").touch(), (tmp_path / "home").touch()
    environment = os.environ | {
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
    }
    command = [sys.executable, "-m", "dunsup", "pca", lake, "--columns", "a,b"]
    done = subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True
    )
    assert done.stderr.count("is compiling") == 1 and "600 rows" in done.stdout
