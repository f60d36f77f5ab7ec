"""Control charts."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dunsup.plot import style
from dunsup.plot.style import BLUE, GREY, RED, panels, text


def control(model: Any, data: Any, time: str, level: float = 0.99) -> Figure:
    """A PCA's control charts: T² and the reconstruction error of a sample of rows, over the column `time`.

    Parameters
    ----------
    model : fitted PCA, FAMD or MCA
        Or a Pipeline that has one.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    time : str
        The column on the horizontal axis.
    level : float, default=0.99
        The share of the training rows under the limits.
    """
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
