import re
import runpy

import matplotlib.pyplot as plt
import pytest

from tests.helpers import ROOT

EXPECTED = {
    "usarrests_pca": r"Murder +0.5359.*62% \+ 25%",
    "swiss_trees": r"Single linkage: clusters of \[45, 1, 1\]",
    "faithful_mixture": "EEE with 3 components",
    "flights_mixed": r"cophenetic.*scale=False.*high distance.*scale='all'.*carrier is",
    "cluster_variables": "dep_delay, arr_delay\n.*air_time, distance|air_time, distance\n.*dep_delay, arr_delay",
    "pca_features": r"0.9: 21 of 64 columns, accuracy 9\d",
    "monthly_scoring": "58,752 rows in all.*changed in 'distance'.*same.*SELECT",
}


def test_every_example_is_run():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*EXPECTED, "flights_lake"}


@pytest.mark.filterwarnings("ignore::dunsup.DunsupWarning")
@pytest.mark.parametrize("name", EXPECTED)
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    plt.close("all")
    assert re.search(EXPECTED[name], capsys.readouterr().out, re.DOTALL)
