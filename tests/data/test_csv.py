import gc
import gzip
import os

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dunsup as du
from dunsup.data.delimited import blocks
from dunsup.data.inputs import as_source
from tests.helpers import ABC, ids_of, rows_of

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
        (CLEAN.replace(",", ", "), {}),
        (CLEAN.replace("NA", "n/a"), {}),
        (CLEAN.replace("NA", " null "), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()), {}),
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
        ('a,name\n1,x\n2,"y\n3,z\n4,w\n', "stray double quote"),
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


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ('code,x\n"1.10",1\n"1.1",2\n"12E3",9\n', ["1.10", "1.1", "12E3"]),
        ('"code","x"\n"1.10","1"\n"1.1","2"\n"12E3","9"\n', ["1.10", "1.1", "12E3"]),
        ('code,x\n"1",1\n"2",2\n"3",9\n', ["1", "2", "3"]),
        ('code,x\n"NA",1\n"ZA",2\n"BW",9\n', ["NA", "ZA", "BW"]),
        ("code,x\n0x10,1\n0x11,2\n0x1F,9\n", ["0x10", "0x11", "0x1F"]),
        (f"code,x\n{2**70},1\n{2**70 + 1},2\n3,9\n", [2**70, 2**70 + 1, 3]),
        ("CODE,X\na,1\nb,2\nc,9\n", ["a", "b", "c"]),
        ('x, code\n1, a\n2, "b, ""c"""\n9, c\n', ["a", 'b, "c"', "c"]),
    ],
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_codes_come_out_as_they_went_in(tmp_path, text, codes, as_folder):
    (path := tmp_path / "t.csv").write_text(text)
    data = tmp_path if as_folder else path
    model = du.KMeans(2, columns="x", log="x").fit(data)
    table = dask.compute(du.augment(model, data, keep="code"))[0]
    assert table.iloc[:, 0].tolist() == codes and table["cluster"].tolist() == [0, 0, 1]


def test_numbers_in_quotes_are_still_numbers_to_a_model(tmp_path):
    (path := tmp_path / "t.csv").write_text('a,b\n"1.50",1\n"2.50",2\n"11.00",2\n')
    assert du.PCA(scale=True).fit(path).mean_[0] == 5
    assert du.PCA(columns="a").fit(du.Dataset(path, filters=[("a", "<", 3)])).mean_ == 2
    fitted = du.PCA(one_hot="a").fit(pd.read_csv(path))
    assert_allclose(fitted.transform(path), fitted.transform(pd.read_csv(path)))


def small_blocks(patch, size):
    for name in ("BLOCK_CHARACTERS", "HEAD_CHARACTERS", "_READ_CHARACTERS"):
        patch.setattr(blocks, name, size)


@given(
    st.lists(st.text('ab,"\n ', max_size=4).map("w{}w".format), min_size=40, max_size=60),
    st.sampled_from([300, 431]),
)
def test_blocks_may_end_anywhere(tmp_path_factory, words, size):
    frame = pd.DataFrame({"x": np.arange(len(words)) / 4, "words": words})
    with pytest.MonkeyPatch.context() as patch:
        small_blocks(patch, size)
        table = read(tmp_path_factory.mktemp("csv"), frame.to_csv(index=False), delimiter=",")
    assert table.to_pydict() == frame.to_dict("list")


def test_a_late_block_decides_a_columns_type_and_names_its_line(tmp_path, monkeypatch):
    small_blocks(monkeypatch, 100)
    start = "a,b,c\n" + "1.50,2,2024-01-01\n" * 50
    table = read(tmp_path, start + "A7,2.5,2024-01-01 12:00\n")
    assert table.to_pylist()[0] == {"a": "1.50", "b": 2.0, "c": pd.Timestamp("2024-01-01")}
    for code in ("007", "0x1F"):
        for line in (f"{code},1,\n", f"1,{code},\n"):
            assert code in read(tmp_path, start + line).to_pylist()[-1].values()
    assert len(read(tmp_path, start + ",,\n  \n" + start[6:])) == 100
    with pytest.raises(du.DataError, match="Line 52 .* 2 value"):
        read(tmp_path, start + "1,2\n")


@pytest.fixture
def folder(tmp_path):
    files = {
        "month=1/a.csv": "id,x,code\n1,1,10\n2,2,11\n",
        "month=1/b.csv.gz": "X;ID;CODE;late\n2.5;3;007;7\n",
        "month=2/a.csv": "id,x,code\n",
        "month=10/a.csv": "id,code,x\n4,A7,9\n5,,10\n",
        "README.txt": "Notes, of no use\n",
        "_SUCCESS": "",
    }
    for name, text in files.items():
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    return tmp_path / "in"


def test_many_files_are_one_lazy_table(folder, tmp_path, cli):
    expected = {
        "id": [1, 2, 3, 4, 5],
        "x": [1, 2, 2.5, 9, 10],
        "code": ["10", "11", "007", "A7", None],
        "late": [None, None, 7, None, None],
        "month": [1, 1, 1, 10, 10],
    }
    for data in (folder, f"{folder}/*/*.csv*", sorted(folder.rglob("*.csv*"))):
        assert rows_of(data).sort_by("id").to_pydict() == expected
    assert ids_of(folder, [("month", "<", 3), ("x", ">", 1.5)]) == [2, 3]
    labels = du.KMeans(2, columns="x").fit_predict(folder)
    gc.collect()
    assert labels.compute().tolist() == [0, 0, 0, 1, 1]
    assert (
        cli("kmeans", folder, "-k", 2, "--columns", "x", "--out", tmp_path / "out").returncode == 0
    )
    assert pd.read_parquet(tmp_path / "out/rows")["code"].tolist()[:4] == expected["code"][:4]
    with pytest.raises(
        du.DataError, match="'code' is mostly numbers.*'007' in data row 1 of .*b.csv.gz"
    ):
        du.PCA(columns="code").fit(folder)
    with pytest.raises(du.DataError, match="overlaps the input"):
        du.write(du.PCA(columns="x").fit(folder), folder, folder / "out")


def test_each_file_is_parsed_once_and_its_copy_removed(shops, tmp_path, monkeypatch):
    for group, rows in shops.groupby("group"):
        (path := tmp_path / f"in/g={group}").mkdir(parents=True)
        rows.to_csv(path / "a.csv", index=False)
    opened, texts = [], blocks._texts
    monkeypatch.setattr(
        blocks, "_texts", lambda file, *rest: opened.append(file) or texts(file, *rest)
    )
    with du.configure(cache=0), dask.config.set({"temporary-directory": str(tmp_path / "spool")}):
        data = du.Dataset(tmp_path / "in", filters=[("g", "<", 2)])
        model = du.KMeans(2, columns=ABC, missing="mean").fit(data)
    assert model.n_passes_ > 2 and len(opened) == 2 and model.cluster_sizes_.tolist() == [300, 200]
    gc.collect()
    assert not list((tmp_path / "spool").iterdir())


@pytest.mark.parametrize("shared", [True, False])
def test_workers_get_the_rows_whether_or_not_they_see_the_copy(
    folder, client, tmp_path, monkeypatch, shared
):
    if not shared:
        run = client.run
        monkeypatch.setattr(
            client,
            "run",
            lambda f, *a, **k: {"w": False} if f is os.path.isdir else run(f, *a, **k),
        )
    model = du.KMeans(2, columns="x").fit(folder, sample_weight=np.ones(5))
    labels = model.predict(folder).persist()
    gc.collect()
    assert labels.compute().tolist() == [0, 0, 0, 1, 1]
    assert du.write(model, folder, tmp_path / "out").clusters == {0: 3, 1: 2}
