"""A new estimator takes one class, and a subclass of ours works everywhere."""

import dataclasses
import inspect
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dunsup as du
from dunsup.base import Estimator
from dunsup.cli.discovery import commands_in, exported_commands
from dunsup.clusterers import CenterClusterer
from dunsup.kernels.nearest import nearest
from dunsup.kmeans.centers import Centers
from dunsup.prepare.options import Options
from dunsup.stored import LAYOUTS
from tests.helpers import ABC


@dataclass(repr=False, eq=False)
class FarthestFirst(CenterClusterer):
    """Each centre is the row that lies farthest from the earlier ones.

    Parameters
    ----------
    n_clusters : int
    {shared}
    """

    n_clusters: int = 2

    _command = "farthest"
    _purpose = "Farthest-first spreads its centres out."

    def _fit(self, training):
        rows, factor, k = training.sample(1000).rows.values, training.recipe.factor, self.n_clusters
        centers = rows[:1].astype(float)
        while len(centers) < k:
            gaps = np.square((rows[:, None] - centers) * factor).sum(axis=2).min(axis=1)
            centers = np.vstack([centers, rows[gaps.argmax()]])
        sizes = training.rows.reduce(
            lambda batch: np.bincount(nearest(batch.values, centers, factor), batch.weights, k), ""
        )
        return {"_model": Centers(centers, factor, np.arange(k)), "cluster_sizes_": sizes}

    def summary(self):
        return self._size_table()


class Ours(du.KMeans):
    pass


@pytest.mark.parametrize(("kind", "words"), [(FarthestFirst, "spreads"), (Ours, "average rows")])
def test_it_chooses_k_and_is_reported_and_saved(kind, words, lake, shops, tmp_path):
    model = du.choose_k(kind(columns=ABC, scale=True), lake, range(2, 6)).best_estimator
    assert sorted(model.cluster_sizes_) == [100, 200, 300]
    du.report(model, lake, tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text()
    du.save(model, tmp_path / "model.dunsup")
    loaded = du.load(tmp_path / "model.dunsup")
    assert type(loaded) is kind
    assert_array_equal(loaded.predict(shops), model.predict(shops))


def test_its_command_comes_from_its_class():
    (command,) = commands_in(inspect.getsource(FarthestFirst), ["FarthestFirst"])
    assert (command.name, command.parameters) == ("farthest", [("n_clusters", "int", "", 2)])


def test_every_parameter_of_every_estimator_has_a_flag():
    commands = {command.estimator: command for command in exported_commands()}
    exports = {name: getattr(du, name) for name in du.__all__}
    kinds = {n: c for n, c in exports.items() if inspect.isclass(c) and issubclass(c, Estimator)}
    assert set(kinds) == set(commands)
    for name, kind in kinds.items():
        flags = {parameter.name for parameter in commands[name].parameters}
        flags |= {"metric", "sample_size", "n_draws"} if commands[name].is_sampled else set()
        assert flags == set(kind().get_params()) - set(vars(Options()))
        assert LAYOUTS[kind].tag == name


def test_every_field_of_a_stored_class_has_a_key():
    for name in du.__all__:
        getattr(du, name)
    for kind, (_, fields) in LAYOUTS.items():
        if fields is not None:
            assert set(fields.values()) == {field.name for field in dataclasses.fields(kind)}
