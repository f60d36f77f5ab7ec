"""Dask collections as graphs with one part for each block, and whether their rows keep their places."""

from typing import Any

import numpy as np

from dunsup.engine.graphs import BARRIER, Graph, key_name


def graph_of(collection: Any, optimized: bool = True) -> tuple[Graph, list[Any]]:
    """The graph of a Dask collection, and a reference to each of its partitions."""
    from dask.task_spec import TaskRef

    delayed = np.ravel(collection.to_delayed(optimize_graph=optimized))
    return dict(delayed[0].dask), [TaskRef(part.key) for part in delayed]


def shuffles_in(graph: Graph) -> set[str]:
    """The names of the steps whose rows come in another order at each compute."""
    barriers = {key for key in graph if BARRIER.fullmatch(key_name(key))}
    if not barriers:
        return set()
    from dask.core import get_dependencies

    names = {
        key_name(key) for key in graph if not barriers.isdisjoint(get_dependencies(graph, key))
    }
    return {name for name in names if "rechunk" not in name}  # an array's rows keep their places
