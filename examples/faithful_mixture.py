"""Old Faithful's eruptions: the search over mixtures, and its BIC plot."""

from pathlib import Path

import pandas as pd

import dunsup as du

eruptions = pd.read_csv(Path(__file__).parent / "data/faithful.csv", index_col=0)
model = du.GaussianMixture(scale=True).fit(eruptions)

print(f"{model.covariance_type_} with {model.n_components_} components")
print(model.summary().round(2))
du.plot.bic(model).savefig("faithful_bic.png")
du.plot.ellipses(model, eruptions).savefig("faithful_ellipses.png")
