"""`to_sql`: scoring inside a warehouse."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dunsup.base import estimators_of
from dunsup.errors import check_choice, listed
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.sparse import dense
from dunsup.kmeans.centers import Centers
from dunsup.mixture.components import Components
from dunsup.pairwise.medoids import KMedoids
from dunsup.pca.projection import Projection

try:
    from sqlglot import exp
except ImportError:
    raise ImportError("to_sql needs the `sql` extra: pip install '.[sql]'.") from None

from dunsup.sql.preparation import cleaned, unit_length
from dunsup.sql.terms import (
    Query,
    Term,
    apply,
    call,
    case,
    extreme,
    gap,
    is_null,
    square,
    times,
    total,
)

DIALECTS = ["duckdb", "postgres", "spark", "bigquery", "snowflake"]
#: A term is about 100 characters, and BigQuery and Snowflake take a query of a million.
#: PostgreSQL takes 1,664 columns.
MOST_TERMS, MOST_COLUMNS = 10_000, 1500


def _refuse(what: str) -> ValueError:
    return ValueError(f"to_sql does not cover {what}. Score it with dunsup.write.")


def _check(estimator: Any) -> None:
    model, recipe = estimator._model, estimator._recipe
    if not isinstance(model, Projection | Centers | Components) and not isinstance(
        estimator, KMedoids
    ):
        raise _refuse(f"a {type(estimator).__name__}, which needs its whole sample")
    if recipe.vectors or "time" in recipe.kinds:
        raise _refuse("features that are times or parts of a vector")
    is_correlated = isinstance(model, Projection) or (
        isinstance(model, Components) and model.roots.shape[2] > 1
    )
    if recipe.missing == "em" and is_correlated:
        raise _refuse("missing='em' with correlations, which inverts a matrix for each row")
    arrays = [getattr(model, name, None) for name in ("components", "points", "roots", "tables")]
    terms = sum(int(np.prod(a.shape)) for a in arrays if a is not None) + sum(
        map(len, recipe.levels.values())
    )
    columns = max(recipe.width, *(len(a) for a in arrays if a is not None))
    if terms > MOST_TERMS or columns > MOST_COLUMNS:
        raise _refuse(
            f"a model of {terms:,} terms in {columns:,} columns: the limits are {MOST_TERMS:,} and {MOST_COLUMNS:,}"
        )


def _or_zero(term: Term) -> Term:
    return call("COALESCE", term, 0.0)


def _medoid_distances(query: Query, model: Any, features: list[Term], usable: Term) -> list[Term]:
    metric, points = model.fitted_metric, dense(model.points).astype(float)
    if metric.name in ("cosine", "correlation", "binary", "precomputed"):
        if metric.name != "cosine":
            raise _refuse(f"the metric {metric.name!r}")
        units, length = unit_length(
            query, list(map(gap, features, metric.shift, metric.factor)), usable
        )
        points = metric.for_kernels(points)[1][0]
        empty = case([(apply(exp.GT, length, 0.0), 0.0)], 1.0)
        return [
            times(
                total(
                    square(gap(x.copy(), c)) for x, c in zip([*units, empty], point, strict=True)
                ),
                0.5,
            )
            for point in points
        ]
    found = []
    for point in points:
        own = np.flatnonzero(~np.isnan(point))
        gaps = [call("ABS", gap(features[j], point[j], metric.factor[j])) for j in own]
        if metric.name == "gower":
            tests = [is_null(features[j]) for j in own]
            for at, j in enumerate(own):
                if metric.asymmetric[j] and point[j] == metric.shift[j]:
                    tests[at] = apply(exp.Or, tests[at], apply(exp.EQ, features[j], point[j]))
            parts = (
                case([(t.copy(), 0.0)], times(call("LEAST", g, 1.0), metric.weights[j]))
                for t, g, j in zip(tests, gaps, own, strict=True)
            )
            counted = total(
                case([(t, 0.0)], metric.weights[j]) for t, j in zip(tests, own, strict=True)
            )
            found.append(
                call("COALESCE", apply(exp.Div, total(parts), call("NULLIF", counted, 0.0)), _APART)
            )
        elif metric.name == "hamming":
            found.append(total(case([(apply(exp.GT, g, 0.0), 1.0)], 0.0) for g in gaps))
        elif metric.name == "euclidean":
            found.append(call("SQRT", total(map(square, gaps))))
        else:
            found.append(total(gaps) if metric.name == "manhattan" else extreme("GREATEST", gaps))
    return found


#: The distance of a row that has no column in common with a medoid.
_APART = 1e300


def _surprises(model: Components, features: list[Term]) -> list[Term]:
    """Minus each component's log density."""
    levels = np.zeros(len(features), int) if model.levels is None else model.levels
    numbers, found = [x for x, count in zip(features, levels, strict=True) if not count], []
    for c, (mean, root) in enumerate(zip(model.means, model.roots, strict=True)):
        factor, center = model.frame[1, : len(mean)], model.frame[0, : len(mean)]
        center, terms = center + mean * reciprocal(factor), [-model.constants[c]]
        for i, x in enumerate(numbers):
            if root.shape[1] == 1:
                hole = np.log(root[i, 0]) - np.log(2 * np.pi) / 2
                terms.append(
                    call(
                        "COALESCE",
                        times(square(gap(x, center[i], factor[i] * root[i, 0])), 0.5),
                        hole,
                    )
                )
            else:
                terms.append(
                    times(
                        square(
                            total(
                                gap(numbers[j], center[j], factor[j] * root[i, j])
                                for j in range(i + 1)
                            )
                        ),
                        0.5,
                    )
                )
        for j in np.flatnonzero(levels):
            logs = np.log(np.asarray(model.tables)[c, levels[:j].sum() :][: levels[j]])
            terms.append(
                case(
                    ((apply(exp.EQ, features[j], code), -log) for code, log in enumerate(logs)), 0.0
                )
            )
        found.append(total(terms))
    return found


