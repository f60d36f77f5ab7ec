"""Results in words and tables, for the terminal, notebooks and the report."""

import html
import math
from typing import Any

import numpy as np
import pandas as pd

_SHARES = ("share", "variance_explained", "smallest_share", "training_share")
_NOTEBOOK_CELLS = 60, 20


def figure(value: Any) -> str:
    """A value as a table shows it: about four significant digits, with thousands marked."""
    if isinstance(value, float | np.floating):
        size = abs(float(value))
        return (
            "" if math.isnan(size) else f"{value:,.0f}" if 1000 <= size < 1e15 else f"{value:.4g}"
        )
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, pd.Timestamp):
        return value.strftime("%Y-%m-%d %H:%M").removesuffix(" 00:00")
    return str(value)


def percentage(share: float) -> str:
    """A share. One that is small but not zero never reads as 0."""
    return "" if np.isnan(share) else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def as_text(table: pd.DataFrame, has_shares: bool = True) -> pd.DataFrame:
    """Every cell as text. Shares become percentages."""
    cells = {
        j: list(map(percentage if has_shares and name in _SHARES and j < 3 else figure, column))
        for j, (name, column) in enumerate(table.items())
    }
    return pd.DataFrame(cells, table.index).set_axis(table.columns, axis=1)


def as_html(sentence: str, *frames: pd.DataFrame) -> str:
    """A result for a notebook. The classes keep MathJax from reading `$` in the data as a formula."""
    shown = "".join(
        as_text(frame.iloc[: _NOTEBOOK_CELLS[0], : _NOTEBOOK_CELLS[1]]).to_html()
        + f"<p>Part of {len(frame):,} rows and {frame.shape[1]:,} columns.</p>"
        * (len(frame) > _NOTEBOOK_CELLS[0] or frame.shape[1] > _NOTEBOOK_CELLS[1])
        for frame in frames
        if len(frame)
    )
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(sentence)}</p>{shown}</div>'


def headline(estimator: Any) -> str:
    """What was fitted, and on how much."""
    dropped = (
        f" ({estimator.n_dropped_:,} dropped for missing values)" if estimator.n_dropped_ else ""
    )
    passes = f"{estimator.n_passes_} pass{'es' * (estimator.n_passes_ > 1)}"
    features = estimator._recipe.width
    return (
        f"{type(estimator).__name__} of {estimator.n_samples_:,} rows{dropped} and "
        f"{features:,} feature{'s' * (features > 1)}, in {passes}"
    )


def titles(estimator: Any) -> list[str]:
    """Each cluster's number, with its name if it has one."""
    return [
        name if name == str(c) else f"{c} {name}"
        for c, name in enumerate(estimator._cluster_names())
    ]


def tables(estimator: Any) -> dict[str, pd.DataFrame]:
    """The tables that describe a fit, by caption."""
    found: dict[str, pd.DataFrame] = estimator._tables()
    if "Clusters" in found and "cluster_names_" in vars(estimator):
        found["Clusters"] = found["Clusters"].set_axis(pd.Index(titles(estimator), name="cluster"))
    if "Clusters" in found and (note := found["Clusters"].columns.name):
        found[f"Clusters ({note})"] = found.pop("Clusters")
    if "changes_" in vars(estimator):
        found["What became of the earlier clusters"] = estimator.changes_
    if hasattr(estimator, "choice_"):
        found[f"Choice of k, by {estimator.choice_method_}"] = estimator.choice_.dropna(
            axis=1, how="all"
        )
    return found
