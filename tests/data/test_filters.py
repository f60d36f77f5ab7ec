"""A filter keeps exactly the rows that its plain meaning keeps, whatever is pruned on the way."""

import datetime as dt
from decimal import Decimal
from urllib.parse import quote

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dunsup as du
from tests.helpers import SHARED, ids_of, needs_shared, put, rows_of

OPERATORS = ["==", "!=", "<", "<=", ">", ">=", "in", "not in"]
DAY = dt.datetime(2024, 2, 27)
NUMBERS = [-1, 0, 1, 2, 7, 10, 127, 300, -0.0, 0.1, 1.25, 2.6, 2.5, Decimal("2.55"), 2**63 + 1]
MOMENTS = [DAY + dt.timedelta(hours=h) for h in (-99, 0, 12, 24, 48, 96)]
MOMENTS += [DAY + dt.timedelta(microseconds=1), DAY.date(), dt.date(2024, 3, 1), dt.date.max]
TEXTS = ["", "a", "B", "a b", "é", "z/1"]
DAYS = [DAY + dt.timedelta(days=d) for d in (0, 1, 2, 3, 4, 13)]
HOURS = [DAY + dt.timedelta(hours=h) for h in (0, 9, 12, 24, 25, 96)]
#: A type, six values of it, and what to compare them with.
COLUMNS = {
    "int8": (pa.int8(), [-128, 0, 1, 2, 3, 127], NUMBERS),
    "int64": (pa.int64(), [-(2**63), 0, 2, 7, 10, 2**63 - 1], NUMBERS),
    "uint64": (pa.uint64(), [0, 2, 3, 2**63, 2**63 + 1, 2**64 - 1], NUMBERS),
    "float32": (pa.float32(), [-0.0, 0.1, 1.25, 2.6, 7, np.inf], NUMBERS[:-1]),
    "float64": (pa.float64(), [-np.inf, 0.0, 0.1, 2.5, np.nan, 10], NUMBERS[:-1]),
    "whole_decimal": (pa.decimal128(10, 0), list(map(Decimal, [-1, 0, 1, 2, 3, 10])), NUMBERS),
    "decimal": (
        pa.decimal128(4, 1),
        list(map(Decimal, ["-1", "0.1", "1.2", "1.3", "2.5", "2.6"])),
        NUMBERS,
    ),
    "boolean": (pa.bool_(), [False, False, True, False, True, True], [False, True]),
    "date": (pa.date32(), [day.date() for day in DAYS], MOMENTS),
    "seconds": (pa.timestamp("s"), HOURS, MOMENTS),
    "nanoseconds": (pa.timestamp("ns"), HOURS, MOMENTS),
    "text": (pa.string(), sorted(TEXTS), TEXTS),
    "large_text": (pa.large_string(), sorted(TEXTS), TEXTS),
    "category": (pa.dictionary(pa.int32(), pa.string()), sorted(TEXTS), TEXTS),
}
#: Six values, how a writer spells one as a folder, and what to compare them with.
FOLDERS = {
    "integers": ([-3, 0, 1, 2, 7, 10], str, NUMBERS),
    "padded": ([0, 1, 2, 7, 10, 12], "{:02}".format, NUMBERS),
    "floats": ([-1.0, 0.1, 1.25, 2.5, 10.0, 1e30], repr, NUMBERS[:-1]),
    "lower_booleans": ([False, True] * 3, lambda v: str(v).lower(), [False, True]),
    "booleans": ([False, True] * 3, str, [False, True]),
    "dates": (DAYS, "{:%Y-%m-%d}".format, MOMENTS),
    "unpadded_dates": (DAYS, lambda v: f"{v.year}-{v.month}-{v.day}", MOMENTS),
    "compact_dates": (DAYS, "{:%Y%m%d}".format, MOMENTS),
    "spark_times": (HOURS, lambda v: str(v).replace(":", "%3A"), MOMENTS),
    "arrow_times": (HOURS, lambda v: quote(f"{v}.000000000"), MOMENTS),
    "duckdb_zoned": (HOURS, lambda v: quote(f"{v}+00"), MOMENTS),
    "words": (["B", "a", "a b", "c", "z/1", "é"], lambda v: quote(v, safe=""), TEXTS),
}


