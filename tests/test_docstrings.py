"""The reference is made from the docstrings, so they must be whole and true."""

import dataclasses
import inspect
import re

import pytest
from docstring_parser import numpydoc

import dunsup as du
from tests.helpers import ABC, ROOT

EXPORTS = {name: getattr(du, name) for name in du.__all__ if name != "plot"}
EXPORTS |= {f"plot.{name}": getattr(du.plot, name) for name in du.plot.__all__}
CALLABLES = {
    name: each for name, each in EXPORTS.items() if not name.endswith(("Error", "Warning"))
}
ESTIMATORS = [name for name, each in EXPORTS.items() if hasattr(each, "fit")]
METHODS = {
    method.__qualname__: method
    for owner in ESTIMATORS
    for name, method in inspect.getmembers(EXPORTS[owner], inspect.isfunction)
    if name[0] != "_" and method.__module__.startswith("dunsup")
}


def entries(thing, kind):
    parsed = [each for each in numpydoc.parse(inspect.getdoc(thing)).params if each.args[0] == kind]
    return {
        name.lstrip("*"): each
        for each in parsed
        for name in each.arg_name.split(", ")
        if each.description
    }


@pytest.mark.parametrize("name", CALLABLES | METHODS)
def test_every_parameter_has_its_meaning_and_default(name):
    thing = (CALLABLES | METHODS)[name]
    parameters = inspect.signature(thing).parameters
    described = entries(thing, "param")
    assert set(parameters) - {"self", *["X", "y"] * (name in METHODS)} - set(described) == set()
    assert set(described) <= set(parameters)
    for key, parameter in parameters.items():
        if key in described and parameter.default is not parameter.empty:
            line = re.search(rf"^(\w+, )*{key}(, \w+)* :.*", inspect.getdoc(thing), re.MULTILINE)[0]
            written = repr(parameter.default).replace("'", '"')
            assert line.endswith("optional" if parameter.default is None else f"default={written}")


@pytest.mark.filterwarnings("ignore::dunsup.DunsupWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_attribute_is_described(name, shops):
    data = shops[[*ABC, "group"]].round().astype(int)[:120]
    model = du.PerGroup(du.KMeans(2), "group") if name == "PerGroup" else EXPORTS[name](2)
    if hasattr(model, "named"):
        model = du.choose_k(model, data, [2, 3]).best_estimator.named(["x"])
        models = [model, model.refit(data)]
    else:
        models = [model.fit(data)]
    public = {key for each in models for key in dir(each) if key[-1] == "_" and key[0] != "_"}
    assert public - set(entries(type(model), "attribute")) == set()


def test_every_result_is_described(shops, tmp_path):
    model = du.KMeans(3, columns=ABC).fit(shops)
    results = [
        du.choose_k(model, shops, [2, 3]),
        du.silhouette(model, shops),
        du.drift(model, shops),
        du.compare(model, "group", shops),
        du.write(model, shops, tmp_path),
        du.PCA(1, columns=ABC).fit(shops).limits(),
    ]
    reference = (ROOT / "docs/reference/results.md").read_text()
    for result in results:
        names = getattr(result, "_fields", None) or [
            field.name for field in dataclasses.fields(result)
        ]
        assert set(names) - set(entries(type(result), "attribute")) == set()
        assert f".{type(result).__name__}\n" in reference


def test_the_reference_lists_every_export():
    pages = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    assert [
        name for name in EXPORTS if not re.search(rf"\b{name.removeprefix('plot.')}$", pages, re.M)
    ] == []