def _results(query: Query, estimator: Any, features: list[Term], usable: Term) -> dict[str, Term]:
    model = estimator._model
    if isinstance(model, Projection):
        scores = (
            total(map(gap, features, model.mean, direction)) for direction in model._directions
        )
        return {
            name: case([(apply(exp.EQ, usable, 1.0), score)])
            for name, score in zip(estimator._names, scores, strict=True)
        }
    if isinstance(model, Centers):
        costs = [
            call(
                "SQRT", total(_or_zero(square(g)) for g in map(gap, features, point, model.factor))
            )
            for point in model.points
        ]
    else:
        costs = (
            _surprises(model, features)
            if isinstance(model, Components)
            else _medoid_distances(query, model, features, usable)
        )
    costs = query.named(costs, [usable])
    (least,) = query.named([extreme("LEAST", costs)], [usable, *costs])
    has_cluster = apply(exp.And, apply(exp.EQ, usable, 1.0), apply(exp.LT, least, _APART))

    def chosen(values: Sequence[Any], otherwise: Any) -> Term:
        pairs = zip(costs, model.label_of_center.tolist(), strict=True)
        return case(
            [
                (
                    has_cluster.copy(),
                    case((apply(exp.EQ, cost, least), exp.convert(values[c])) for cost, c in pairs),
                )
            ],
            otherwise,
        )

    results = {"cluster": chosen(range(len(costs)), exp.convert(-1))}
    if "cluster_names_" in vars(estimator):
        results["cluster_name"] = chosen(estimator.cluster_names_, None)
    if not isinstance(model, Components):
        return results | {"cluster_distance": case([(has_cluster, least)])}
    odds = total(
        call("EXP", call("GREATEST", apply(exp.Sub, least, cost), -700.0)) for cost in costs
    )
    return results | {"cluster_probability": case([(has_cluster, apply(exp.Div, 1.0, odds))])}


def to_sql(model: Any, table: str, keep: str | Sequence[str] = (), dialect: str = "duckdb") -> str:
    """One SELECT that gives the columns of `augment`, preparation included.

    SQL cannot raise an error, so a row that `augment` would refuse gets -1 and nulls.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        Of PCA, FAMD, MCA, KMeans, GaussianMixture, LatentClass or KMedoids.
    table : str
        Its name, with any schema before a dot. Every name is quoted, so its case must be the table's.
    keep : column names, default=()
        Columns to select beside the results.
    dialect : {"duckdb", "postgres", "spark", "bigquery", "snowflake"}, default="duckdb"
        The database to write for.

    Examples
    --------
    >>> import dunsup as du, duckdb, pandas as pd
    >>> shops = pd.DataFrame({"name": ["a", "b", "c"], "size": [1.0, 3.0, 9.0]})
    >>> query = du.to_sql(du.KMeans(2, columns="size").fit(shops), "shops", keep="name")
    >>> duckdb.from_df(shops).query("shops", query).fetchall()
    [('a', 0, 1.0), ('b', 0, 1.0), ('c', 1, 0.0)]
    """
    dialect = "postgres" if dialect == "postgresql" else dialect
    check_choice("dialect", dialect, DIALECTS)
    estimators, kept = estimators_of(model), [keep] if isinstance(keep, str) else list(keep or ())
    if not 0 < len(parts := table.split(".")) <= 3:
        raise ValueError(
            f"table must be a name, with at most a catalog and a schema before it, not {table!r}."
        )
    catalog, schema, name = [None, None, *parts][-3:]
    query = Query(exp.table_(name or "", schema, catalog, quoted=True), kept, dialect)
    results: dict[str, Term] = {}
    usable = None
    for j, estimator in enumerate(estimators):
        _check(estimator)
        inputs = estimator._recipe.inputs
        if j and not isinstance(estimators[j - 1]._model, Projection):
            raise _refuse("a Pipeline whose earlier steps are not components")
        columns = [exp.column(name, quoted=True) for name in inputs]
        if j:
            scores = dict(zip(results, query.named(results.values(), [usable]), strict=True))
            columns = [scores.get(name) or list(scores.values())[int(name[1:])] for name in inputs]
        features, usable = cleaned(query, estimator._recipe, columns, usable)
        results = _results(query, estimator, features, usable)
    if clashes := [repr(name) for name in kept if name in results]:
        raise ValueError(f"keep has {listed(clashes)}, which the results have too.")
    aliases = [
        exp.Alias(this=term, alias=exp.to_identifier(name, True)) for name, term in results.items()
    ]
    return str(query.select(aliases).sql(dialect))