def literal(value, column_type):
    if isinstance(value, str):
        return f"'{value}'"
    if isinstance(value, dt.date):
        return f"timestamp '{value}'"
    return (
        f"'{value}'::{'float' if column_type == pa.float32() else 'double'}"
        if pa.types.is_floating(column_type)
        else str(value)
    )


def by_duckdb(table, filters):
    """It has the rows in memory, so it prunes nothing. NaN, which it takes for a number, is null."""

    def sql(column, operator, value):
        type_ = table.schema.field(column).type
        is_list = operator.endswith("in")
        values = ", ".join(literal(each, type_) for each in (value if is_list else [value]))
        cast = "::timestamp" * pa.types.is_temporal(type_)
        cast += "::decimal(30, 3)" * (pa.types.is_integer(type_) or pa.types.is_decimal(type_))
        is_nan = f" and not isnan({column})" * pa.types.is_floating(type_)
        return f"({column}{cast} {operator} ({values}){is_nan})"

    where = " or ".join(" and ".join(sql(*each) for each in group) for group in filters)
    with duckdb.connect() as database:
        database.from_arrow(table).create("copied")
        return sorted(
            row[0] for row in database.sql(f"select id from copied where {where}").fetchall()
        )


def comparisons(column, values):
    one = st.sampled_from(values)
    return st.sampled_from(OPERATORS).flatmap(
        lambda operator: st.tuples(
            st.just(column),
            st.just(operator),
            st.lists(one, min_size=1, max_size=3) if operator.endswith("in") else one,
        )
    )


def groups_of(conditions):
    return st.lists(st.lists(conditions, min_size=1, max_size=2), min_size=1, max_size=2)


@pytest.mark.parametrize("name", COLUMNS)
def test_stored_columns_against_duckdb(tmp_path, name):
    type_, values, others = COLUMNS[name]
    column = pa.array([*values, None, None, values[2], None], type_)
    table = pa.table({"id": range(len(column)), "c": column})
    layouts = {
        "whole": {"write_statistics": False},
        "pairs": {"row_group_size": 2},
        "rows": {"row_group_size": 1},
    }
    for layout, options in layouts.items():
        pq.write_table(table, tmp_path / layout, **options)

    @settings(max_examples=60)
    @given(groups_of(comparisons("c", others)))
    def check(filters):
        expected = by_duckdb(table, filters)
        assert [ids_of(tmp_path / layout, filters) for layout in layouts] == [expected] * 3

    check()


@pytest.mark.parametrize("null", ["__HIVE_DEFAULT_PARTITION__", "NULL"])
@pytest.mark.parametrize("name", FOLDERS)
def test_folder_keys_against_duckdb(tmp_path, name, null):
    values, spell, others = FOLDERS[name]
    for j, text in enumerate([*map(spell, values), null]):
        put(tmp_path / f"k={text}/{j}.parquet", id=[2 * j, 2 * j + 1], c=[0, 7])
    values = [*values, null if (name, null) == ("words", "NULL") else None]
    table = pa.table({"id": range(14), "c": [0, 7] * 7, "k": [v for v in values for _ in "ab"]})

    @given(groups_of(comparisons("k", others) | comparisons("c", [0, 2.6])))
    def check(filters):
        assert ids_of(tmp_path, filters) == by_duckdb(table, filters)

    check()


