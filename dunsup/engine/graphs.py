"""The jobs of one pass as a Dask graph."""

import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from dunsup.engine.blas import serial_blas
from dunsup.engine.merging import MergeTree, Nodes, Summariser
from dunsup.engine.tasks import Job, Visit, read_kept, visit

Key = Any
Graph = dict[Key, Any]
_FAN_IN = 4


class PassGraph(NamedTuple):
    """The tasks of a pass, and the keys that its runner cares about."""

    tasks: Graph
    roots: list[Key]  # whose nodes, together, make up the pass's tree
    leaves: list[Key]  # one for each job
    visits: list[Key]  # one for each job that has an allowance


def graph_for(
    jobs: Sequence[Job], summarise: Summariser, inputs: Graph, most_roots: int
) -> PassGraph:
    """`inputs` has the tasks that the jobs' parts refer to."""
    from dask.task_spec import Task, TaskRef

    token, tasks, visits = uuid.uuid4().hex, [], []
    for number, job in enumerate(jobs):
        # Dask places the tasks of one name alike, and those on cached blocks must go to them.
        key: Key = (f"{'revisit' if job.read is read_kept else 'summarise'}-{token}", number)
        arguments = summarise, *job.arguments
        if job.allowance:
            visits.append(Task((f"read-{token}", number), visit, *arguments))
            tasks.append(Task(key, _nodes_of, TaskRef(visits[-1].key)))
        else:
            tasks.append(Task(key, _summarise, *arguments))
    roots = leaves = [task.key for task in tasks]
    while len(roots) > most_roots:
        groups = [roots[i : i + _FAN_IN] for i in range(0, len(roots), _FAN_IN)]
        roots = [(f"merge-{token}", len(tasks) + i) for i in range(len(groups))]
        for key, group in zip(roots, groups, strict=True):
            tasks.append(Task(key, _merge, *map(TaskRef, group)))
    graph = inputs | {task.key: task for task in (*tasks, *visits)}
    return PassGraph(graph, roots, leaves, [task.key for task in visits])


def _nodes_of(found: Visit) -> Nodes:
    return found.nodes


def _summarise(*arguments: Any) -> Nodes:
    return visit(*arguments).nodes


def _merge(*pieces: Nodes) -> Nodes:
    tree = MergeTree()
    with serial_blas():
        for nodes in pieces:
            tree.add(nodes)
    return tree.nodes
