import os
import re
import shutil
import subprocess

import dask
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import dunsup as du
from tests.helpers import ABC, write_lake

ATTACK = "<script>document.title='owned'</script>"
MODELS = {
    "pca": du.PCA(0.9, columns=ABC),
    "one_column": du.KMeans(2, columns="a"),
    "one_cluster": du.KMeans(1, columns=ABC),
    "mixture": du.GaussianMixture(range(1, 5), columns=ABC),
    "tree": du.AgglomerativeClustering(height=30, columns=ABC, sample_size=100),
    "text_only": du.KMedoids(3, metric=du.Gower({"group": "nominal"}), columns="group"),
    "fuzzy": du.FuzzyClustering(3, columns=ABC, metric="cosine"),
    "pipeline": make_pipeline(du.PCA(2, columns=ABC), du.DivisiveClustering(3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gets_an_offline_report_in_one_pass(lake, tmp_path, name):
    model, runs = MODELS[name].fit(lake), []
    with dask.config.set(
        scheduler=lambda graph, keys, **_: runs.append(1) or dask.get(graph, keys)
    ):
        du.report(model, lake, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert len(runs) == 1 and "in 600 rows" in page and "<h2>Why" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def test_it_says_what_was_dropped_and_warned_of(shops, tmp_path):
    shops.loc[:99, "a"] = np.nan
    with pytest.warns(du.DunsupWarning):
        model = du.choose_k(
            du.KMeans(columns=ABC, missing="drop", scale=True), shops
        ).best_estimator
    du.report(model, shops, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    for phrase in [
        "100 of 600 rows",
        "100, for missing values",
        "widest silhouette",
        "standardised",
        "high b",
    ]:
        assert phrase in page


def test_it_never_replaces_its_input(lake):
    with pytest.raises(du.DataError, match="overlaps"):
        du.report(du.PCA(columns=ABC).fit(lake), lake, lake / "part-0.parquet")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_names_stay_text_in_a_real_browser(shops, tmp_path):
    frame = shops[ABC].set_axis([ATTACK, "price in $ or $", "価格 ثمن"], axis=1)
    frame["kind"] = np.array(
        ['"><img src=x onerror="document.title=\'owned\'">', "{{ 7 * 7 }}", "Ω"]
    )[shops["group"]]
    lake = write_lake(frame, tmp_path / "<b>lake")
    du.report(du.KMedoids(3, metric="gower").fit(lake), lake, page := tmp_path / "report.html")
    # Without its content policy, so that this tests the escaping itself.
    check = "<script>onload=()=>document.body.id='drawn'+[...document.images].filter(i=>i.naturalWidth).length</script>"
    page.write_text(re.sub("<meta http-equiv.*>", "", page.read_text()) + check)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    command = [
        "chromium",
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>3 clusters in 600 rows</title>" in shown and 'id="drawn3"' in shown
    assert shown.count("<script>") == 1 and "<b>" not in shown
    assert all(
        text in shown for text in ["&lt;script&gt;", "価格 ثمن", "{{ 7 * 7 }}", "price in $ or $"]
    )