@needs_shared
def test_a_nan_in_sparks_statistics_drops_no_row_group():
    path = SHARED / "tables/spark_nan_statistics"
    counts = [
        len(rows_of(du.Dataset(path, filters=[test])))
        for test in [("c", ">=", 500), ("c", "==", 700)]
    ]
    assert counts == [2000, 4]


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (("day", ">=", np.datetime64("2024-03-02")), [2, 3]),
        (("day", "in", np.array(["2024-03-02T00:00", "2024-03-01T01:00"], "M8[m]")), [2]),
        (("day", "<", dt.date.max), [0, 1, 2]),
        (("moment", ">", pd.Timestamp("2024-03-01 00:00:00.000000001")), [2, 3]),
        (("moment", "<=", "2024-03-01"), [0, 1]),
        (("big", ">", np.uint64(2**63)), [2, 3]),
        (("big", "==", "18446744073709551615"), [3]),
        (("big", "<", float("inf")), [0, 1, 2, 3]),
        (("small", "<", 1e300), [0, 1, 2]),
        (("small", "==", "0.1"), [1]),
        (("wait", ">", np.timedelta64(1500, "ms")), [2, 3]),
        (("clock", ">=", "01:30"), [2, 3]),
        (("spelt", ">=", dt.date(2024, 3, 2)), [2, 3]),
    ],
)
def test_values_of_any_kind_and_size(tmp_path, test, expected):
    days = pa.array([-(2**31) + 1, 19783, 19784, 2**31 - 1], pa.int32())  # DuckDB's infinite dates
    columns = {
        "id": range(4),
        "day": days.view(pa.date32()),
        "moment": pa.array(
            [-(2**63) + 1, 19783 * 864 * 10**8, 19784 * 864 * 10**8, 2**63 - 1], pa.timestamp("us")
        ),
        "big": pa.array([0, 2**63, 2**63 + 1, 2**64 - 1], pa.uint64()),
        "small": pa.array([0, 0.1, 1, np.inf], pa.float32()),
        "wait": pa.array([0, 1, 2, 3], pa.duration("s")),
        "clock": [dt.time(hour) for hour in range(4)],
        "spelt": [f"2024-0{day}" for day in ("2-29", "3-01", "3-02", "3-10")],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=1)
    assert ids_of(tmp_path, [test]) == expected


@pytest.mark.parametrize(
    ("folders", "test", "expected"),
    [
        (["01", "02", "10"], ("k", "==", "2"), [1]),
        (["1", "01", "10"], ("k", "==", 1), [0, 1]),
        (["1.1", "1.10", "1.2"], ("k", "==", "1.10"), [1]),
        (["2", "9", "10", "NULL"], ("k", "<=", "9"), [0, 1]),
        (["20240229", "20240301"], ("k", ">=", "2024-03-01"), [1]),
        (["2024-02-29", "2024-03-01"], ("k", ">=", "2024-03"), [1]),
        (["true", "false"], ("k", "==", "True"), [0]),
        (["1", "2", "unknown"], ("k", "in", ["1", "unknown"]), [0, 2]),
    ],
)
def test_text_from_the_command_line_has_its_plain_meaning(tmp_path, folders, test, expected):
    for j, folder in enumerate(folders):
        put(tmp_path / f"k={folder}/a.parquet", id=[j])
    assert ids_of(tmp_path, [test]) == expected


@pytest.mark.parametrize(
    ("folders", "value"),
    [
        (["1", "10", "unknown"], 6),
        (["1", "10", "unknown"], "6"),
        (["2024-03-01", "03-02-2024"], DAY),
        (["2024-03-01", "2024-04"], DAY),
        (["20240301", "20241301"], DAY),
    ],
)
def test_an_ambiguous_folder_is_refused_by_name(tmp_path, folders, value):
    for folder in folders:
        put(tmp_path / f"k={folder}/a.parquet", id=[1])
    with pytest.raises(du.DataError, match=f"folder k={folders[-1]} "):
        ids_of(tmp_path, [("k", "<=", value)])


@pytest.mark.parametrize(
    "test",
    [("id", ">", "six"), ("id", "==", DAY), ("t", "<", 3), ("id", "==", np.nan), ("t", ">", DAY)],
)
def test_a_value_of_another_kind_is_refused(tmp_path, test):
    put(tmp_path / "a.parquet", id=[1], t=["one"])
    with pytest.raises(du.DataError, match=f"filter on '{test[0]}'"):
        ids_of(tmp_path, [test])


def test_a_key_that_the_files_hold_too_has_their_type(tmp_path):
    for j, code in enumerate(["10", "9", "8"]):
        put(tmp_path / f"k={code}/a.parquet", id=[j], k=[code])
    assert ids_of(tmp_path, [("k", "<", "9")]) == [0, 2]


def test_folders_are_ruled_out_before_their_files_are_opened(tmp_path):
    put(tmp_path / "k=1/a.parquet", id=[1], x=[1.0])
    put(tmp_path / "k=2/a.parquet", id=[2], x=[3.0], late=[5.0])
    model = du.PCA(columns=["x", "late"], missing="mean").fit(tmp_path)
    early = du.Dataset(tmp_path, filters=[("k", "==", 1)])
    assert model.transform(early).compute()["PC1"].tolist() == [-1]
    (tmp_path / "k=2/a.parquet").write_text("damaged")
    assert ids_of(tmp_path, [("k", "==", 1)]) == [1]
