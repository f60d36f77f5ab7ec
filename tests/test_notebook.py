import nbclient
import nbformat

from tests.helpers import ROOT

SETUP = """
%matplotlib inline
import dunsup as du, numpy as np, pandas as pd
frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["<b>a", "b"])
frame[:30] += 9
model = du.KMeans(2).fit(frame)
"""
PLOTS = [
    "du.plot.clusters(model, frame)",
    "figure = du.plot.centers(model)",
    "du.plot.pairs(model, frame);",
    "du.plot.centers(model)\ndu.plot.clusters(model, frame)",
]
TABLES = [
    "du.choose_k(du.KMeans(), frame, range(2, 5))",
    "du.silhouette(model, frame)",
    "du.drift(model, frame)",
    "du.compare(model, du.KMeans(3).fit(frame), frame)",
    "du.report(model, frame)",
]


def test_results_show_once_in_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cells = [nbformat.v4.new_code_cell(code) for code in (SETUP, *PLOTS, *TABLES)]
    nbclient.execute(notebook := nbformat.v4.new_notebook(cells=cells), timeout=300)
    _, *shown = ([each.data for each in cell.outputs if "data" in each] for cell in notebook.cells)
    assert [sum("image/png" in each for each in own) for own in shown[: len(PLOTS)]] == [1, 1, 1, 2]
    pages = [each["text/html"] for (each,) in shown[len(PLOTS) :]]
    assert all("<table" in page for page in pages[:-1]) and pages[-1].startswith("<iframe")
    assert "&lt;b&gt;a" in pages[2] and not any("<b>" in page for page in pages)
