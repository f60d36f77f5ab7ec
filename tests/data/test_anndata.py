"""AnnData, in memory and from its two kinds of file."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import dunsup as du

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore:.*[zZ]arr")


@pytest.mark.parametrize("form", ["memory", "h5ad", "zarr", "backed", "view"])
@pytest.mark.parametrize("layout", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, np.asarray])
def test_genes_are_features_and_cells_keep_their_names(rng, tmp_path, form, layout):
    counts = rng.poisson(0.1, (2500, 90)).astype(np.float32)
    counts[:1000, 7] += 5
    obs = pd.DataFrame({"kind": ["B"] * 1000 + ["T"] * 1500}, [f"cell{i}" for i in range(2500)])
    data = anndata.AnnData(layout(counts), obs, pd.DataFrame(index=[f"g{j}" for j in range(90)]))
    if form != "memory":
        path = tmp_path / f"cells.{'zarr' if form == 'zarr' else 'h5ad'}"
        (data.write_zarr if form == "zarr" else data.write_h5ad)(path)
        data = anndata.read_h5ad(path, backed="r") if form in ("backed", "view") else path
    if form == "view":
        data, counts = data[:2000], counts[:2000]
    pca, expected = du.PCA(3, log="*").fit(data), du.PCA(3).fit(np.log1p(counts))
    assert_allclose(
        np.asarray(pca.transform(data)), expected.transform(np.log1p(counts)), atol=1e-3
    )
    assert pca.loadings_["PC1"].idxmax() == "g7"
    model = du.KMeans(2, exclude="g0").fit(data)
    assert set(du.profile(model, data)["kind_top_share"][:2].round(1)) == {1.0}
    du.write(model, data, tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out")
    assert list(written) == ["index", "kind", "cluster", "cluster_distance"]
    assert written["index"].tolist() == obs.index[: len(counts)].tolist()
