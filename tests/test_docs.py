import re
import shlex

import matplotlib.pyplot as plt
import pytest

from docs.pictures import blocks, run
from examples.flights_lake import write_lake
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_lake((folder := tmp_path_factory.mktemp("docs")) / "flights")
    return folder


@pytest.mark.filterwarnings("ignore::dunsup.DunsupWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_examples_run(page, folder, tmp_path, monkeypatch, capsys):
    (tmp_path / "flights").symlink_to(folder / "flights")
    monkeypatch.chdir(tmp_path)
    assert all((tmp_path / picture).exists() for picture in run(page))
    plt.close("all")
    assert capsys.readouterr().out


def test_the_commands_run(folder, monkeypatch, cli):
    monkeypatch.chdir(folder)
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    results = [cli(*shlex.split(line)[1:]) for line in lines if line.startswith("dunsup ")]
    assert results and [done.stderr for done in results if done.returncode] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            ]
