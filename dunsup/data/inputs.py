"""From whatever the user passed to a `Source`."""

import sys
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data import matrices
from dunsup.data.arrays import ArraySource, DaskArraySource
from dunsup.data.conversion import from_polars, native
from dunsup.data.dataset import Dataset, is_location, table_format
from dunsup.data.frames import DaskFrameSource, TableSource
from dunsup.data.source import Source, label_name
from dunsup.engine.resources import memory_limit
from dunsup.engine.retries import with_retries
from dunsup.errors import DataError

#: One CSV file is read into memory, if it is no larger than this share of it.
_CSV_SHARE = 0.13


def as_source(data: Any) -> Source:
    """Recognise any kind of input. No Dask collection is computed."""
    if isinstance(data, Source):
        return data
    if type(data) is np.ndarray:
        return ArraySource(_as_array(data))
    if isinstance(data, pd.DataFrame | pd.Series):
        return matrices.frame_source(data if data.ndim == 2 else data.to_frame())
    is_paths = isinstance(data, list | tuple) and data and all(map(is_location, data))
    if is_location(data) or is_paths or table_format(data):
        data = Dataset(data)
    if isinstance(data, Dataset):
        return _open(data)
    # The class is asked, since some objects make up any attribute, and some compute it.
    has = partial(hasattr, kind := type(data))
    library = kind.__module__.partition(".")[0]
    if isinstance(data, getattr(sys.modules.get("dask.array"), "Array", ())):
        from dask.array.utils import meta_from_array

        return (
            matrices.LazyMatrixSource
            if matrices.is_sparse(meta_from_array(data))
            else DaskArraySource
        )(data)
    if library == "anndata":
        return matrices.anndata_source(data)
    if matrices.is_sparse(data):
        return matrices.MatrixSource(data)
    if library.startswith("dask") and has("map_partitions") and has("ndim"):
        return DaskFrameSource(data if data.ndim == 2 else data.to_frame())
    if isinstance(data, dict) or (
        isinstance(data, list | tuple) and data and isinstance(data[0], dict)
    ):
        if isinstance(data, dict) and all(np.ndim(value) for value in data.values()):
            raise TypeError(
                "dunsup cannot read a dict of lists, which could be columns or one record's vectors. "
                "Pass a DataFrame of it, or put the record in a list."
            )
        records = [data] if isinstance(data, dict) else data
        names = dict.fromkeys(name for record in records for name in record)
        return TableSource(
            pa.table(
                {
                    label_name(n): pa.array([r.get(n) for r in records], from_pandas=True)
                    for n in names
                }
            )
        )
    if isinstance(data, list | tuple):
        return ArraySource(_as_array(data))
    if library != "pyspark":  # whose frames would be collected on the driver
        if (source := _from_arrow(data, library)) is not None:
            return source
        if has("__array__"):
            return ArraySource(_as_array(data))
    raise TypeError(
        f"dunsup cannot read a {kind.__name__} (from {library}). Pass the path of a Parquet, Delta or "
        "CSV table, a pandas, Polars, Arrow or Dask table, or an array."
    )


def _open(dataset: Dataset) -> Source:
    from dunsup.data.delimited.sources import CsvLakeSource, CsvSource
    from dunsup.data.lake import LakeSource
    from dunsup.data.listing import list_files

    if dataset.urls and dataset.urls[0].rstrip("/").endswith((".h5ad", ".zarr")):
        if len(dataset.urls) > 1 or dataset.filters or dataset.columns or "://" in dataset.urls[0]:
            raise DataError(
                "Only one whole, local AnnData file is read by its path. Open it with "
                "anndata.experimental.read_lazy, and pass the rows that you want."
            )
        return matrices.open_anndata(dataset.urls[0])
    listing = with_retries(partial(list_files, dataset))
    if (text := listing.as_csv()) is None:
        return LakeSource(dataset, listing)
    is_one_file = text.is_named and len(text.files) == 1
    if is_one_file and text.files[0].size < _CSV_SHARE * memory_limit():
        return CsvSource(dataset, text.files[0])
    return CsvLakeSource(dataset, text)


def _from_arrow(data: Any, library: str) -> Source | None:
    """Polars's and Arrow's own types, and whatever else speaks Arrow's protocols."""
    has = partial(hasattr, type(data))
    if library == "polars" and has("to_arrow"):
        return TableSource(from_polars(data.to_frame() if has("to_frame") else data).to_arrow())
    if isinstance(data, pa.Array | pa.ChunkedArray):
        is_rows = pa.types.is_struct(data.type)
        names = [field.name for field in data.type] if is_rows else ["x0"]
        return TableSource(pa.table(data.flatten() if is_rows else [data], names))
    if has("__arrow_c_stream__") and (has("num_rows") or (has("__len__") and not has("sql_query"))):
        return TableSource(pa.table(data))
    from dunsup.data import fragments, streams

    if library == "polars" and has("collect_batches"):
        return streams.lazy_frame_source(data)
    if library == "pyarrow" and has("to_batches"):  # a dataset, or a scanner of one
        with suppress(ValueError):  # one that was filtered does not give its fragments
            if has("files"):
                return fragments.FragmentSource(data)
        data = (data.scanner() if has("scanner") else data).to_reader()
    return streams.stream_source(data) if hasattr(type(data), "__arrow_c_stream__") else None


def _as_array(data: Any) -> Any:
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    if not (
        type(data) is np.ndarray and data.ndim == 2 and data.size and data.dtype.kind in "fiub"
    ):
        from sklearn.utils import check_array

        data = check_array(data, ensure_all_finite=False, ensure_min_samples=0)
    return data.astype(native(data.dtype) if data.dtype.kind in "fiub" else float, copy=False)
