"""Starting and joining Dask clusters: a thin layer over Dask's own cluster classes."""
