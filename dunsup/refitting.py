"""`refit` and `named` for any model. A scikit-learn Pipeline has no such methods of its own."""

import copy
from collections.abc import Mapping
from typing import Any

from sklearn.base import clone

from dunsup.apply import through


def refit(model: Any, data: Any, sample_weight: Any = None) -> Any:
    """A new model that continues `model` on new data, as an estimator's own `refit` does.

    In a Pipeline each step continues its own, and another library's steps are fitted anew.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        A Pipeline may have any number of steps.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    sample_weight : array of shape (rows,), or column name, optional
        A weight counts as that many repeats of its row.

    Examples
    --------
    >>> import dunsup as du
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(du.PCA(1), du.KMeans(2)).fit([[0, 0], [1, 1], [9, 9]])
    >>> du.refit(model, [[0, 0], [8, 8], [9, 9]]).predict([[0, 0], [9, 9]])
    array([0, 1], dtype=int32)
    """
    if not hasattr(model, "steps"):
        return model.refit(data, sample_weight)
    fresh = clone(model)
    (*before, last), earlier = ([step for _, step in each.steps] for each in (fresh, model))
    scores = through(before, data, sample_weight, earlier)
    last._fit_after(
        earlier[-1], scores, sample_weight, (earlier[-2], before[-1]) if before else None
    )
    return fresh


def named(model: Any, names: Mapping[int, str]) -> Any:
    """A copy of a clusterer, or of a Pipeline that ends in one, whose clusters have names.

    Parameters
    ----------
    model : fitted clusterer or Pipeline
        A Pipeline must end in a clusterer.
    names : dict of {cluster: name}, or list
        A list has the names in the clusters' order.

    Examples
    --------
    >>> import dunsup as du
    >>> du.named(du.KMeans(1).fit([[0.0], [1.0]]), {0: "all"}).cluster_names_
    ['all']
    """
    if not hasattr(model, "steps"):
        return model.named(names)
    other, (*before, (key, last)) = copy.copy(model), model.steps
    other.steps = [*before, (key, last.named(names))]
    return other
