"""From whatever the user passed to a `Source`."""

import os
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.arrays import ArraySource, DaskArraySource
from dunsup.data.dataset import Dataset
from dunsup.data.frames import DaskFrameSource, FrameSource, TableSource
from dunsup.data.source import Source
from dunsup.engine.retries import with_retries
from dunsup.errors import DataError


def as_source(data: Any) -> Source:
    """Recognise any kind of input. Nothing lazy is computed."""
    if isinstance(data, Source):
        return data
    if isinstance(data, pd.DataFrame | pd.Series):
        return FrameSource(data if data.ndim == 2 else data.to_frame())
    if _is_location(data) or (
        isinstance(data, list | tuple) and data and all(map(_is_location, data))
    ):
        data = Dataset(data)
    if isinstance(data, Dataset):
        return _open(data)
    if hasattr(data, "__dask_graph__") and hasattr(data, "chunks"):
        return DaskArraySource(data)
    if hasattr(data, "__dask_graph__") and hasattr(data, "map_partitions"):
        return DaskFrameSource(data if data.ndim == 2 else data.to_frame())
    if type(data).__name__ == "LazyFrame":
        raise TypeError("Pass the Parquet path itself, or collect() the Polars LazyFrame first.")
    if hasattr(data, "__arrow_c_stream__"):
        return TableSource(data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data))
    return ArraySource(_as_array(data))


def _is_location(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _open(dataset: Dataset) -> Source:
    if any(
        re.search(r"\.(csv|tsv|txt)(\.(gz|bz2|xz|zip))?$", url, re.IGNORECASE)
        for url in dataset.urls
    ):
        from dunsup.data.text import CsvSource

        if len(dataset.urls) > 1:
            raise DataError(
                "CSV is read one file at a time. Convert the files to Parquet to use them together."
            )
        return CsvSource(dataset)
    from dunsup.data.lake import LakeSource
    from dunsup.data.listing import list_files

    return LakeSource(
        dataset, with_retries(lambda: list_files(dataset.urls, dataset.storage_options))
    )


def _as_array(data: Any) -> Any:
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    if not (
        type(data) is np.ndarray and data.ndim == 2 and data.size and data.dtype.kind in "fiub"
    ):
        from sklearn.utils import check_array

        data = check_array(data, ensure_all_finite=False, ensure_min_samples=0)
    plain = data.dtype.kind in "fiub" and data.dtype.isnative and data.dtype.itemsize <= 8
    return data if plain else data.astype(float)
