"""Against Spark itself. These skip without pyspark, which `make test-spark` installs."""

import datetime as dt
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import dunsup as du

sql = pytest.importorskip("pyspark.sql")
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]
COLUMNS = [
    "id",
    "id % 97 * 1.5e0 as x",
    "if(id % 500 = 1, double('nan'), id % 1000) as c",
    "cast(id % 7 as decimal(10, 0)) as amount",
    "date_add(date'2024-02-27', cast(id % 5 as int)) as day",
    "nullif(id % 12 + 1, 5) as month",
    "id % 2 = 0 as even",
    "element_at(array('', 'a b', 'x/y:z', null), cast(id % 4 as int) + 1) as word",
]
FILTERS = {
    "day >= date'2024-03-01' and month <= 6": [
        ("day", ">=", pd.Timestamp("2024-03-01")),
        ("month", "<=", 6),
    ],
    "c >= 500 and not isnan(c) and amount > 2.6": [("c", ">=", 500), ("amount", ">", 2.6)],
    "even or day = date'2024-02-29'": [
        [("even", "==", True)],
        [("day", "==", dt.date(2024, 2, 29))],
    ],
}


@pytest.fixture(scope="module")
def spark():
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.streaming.fileSink.log.compactInterval": "2",
    }
    with sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        yield session


@pytest.mark.parametrize("writer", ["batch", "stream"])
def test_a_fit_and_a_write_have_exactly_sparks_rows(spark, tmp_path, writer):
    rows, lake, keys = (
        spark.range(0, 3000, 1, 3).selectExpr(*COLUMNS),
        str(tmp_path / "lake"),
        ["day", "month", "even"],
    )
    if writer == "batch":
        rows.write.partitionBy(*keys).parquet(lake)
    else:
        rows.write.parquet(source := str(tmp_path / "source"))
        stream = (
            spark.readStream.schema(rows.schema).option("maxFilesPerTrigger", 1).parquet(source)
        )
        sink = stream.writeStream.partitionBy(*keys).option(
            "checkpointLocation", str(tmp_path / "state")
        )
        sink.trigger(availableNow=True).start(lake, "parquet").awaitTermination()
        os.remove(f"{lake}/_spark_metadata/2")  # as if it had died before its last commit
    expected = {
        where: spark.read.parquet(lake).where(where).select("id", "x").toPandas()
        for where in FILTERS
    }
    assert spark.read.parquet(lake).count() == (3000 if writer == "batch" else 2000)
    shutil.move(lake, lake := tmp_path / "moved")
    for where, filters in FILTERS.items():
        data, out = du.Dataset(lake, filters=filters), str(tmp_path / "out")
        model = du.PCA(columns="x").fit(data)
        assert model.n_samples_ == len(expected[where]) > 0
        assert model.mean_ == pytest.approx(expected[where]["x"].mean())
        du.write(model, data, out, keep="id", partition_by="word", overwrite=True)
        written = spark.read.parquet(out).select("id").toPandas()
        assert np.array_equal(np.sort(written["id"]), np.sort(expected[where]["id"]))
