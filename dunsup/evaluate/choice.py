"""`choose_k`: how many clusters."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from dunsup.apply import through
from dunsup.clusterers import Clusterer
from dunsup.describe import as_html
from dunsup.engine.blas import serial_blas
from dunsup.engine.threads import interruptible
from dunsup.engine.weighted_rows import at_most
from dunsup.errors import DataError, check_choice, check_count
from dunsup.evaluate import criteria
from dunsup.prepare.preparation import Preparation
from dunsup.sweep import Sweep

METHODS = ["silhouette", "elbow", "gap", "stability"]
#: The prediction strength at which clusters count as replicated.
REPLICATES = 0.8


@dataclass(frozen=True)
class Choice:
    """The result of `choose_k`.

    Attributes
    ----------
    best_k : int
        The count that was chosen.
    best_estimator : estimator or Pipeline
        Fitted on all rows. It keeps the table as `choice_`, for its report.
    table : DataFrame with a row for each k
        `variance_explained` (NaN unless the metric is Euclidean), `smallest_share`,
        `silhouette`, and the method's own scores.
    method : str
        By which it was chosen.
    clear : bool
        False if the data shows no clear clusters, so that `best_k` is only a way to divide it.
    """

    best_k: int
    best_estimator: Any
    table: pd.DataFrame
    method: str
    clear: bool

    def __repr__(self) -> str:
        return f"Choice(best_k={self.best_k}, method={self.method!r}, clear={self.clear})"

    def _repr_html_(self) -> str:
        doubt = "" if self.clear else " The data shows no clear clusters."
        return as_html(
            f"By {self.method}, the best k is {self.best_k}.{doubt}",
            self.table.dropna(axis=1, how="all"),
        )


def choose_k(
    estimator: Any,
    data: Any,
    k: Iterable[int] = range(2, 11),
    method: str = "silhouette",
    sample_weight: Any = None,
) -> Choice:
    """Choose the number of clusters. All the values of k share one sample, and one is fitted in full.

    Parameters
    ----------
    estimator : a clusterer, or a Pipeline that ends in one
        It is not changed.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    k : iterable of int, default=range(2, 11)
        The counts to try.
    method : {"silhouette", "elbow", "gap", "stability"}, default="silhouette"
        The widest silhouette; the sharpest bend in the variance explained; the least k within
        one standard error of the largest gap; or the largest k whose clusters replicate.
    sample_weight : array of shape (rows,), or column name, optional
        A weight counts as that many repeats of its row.

    Examples
    --------
    >>> import dunsup as du, numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(300, 3)) + np.repeat(9 * np.eye(3), 100, 0)
    >>> du.choose_k(du.KMeans(), rows, k=range(2, 7))
    Choice(best_k=3, method='silhouette', clear=True)
    """
    check_choice("method", method, METHODS)
    wanted = sorted({check_count("k", size) for size in (k if np.iterable(k) else [k])})
    if not wanted:
        raise ValueError("k must have at least one count to try.")
    model = clone(estimator)
    *before, last = [step for _, step in model.steps] if hasattr(model, "steps") else [model]
    if not isinstance(last, Clusterer):
        raise TypeError(f"choose_k needs a dunsup clusterer, and got a {type(last).__name__}.")
    largest = last._with_size(wanted[-1])
    largest._check()
    source = last._source(through(before, data, sample_weight))
    preparation = Preparation(source, last, sample_weight, largest._needs())
    with (
        serial_blas(),
        preparation.survey(replace(largest._survey(preparation), keeps_reference=True)) as training,
    ):
        sweep = interruptible(lambda: last._sweep(largest, training))
        table, best, why_unclear = interruptible(lambda: _compare(sweep, wanted, method))
        if why_unclear:
            training.warn(
                f"The data has no clear clusters: {why_unclear}. Take k={best} as one way to divide it."
            )
        fitted = last._with_size(best)
        fitted._adopt(interruptible(lambda: sweep.finish(fitted)), training)
    fitted.choice_, fitted.choice_method_ = table, method
    if hasattr(model, "steps"):
        model.steps[-1] = (model.steps[-1][0], fitted)
    return Choice(
        best, model if hasattr(model, "steps") else fitted, table, method, not why_unclear
    )


def _compare(sweep: Sweep, wanted: list[int], method: str) -> tuple[pd.DataFrame, int, str]:
    """The table, the best k, and the reason to doubt that there are clusters, if there is one."""
    fitted_metric, pool, seen = sweep.fitted_metric, sweep.pool, sweep.training.moments
    most = len(pool.values) // 2 if method == "stability" else len(pool.values) - 1
    if wanted[-1] > most:
        raise DataError(
            f"{seen.rows:,} usable rows allow k up to {most:,} here, not {wanted[-1]:,}."
        )
    if method == "gap" and fitted_metric.name == "precomputed":
        raise ValueError(
            "The gap statistic needs the rows themselves, and not a precomputed matrix."
        )
    # A bend at either end of the range shows only beside its neighbours.
    around = [wanted[0] - 1 or 1, min(wanted[-1] + 1, most)] if method == "elbow" else []
    sizes = sorted({1, *wanted, *around})
    labellers = sweep.leading(sizes)
    scored = sweep.subsample(criteria.SILHOUETTE_ROWS, 0)
    rows = pool if fitted_metric.name == "euclidean" else scored
    labels = criteria.labelled(rows, labellers)
    dispersion = criteria.dispersions(fitted_metric, rows, labels)
    explained = 1 - dispersion / max(dispersion[0], 1e-300)
    smallest = [
        np.bincount(own, rows.weights, k).min() for own, k in zip(labels.T, sizes, strict=True)
    ]
    columns = {
        "variance_explained": explained if fitted_metric.name == "euclidean" else np.nan,
        "smallest_share": smallest / rows.weights.sum(),
        "silhouette": criteria.silhouettes(
            fitted_metric, scored, labellers, len(scored) == seen.rows
        ),
    }
    table = pd.DataFrame(columns, pd.Index(sizes, name="k"))
    if fitted_metric.name != "euclidean":
        table["dissimilarity_explained"] = explained
    why_unclear = ""
    if method == "gap":
        table["gap"], table["gap_se"] = criteria.gaps(sweep, sizes, labellers)
        best = _within_one_error(table.loc[wanted])
        why_unclear = "the gap statistic is at its best with one cluster" * (
            _within_one_error(table) == 1
        )
    elif method == "stability":
        table["stability"] = criteria.prediction_strengths(sweep, sizes)
        strengths = table.loc[wanted, "stability"]
        best = int(max(strengths.index[strengths >= REPLICATES], default=strengths.idxmax()))
        why_unclear = "no clustering replicates on held-out rows" * bool(
            best == 1 or strengths[best] < REPLICATES
        )
    else:
        if method == "elbow":
            table["elbow"] = (
                criteria.elbow_sharpness(sizes, dispersion) if len(sizes) > 1 else np.nan
            )
        best = int(table.loc[wanted, method].fillna(-np.inf).idxmax())
    why_unclear = why_unclear or _why_unclear(sweep, best, table.loc[best, "silhouette"])
    return table.loc[wanted], best, why_unclear


def _within_one_error(table: pd.DataFrame) -> int:
    top = table.loc[table["gap"].idxmax()]
    return int(table.index[table["gap"] >= top["gap"] - top["gap_se"]][0])


def _why_unclear(sweep: Sweep, k: int, width: float) -> str:
    """Any partition has a positive silhouette, so compare with one of data that has no clusters."""
    if k == 1 or np.isnan(width):
        return "one cluster does best"
    if sweep.fitted_metric.name != "euclidean":
        return f"the silhouette is only {width:.2f}" * bool(width < 0.25)
    seed = sweep.training.seed
    reference = criteria.structureless(
        sweep, at_most(sweep.pool, 1500, seed), np.random.default_rng(seed)
    )
    (usual,) = criteria.silhouettes(
        sweep.fitted_metric, reference, sweep.fit(reference, [k], seed), False
    )
    return f"the silhouette is {width:.2f}, and uniform noise gets {usual:.2f}" * bool(
        width < usual + 0.03
    )
