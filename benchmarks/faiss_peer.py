"""faiss at its best. Import this before anything else imports faiss.

The old OpenBLAS that it ships takes a newer processor for one of 2007, unless it is told otherwise.
"""

import os
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_info

_KERNELS = {pool.get("architecture") for pool in threadpool_info()}
_BEST = "SkylakeX" if _KERNELS & {"SkylakeX", "Cooperlake", "SapphireRapids"} else "Haswell"
with patch.dict(os.environ, {"OPENBLAS_CORETYPE": _BEST} if os.uname().machine == "x86_64" else {}):
    import faiss


def with_faiss(rows, k):
    rows = np.ascontiguousarray(rows, np.float32)
    model = faiss.Kmeans(rows.shape[1], k)
    model.train(rows)
    model.index.search(rows, 1)
    return model.centroids
