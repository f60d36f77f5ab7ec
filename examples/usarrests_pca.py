"""PCA of arrests in the 50 US states: loadings, variance and a biplot."""

from pathlib import Path

import pandas as pd

import dunsup as du

arrests = pd.read_csv(Path(__file__).parent / "data/usarrests.csv", index_col=0)
pca = du.PCA(scale=True).fit(arrests)

print(pca.loadings_.round(4))
print("The first two components keep {:.0%} + {:.0%}.".format(*pca.explained_variance_ratio_))
du.plot.biplot(pca, arrests).savefig("usarrests_biplot.png")
