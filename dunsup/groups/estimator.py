"""The PerGroup estimator."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from dunsup.base import Estimator
from dunsup.clusterers import LABELS, Clusterer
from dunsup.data.excerpts import Excerpt
from dunsup.data.inputs import as_source
from dunsup.data.select import Elements, FeatureFinder, match_columns, names_in
from dunsup.data.source import Request, Source
from dunsup.engine.rows import Rows
from dunsup.engine.threads import in_threads, interruptible
from dunsup.errors import DataError, DunsupWarning, TooFewRowsError, listed, warn
from dunsup.groups.chain import GroupChain
from dunsup.groups.gathering import MOST_GROUPS, counted, gather, in_rounds
from dunsup.prepare.features import choose_features
from dunsup.prepare.weights import Weights
from dunsup.scoring.chain import Chain
from dunsup.scoring.results import row_results
from dunsup.stored import Layout, register

#: Any fault in a group of up to this many rows counts as its being too small.
_FEW_ROWS = 2
#: The fits of smaller groups are mostly Python, so threads would only fight for the GIL.
_THREADED_ROWS = 5000


def rows_by_group(model: "PerGroup", source: Source) -> pd.Series:
    """The rows of each group, largest first, from one pass."""
    counts = dict(counted(source, model.by_).most_common())
    return pd.Series(
        list(counts.values()),
        pd.Index(list(counts), object, name=", ".join(model.by_), tupleize_cols=False),
        int,
    )


@dataclass(repr=False, eq=False)
class PerGroup(BaseEstimator):
    """A model of its own for each group of rows, which are saved, applied and reported as one.

    The groups share their reads: a pass counts them, and each further pass gathers as many as fit in
    a gigabyte. A group that is too small, or new at scoring, gets label -1 or NaN scores.

    Parameters
    ----------
    estimator : unfitted dunsup estimator
        Each group gets a copy.
    by : column, or list of columns
        They are no features, unless the estimator's `columns` names them.

    Attributes
    ----------
    models_ : dict
        From a group's value, or tuple of values, to its fitted estimator.
    skipped_ : dict
        From a group that has no model to its rows.
    by_ : list of str
        The columns that make the groups.
    n_passes_ : int
        How many times the groups' rows were read.
    warnings_ : list of str
        What the fit warned of. Each model also has its own.

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> shops = pd.DataFrame({"region": list("NNNSSSW"), "sales": [1, 2, 9, 20, 80, 90, 5]})
    >>> model = du.PerGroup(du.KMeans(2), by="region").fit(shops[:6])
    >>> model.predict(shops)
    array([ 0,  0,  1,  1,  0,  0, -1], dtype=int32)
    """

    estimator: Any
    by: Any

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit each group. The parameters are those of any estimator's `fit`.

        Parameters
        ----------
        sample_weight : array of shape (rows,), or column name, optional
            A weight counts as that many repeats of its row.
        """
        return self._fit_after({}, X, sample_weight)

    def refit(self, X: Any, sample_weight: Any = None) -> Self:
        """A new model, in which each group that had one continues it.

        Parameters
        ----------
        sample_weight : array of shape (rows,), or column name, optional
            A weight counts as that many repeats of its row.
        """
        check_is_fitted(self)
        fresh: Self = clone(self)
        return fresh._fit_after(self.models_, X, sample_weight)

    def _fit_after(self, earlier: dict[Any, Any], X: Any, sample_weight: Any) -> Self:
        if not isinstance(self.estimator, Estimator):
            raise TypeError(
                f"PerGroup needs one dunsup estimator, and got a {type(self.estimator).__name__}."
            )
        self.estimator._check()
        source, template = as_source(X), clone(self.estimator)
        by, weights = match_columns(source, self.by, "by"), Weights(source, sample_weight)
        features = choose_features(FeatureFinder(source), template, [*weights.columns, *by])
        read = tuple(
            dict.fromkeys(
                feature.column
                for feature in (features[:1] if isinstance(features, Elements) else features)
            )
        )
        if source.named:  # a group's table has only its features
            template.set_params(
                columns=template.columns and [feature.name for feature in features],
                exclude=None
                if template.columns
                else [
                    n
                    for n in names_in(template.exclude, source)
                    if n not in source.roles and "[" in n
                ]
                or None,
            )
        else:
            read = tuple(source.roles)
            template.set_params(columns=[feature.name for feature in features])
        columns, width = (
            tuple(dict.fromkeys([*read, *by, *weights.columns])),
            min(len(features), 10_000) + len(by),
        )
        counts = counted(source, by)
        if not 0 < len(counts) <= MOST_GROUPS:
            raise DataError(
                f"There are {len(counts):,} groups, and PerGroup takes 1 to {MOST_GROUPS:,}."
            )
        rows = Rows(*weights.open(Request(columns, width, 8 * width), 1))
        found: dict[Any, Any] = {}
        for keys in in_rounds(counts, 8 * width):
            found |= interruptible(
                partial(_fit_round, template, earlier, source, rows, read, by, keys)
            )
        models = {key: model for key, model in found.items() if isinstance(model, Estimator)}
        if not models:
            raise found[counts.most_common(1)[0][0]]
        self.models_, self.by_ = models, by
        self.skipped_ = {key: counts[key] for key in found if key not in models}
        self.n_passes_ = rows.passes.count
        self.warnings_ = _gathered_warnings(found, self.skipped_)
        for text in self.warnings_:
            warn(DunsupWarning(text))
        return self

    def _chain(self, source: Source, steps_of: Any) -> Chain:
        check_is_fitted(self)
        by = [source.require_column(name, "by") for name in self.by_]
        return GroupChain(
            {key: Chain(steps_of(model), source) for key, model in self.models_.items()}, by
        )

    def predict(self, X: Any) -> Any:
        """Each row's cluster within its group, of shape (rows,). Lazy for lazy input."""
        if not isinstance(self.estimator, Clusterer):
            raise TypeError(f"A {type(self.estimator).__name__} has no clusters. Use transform.")
        return row_results(
            self._chain(source := as_source(X), lambda m: [m._step(m._model.labels, LABELS)]),
            source,
        )

    def transform(self, X: Any) -> Any:
        """Each row through its group's model, of shape (rows, outputs). Lazy for lazy input."""
        return row_results(
            self._chain(source := as_source(X), lambda m: [m._transformation()]), source
        )

    def summary(self) -> pd.DataFrame:
        """Each model's summary, under its group."""
        check_is_fitted(self)
        return pd.concat(
            [model.summary() for model in self.models_.values()],
            keys=list(self.models_),
            names=self.by_,
        )

    def _saved(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _restore(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)


register(PerGroup, Layout("PerGroup", None))


def _fit_round(
    template: Any,
    earlier: dict[Any, Any],
    source: Source,
    rows: Rows,
    read: Collection[str],
    by: Sequence[str],
    keys: list[Any],
) -> dict[Any, Any]:
    """Each group's model, or the reason that it has none."""
    tables, owners, weights = zip(
        *rows.reduce(
            partial(gather, by, {key: j for j, key in enumerate(keys)}), "Gathering groups"
        ),
        strict=True,
    )
    table = pa.concat_tables(
        [t.select(read) for t in tables], promote_options="permissive"
    ).combine_chunks()
    del tables
    owner, weight = np.concatenate(owners), None if weights[0] is None else np.concatenate(weights)
    members = np.split(
        owner.argsort(kind="stable"), np.bincount(owner, minlength=len(keys)).cumsum()[:-1]
    )

    def fit(j: int) -> Any:
        excerpt, own = (
            Excerpt(table.take(members[j]), source),
            None if weight is None else weight[members[j]],
        )
        try:
            model = clone(template)._fit_after(earlier.get(keys[j]), excerpt, own)
        except DataError as error:
            if len(members[j]) > _FEW_ROWS and not isinstance(error, TooFewRowsError):
                raise DataError(f"In the group {keys[j]!r}: {error}") from None
            return error.with_traceback(None)
        vars(model).pop("labels_", None)
        return model

    with warnings.catch_warnings():  # each model keeps its own, and they are told together
        warnings.simplefilter("ignore", DunsupWarning)
        each = in_threads if len(table) >= _THREADED_ROWS * len(keys) else map
        return dict(zip(keys, each(fit, range(len(keys))), strict=True))


def _gathered_warnings(found: dict[Any, Any], skipped: dict[Any, int]) -> list[str]:
    texts = []
    if skipped:
        texts.append(
            f"{len(skipped):,} group(s) with {sum(skipped.values()):,} row(s) have no model, and stay unassigned: "
            f"{listed(map(repr, skipped))}. For the first: {found[next(iter(skipped))]}"
        )
    if warned := [key for key, model in found.items() if key not in skipped and model.warnings_]:
        texts.append(
            f"The fit of {len(warned):,} group(s) warned. For {warned[0]!r}: {found[warned[0]].warnings_[0]}"
        )
    return texts
