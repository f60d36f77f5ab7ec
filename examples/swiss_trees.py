"""47 Swiss provinces in 1888: single linkage beside divisive clustering, each cut in three."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import dunsup as du

swiss = pd.read_csv(Path(__file__).parent / "data/swiss.csv", index_col=0)
options = {"exclude": "Fertility", "scale": True}
trees = {
    "Single linkage": du.AgglomerativeClustering(3, linkage="single", **options),
    "Divisive": du.DivisiveClustering(3, **options),
}

figure, axes = plt.subplots(2, figsize=(9, 9), layout="constrained")
for ax, (name, tree) in zip(axes, trees.items(), strict=True):
    print(f"{name}: clusters of {tree.fit(swiss).cluster_sizes_.tolist()}")
    du.plot.dendrogram(tree, ax=ax)
    ax.set_title(name)
figure.savefig("swiss_trees.png")
