"""PCA and clustering for data that outgrows memory or one machine.

>>> import dunsup as du
>>> du.KMeans(2).fit_predict([[0.0], [1.0], [9.0]])
array([0, 0, 1], dtype=int32)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dunsup.version import __version__ as __version__

if TYPE_CHECKING:
    from dunsup import plot as plot
    from dunsup.apply import augment as augment
    from dunsup.apply import write as write
    from dunsup.data.dataset import Dataset as Dataset
    from dunsup.deploy.session import cluster as cluster
    from dunsup.engine.resources import configure as configure
    from dunsup.errors import DataError as DataError
    from dunsup.errors import DunsupWarning as DunsupWarning
    from dunsup.errors import ModelFileError as ModelFileError
    from dunsup.evaluate.choice import choose_k as choose_k
    from dunsup.evaluate.profiles import profile as profile
    from dunsup.evaluate.silhouettes import silhouette as silhouette
    from dunsup.kmeans.estimator import KMeans as KMeans
    from dunsup.mixture.estimator import GaussianMixture as GaussianMixture
    from dunsup.pairwise.distances import distances as distances
    from dunsup.pairwise.fuzzy import FuzzyClustering as FuzzyClustering
    from dunsup.pairwise.gower import Gower as Gower
    from dunsup.pairwise.hierarchies import AgglomerativeClustering as AgglomerativeClustering
    from dunsup.pairwise.hierarchies import DivisiveClustering as DivisiveClustering
    from dunsup.pairwise.medoids import KMedoids as KMedoids
    from dunsup.pca.estimator import PCA as PCA
    from dunsup.reporting.page import report as report
    from dunsup.saving.archive import load as load
    from dunsup.saving.archive import save as save

# Names load on first use: the command line's help and a cluster's workers need few of them.
_HOMES = {
    "AgglomerativeClustering": "pairwise.hierarchies",
    "DivisiveClustering": "pairwise.hierarchies",
    "FuzzyClustering": "pairwise.fuzzy",
    "Gower": "pairwise.gower",
    "KMedoids": "pairwise.medoids",
    "distances": "pairwise.distances",
    "DataError": "errors",
    "Dataset": "data.dataset",
    "DunsupWarning": "errors",
    "KMeans": "kmeans.estimator",
    "GaussianMixture": "mixture.estimator",
    "ModelFileError": "errors",
    "PCA": "pca.estimator",
    "augment": "apply",
    "choose_k": "evaluate.choice",
    "profile": "evaluate.profiles",
    "report": "reporting.page",
    "silhouette": "evaluate.silhouettes",
    "cluster": "clusters.session",
    "configure": "engine.resources",
    "load": "saving.archive",
    "save": "saving.archive",
    "write": "apply",
}
__all__ = [*_HOMES, "plot"]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("dunsup.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'dunsup' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"dunsup.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
