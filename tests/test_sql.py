"""`to_sql` against `augment`, in real engines. PostgreSQL and Spark skip where they are not installed."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import dunsup as du

pytestmark = pytest.mark.filterwarnings("ignore::dunsup.DunsupWarning")
ODD = 'k"ind`; --'
LEVELS = ["it's", 'a "b"', "back\\slash'; DROP TABLE t; --"]


def rows(seed, n=300):
    random = np.random.default_rng(seed)
    truth = random.integers(3, size=n)
    frame = pd.DataFrame(
        {"id": np.arange(n), "a": random.normal(5.0 * truth), "b c": random.lognormal(truth)}
    )
    frame[ODD] = np.array(LEVELS)[
        np.where(random.random(n) < 0.8, truth, random.integers(3, size=n))
    ]
    frame["count"], frame["flag"] = (
        random.poisson(9 + 4 * truth),
        random.random(n) < 0.2 + 0.3 * truth,
    )
    frame.loc[3::40, "a"], frame.loc[5::50, ODD] = np.nan, None
    return frame


HOT = {"one_hot": ODD, "unknown": "ignore", "exclude": "id"}
NUMBERS = {"columns": ["a", "b c", "count"]}
MODELS = {
    "pca": du.PCA(2, whiten=True, log="b c", clip=(0.05, 0.95), scale=True, missing="mean", **HOT),
    "famd": make_pipeline(du.FAMD(3, exclude="id", missing="drop", unknown="ignore"), du.KMeans(3)),
    "mca": du.MCA(2, columns=[ODD, "flag"], missing="drop", min_frequency=95),
    "kmeans": du.KMeans(3, scale=True, normalize=True, missing="median", **HOT),
    "kmeans with holes": du.KMeans(3, scale=True, missing="em", **HOT),
    "mixture": du.GaussianMixture(3, covariance_type="VVV", missing="drop", scale=True, **NUMBERS),
    "classes": du.LatentClass(3, exclude="id"),
    "gower": du.KMedoids(3, metric="gower", exclude="id"),
    **{
        name: du.KMedoids(3, metric=name, missing="drop", **NUMBERS)
        for name in ("euclidean", "manhattan", "chebyshev", "cosine", "hamming")
    },
}


@cache
def fitted(name):
    model = MODELS[name].fit(rows(0))
    return model.named(LEVELS) if name == "kmeans" else model


@pytest.fixture(scope="module")
def later():
    frame = rows(1)
    frame.loc[7, ODD] = "new"
    return frame


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


@pytest.fixture(scope="module")
def in_duckdb(later):
    with duckdb.connect() as connection:
        connection.register("my table", pa.table(later))
        yield lambda query: connection.sql(query).df()


@pytest.fixture(scope="module")
def in_postgres(later):
    psycopg = pytest.importorskip("psycopg")
    programs = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None) or pytest.skip(
        "needs PostgreSQL"
    )
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs.parent / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "test", "-A", "trust", "--no-sync")
        run("pg_ctl", "-o", f"-k {folder} -h ''", "-w", "start")
        try:
            with psycopg.connect(
                host=folder, user="test", dbname="postgres", autocommit=True
            ) as connection:
                types = ["int", "float8", "float8", "text", "int", "bool"]
                names = (sqlglot.exp.to_identifier(name, True).sql("postgres") for name in later)
                connection.execute(
                    f'CREATE TABLE "my table" ({", ".join(map(" ".join, zip(names, types, strict=True)))})'
                )
                connection.cursor().executemany(
                    'INSERT INTO "my table" VALUES (%s, %s, %s, %s, %s, %s)', records(later)
                )

                def select(query):
                    cursor = connection.execute(query)
                    return pd.DataFrame(
                        cursor.fetchall(), columns=[column.name for column in cursor.description]
                    )

                yield select
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(scope="module")
def in_spark(later, tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
    }
    later.to_parquet(path := tmp_path_factory.mktemp("spark") / "rows.parquet")
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        spark.read.parquet(str(path)).createTempView("`my table`")
        yield lambda query: pd.DataFrame([row.asDict() for row in spark.sql(query).collect()])


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "spark"])
@pytest.mark.parametrize("name", MODELS)
def test_it_gives_what_augment_gives(name, dialect, later, request):
    select, expected = (
        request.getfixturevalue(f"in_{dialect}"),
        du.augment(fitted(name), later, ["id", ODD]),
    )
    found = select(du.to_sql(fitted(name), "my table", ["id", ODD], dialect)).sort_values("id")
    assert list(found) == list(expected)
    for column in expected:
        if column in (ODD, "cluster_name"):
            assert found[column].fillna("").tolist() == expected[column].fillna("").tolist()
        else:
            assert_allclose(
                found[column].astype(float), expected[column].astype(float), rtol=1e-7, atol=1e-9
            )


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_text_stays_text_in_the_other_dialects(dialect):
    (tree,) = sqlglot.parse(du.to_sql(fitted("classes"), "a.b", [ODD], dialect), dialect)
    assert {text.this for text in tree.find_all(sqlglot.exp.Literal) if text.is_string} >= set(
        LEVELS
    )
    assert tree.named_selects == [ODD, "cluster", "cluster_probability"]


def test_what_sql_cannot_do_is_refused(rng):
    with pytest.raises(ValueError, match="a model of 14,400 terms"):
        du.to_sql(du.PCA().fit(rng.normal(size=(200, 120))), "t")
    with pytest.raises(ValueError, match="whole sample"):
        du.to_sql(du.DivisiveClustering().fit(rng.normal(size=(20, 2))), "t")
