import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dunsup as du
from dunsup.data.inputs import as_source

CLEAN = "name,a,b\n#1 O'Hare,1,2.5\n'tis,3,NA\nz,5,1\nw,2.6,7\n"
EXPECTED = {"name": ["#1 O'Hare", "'tis", "z", "w"], "a": [1, 3, 5, 2.6], "b": [2.5, None, 1, 7]}


def read(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return as_source(du.Dataset(tmp_path / "t.csv", **options)).table


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\nz", "\n\n,,\n  \nz") + "\n,,", {}),
        ("Sales\n\n" + CLEAN, {}),
        ("Sales 2024,,\n,,\n" + CLEAN, {}),
        ("Sales, first quarter\n" + CLEAN, {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them_give_the_clean_table(tmp_path, content, options):
    assert read(tmp_path, content, **options).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "v,1\n" + CLEAN[9:], "Line 6 .* 2 value"),
        ("name,a\n" + CLEAN[9:], "Line 2 .* 3 value"),
        (CLEAN + '"v,1,2\nu,3,4\nt",5,6\n', "stray double quote"),
        (CLEAN[9:], "may be data or names.*header=False"),
        (CLEAN.replace("name,a,b", "name,a,a"), "duplicate column names"),
        (CLEAN.replace(",", ";").replace(".", ","), "'2,6' in data row 4.*decimal=','"),
        (CLEAN.replace("2.6", "two"), "'a' is mostly numbers.*'two' in data row 4"),
        (CLEAN.replace("z", "é").encode("cp1252"), "not utf-8.*encoding="),
        (CLEAN + "Total,11.6,10.5\n", "totals of the rows above"),
        ("", "empty"),
        ("name,a,b\n", "no rows"),
    ],
)
@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_what_is_ambiguous_or_lost_is_named(tmp_path, content, message, metric):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(du.DataError, match=message):
        du.distances(tmp_path / "t.csv", metric=metric, columns="a")


def test_types_are_never_guessed_at_a_loss(tmp_path):
    rows = "1,007,F,01/02/2024,2024-02-01,TRUE,9007199254740993\n" * 30_000
    table = read(
        tmp_path, "n,zip,sex,when,day,ok,id\n" + rows + "2.6" + rows[1:53].partition("\n")[0]
    )
    assert table.to_pylist()[-1] == {
        "n": 2.6,
        "zip": "007",
        "sex": "F",
        "when": "01/02/2024",
        "day": pd.Timestamp("2024-02-01").date(),
        "ok": True,
        "id": 2**53 + 1,
    }


@given(
    st.lists(st.text('ab,;"\n #', min_size=1).map("w{}w".format), min_size=2, max_size=6),
    st.sampled_from(",;\t"),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, words, delimiter):
    frame = pd.DataFrame({"x": np.arange(len(words)) / 4, "words": words})
    table = read(tmp_path_factory.mktemp("csv"), frame.to_csv(sep=delimiter, index=False))
    assert table.to_pydict() == frame.to_dict("list")


def test_a_csv_file_is_in_memory_input(shops, tmp_path, cli):
    (path := tmp_path / "shops [1].csv.gz").write_bytes(gzip.compress(shops.to_csv().encode()))
    with pytest.raises(du.DataError, match="'Unnamed: 0' looks like an identifier"):
        du.PCA().fit(path)
    data = du.Dataset(path, columns=["a", "b"], filters=[("group", "==", 1)])
    assert_allclose(
        du.PCA().fit_transform(data), du.PCA().fit_transform(shops.query("group == 1")[["a", "b"]])
    )
    assert (
        cli("kmeans", path, "-k", 3, "--columns", "a,b,c", "--out", tmp_path / "out").returncode
        == 0
    )
    assert pd.read_parquet(tmp_path / "out/rows")["id"].tolist() == shops["id"].tolist()
