"""A fit in plain words, for a reader who did not make it."""

from typing import Any

import numpy as np

from dunsup.describe import percentage
from dunsup.errors import listed

_CHOICES = {
    "silhouette": "its rows sit most clearly in their own cluster (the widest silhouette)",
    "elbow": "further clusters explain much less than the last one did (the elbow)",
    "gap": "it does best against data that has no clusters (the gap statistic)",
    "stability": "it is the finest grouping that shows again in held-out rows (prediction strength)",
}


def method(estimator: Any) -> str:
    """What the method does."""
    return estimator._purpose or f"The method is {type(estimator).__name__}."


def preparation(estimator: Any) -> list[str]:
    """What was done to the columns."""
    recipe, steps = estimator._recipe, []
    if recipe.missing in ("mean", "median"):
        steps.append(f"Missing values were filled with their column's {recipe.missing}.")
    if recipe.missing == "em":
        steps.append("Rows with missing values count with the values that they have.")
    if recipe.logged:
        steps.append(f"Taken on a log scale: {listed(recipe.inputs[j] for j in recipe.logged)}.")
    if estimator.clip is not None:
        steps.append(
            "Extreme values were capped at the {:g} and {:g} quantiles.".format(*estimator.clip)
        )
    if recipe.one_hot:
        steps.append(
            f"Turned into yes/no columns: {listed(recipe.inputs[j] for j in recipe.one_hot)}."
        )
    if recipe.center is not None:
        steps.append("Columns were standardised, so that their units do not matter.")
    if estimator.column_weights:
        steps.append(
            f"Columns were weighted: {listed(f'{n} × {w:g}' for n, w in estimator.column_weights.items())}."
        )
    if recipe.normalize:
        steps.append("Each row was scaled to unit length.")
    return steps


def why(estimator: Any) -> str:
    """Why there are this many clusters or components."""
    if not hasattr(estimator, "choice_"):
        return str(estimator._why())
    tried, count = estimator.choice_.index, len(estimator.cluster_sizes_)
    return f"Of the counts from {tried[0]} to {tried[-1]}, {count} was chosen: {_CHOICES[estimator.choice_method_]}."


def separation(width: float) -> str:
    """An average silhouette in words, on Kaufman and Rousseeuw's scale."""
    words = [
        "overlap heavily",
        "are weakly separated",
        "are reasonably well separated",
        "are well separated",
    ]
    verdict = words[int(np.searchsorted([0.25, 0.5, 0.7], width))]
    return f"The clusters {verdict}: the average silhouette is {width:.2f}, where 1 is perfect and 0 is no separation."


def component_stories(pca: Any, most: int = 12) -> list[tuple[str, str, list[str]]]:
    """For each leading component: its name, its share, and what raises and lowers it."""
    stories = []
    for j, vector in enumerate(pca.components_[:most]):
        strong = [
            i
            for i in np.argsort(-np.abs(vector))[:6]
            if abs(vector[i]) >= 0.4 * np.abs(vector).max()
        ]
        sides = {
            "rises with": [i for i in strong if vector[i] > 0],
            "falls with": [i for i in strong if vector[i] < 0],
        }
        phrases = [
            f"{verb} {listed(pca._recipe.names[i] for i in own)}"
            for verb, own in sides.items()
            if own
        ]
        stories.append((f"PC{j + 1}", percentage(pca.explained_variance_ratio_[j]), phrases))
    return stories
