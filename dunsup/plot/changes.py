"""Plots of how rows and clusterings change."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dunsup.plot import style
from dunsup.plot.style import BLUE, GREY, RED, panel, panels, text


def comparison(result: Any, top: int = 30, ax: Any = None) -> Figure:
    """The table of `compare` for the `top` largest clusters of each side, shaded by the share of its line."""
    table = result.table
    rows, columns = (
        np.sort(np.argsort(-table.sum(axis=axis).to_numpy(), kind="stable")[:top])
        for axis in (1, 0)
    )
    shares = table.div(table.sum(axis=1), axis=0).iloc[rows, columns]
    figure, ax = panel(ax, min(3.5 + 0.7 * len(columns), 11), 2 + 0.35 * len(rows))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (i, j), count in (
        np.ndenumerate(table.iloc[rows, columns].to_numpy()) if len(columns) <= 12 else ()
    ):
        ax.text(
            j,
            i,
            f"{count:,}",
            ha="center",
            va="center",
            size=8,
            color="white" if shares.iat[i, j] > 0.6 else "black",
        )
    ax.set_xticks(
        range(len(columns)),
        [text(label, 14) for label in shares.columns],
        rotation=90 * (len(columns) > 12),
    )
    ax.set_yticks(range(len(rows)), map(text, shares.index))
    ax.set(
        xlabel=text(table.columns.name),
        ylabel=text(table.index.name),
        title=f"Adjusted Rand index {result.adjusted_rand:.2f}",
    )
    figure.colorbar(image, ax=ax, label="Share of the line")
    return figure


def control(model: Any, data: Any, time: str, level: float = 0.99) -> Figure:
    """A PCA's control charts: T² and the reconstruction error of a sample of rows, over the column `time`."""
    pca = style.having(model, "hotelling_t2", "a PCA")
    values, _, times = style.assigned(style.sample_of(style.up_to(model, pca), data, time))
    times, measures = pd.Series(times).infer_objects(), pca._measures()
    if not (pd.api.types.is_numeric_dtype(times) or pd.api.types.is_datetime64_any_dtype(times)):
        times = pd.to_datetime(times)
    charts = list(
        zip(
            ("t2", "residual"),
            ("Hotelling's T²", "Reconstruction error"),
            pca.limits(level),
            strict=True,
        )
    )
    charts = charts[: 1 + (pca.n_components_ < pca._recipe.width)]
    figure, axes = panels(len(charts), 1, 9, 1 + 2.4 * len(charts), sharex=True)
    for ax, (name, title, limit) in zip(axes.flat, charts, strict=True):
        found = measures[name](values)
        ax.scatter(
            times,
            found,
            6,
            np.where(found > limit, RED, BLUE),
            alpha=0.6,
            linewidths=0,
            rasterized=True,
        )
        ax.axhline(limit, color=GREY, linestyle="--", linewidth=1)
        ax.set_yscale("symlog", linthresh=limit or 1.0)
        ax.set(ylabel=title, ylim=(0, None))
        ax.set_title(
            f"{np.mean(found > limit):.1%} of the rows are over the limit, where {1 - level:.1%} were at fit",
            size=9,
            loc="right",
        )
    axes[-1, 0].set_xlabel(text(time))
    return figure
