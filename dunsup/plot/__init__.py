"""Plots of fitted models. Each returns a Matplotlib figure, and draws a bounded sample at most.

>>> import dunsup as du, numpy as np
>>> pca = du.PCA().fit(np.random.default_rng(0).normal(size=(50, 3)))
>>> du.plot.scree(pca).axes[0].get_xlabel()
'Component'
"""

from dunsup.plot.charts import control
from dunsup.plot.components import biplot, boxplot, levels, loadings, scree
from dunsup.plot.heatmaps import centers, comparison, probabilities
from dunsup.plot.quality import bic, choice, silhouette
from dunsup.plot.rows import clusters, pairs
from dunsup.plot.shapes import ellipses
from dunsup.plot.trees import dendrogram

__all__ = [
    "bic",
    "biplot",
    "boxplot",
    "centers",
    "choice",
    "clusters",
    "comparison",
    "control",
    "dendrogram",
    "ellipses",
    "levels",
    "loadings",
    "pairs",
    "probabilities",
    "scree",
    "silhouette",
]
