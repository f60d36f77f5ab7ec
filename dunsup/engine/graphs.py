"""Blocks, and the jobs of a pass over them, as Dask graphs."""

import re
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dunsup.engine.blas import serial_blas
from dunsup.engine.merging import MergeTree, Nodes
from dunsup.engine.tasks import Deferred, Job, ReadAhead, TaskResult, read_cached, run_job

Key = Any
Graph = dict[Key, Any]
_FAN_IN = 4
#: A partition that takes more tasks than this is left to the scheduler, which can spread them.
_MOST_FUSED = 8
#: What this many partitions share is small, as a model or a file's metadata is.
_WIDELY_SHARED = 16
#: The bytes of a function that take longer to send than a task takes to schedule.
_LARGE_FUNCTION = 1 << 20
#: The task that the output of Dask's disk and peer-to-peer shuffles and rechunks waits for.
BARRIER = re.compile(r"(shuffle-)?barrier-[0-9a-f]+")


@dataclass(frozen=True)
class Blocks:
    """An input cut into runs of rows, with one part for each. They are the chunks of its arrays."""

    parts: Sequence[Any]  # a plain value, or a `TaskRef` into `graph`
    most_rows: Sequence[int | None]
    exact: bool  # whether `most_rows` are the true counts
    lazy: bool
    graph: Graph = field(default_factory=dict)
    read_ahead: ReadAhead | None = None  # for parts that take a while to arrive
    ordered: bool = True  # False if each compute may move the rows, as a shuffle does

    def as_array(self, function: Callable[[Any], Any], meta: Any, name: str) -> Any:
        """A Dask array with a chunk of rows for each part, whose other axes are those of `meta`."""
        from dask.array import Array
        from dask.task_spec import Task

        name, rest = f"{name}-{uuid.uuid4().hex}", (0,) * (meta.ndim - 1)
        tasks = {
            (key := (name, j, *rest)): Task(key, function, p) for j, p in enumerate(self.parts)
        }
        rows = tuple(n if self.exact else float("nan") for n in self.most_rows)
        return Array(self.graph | tasks, name, (rows, *((n,) for n in meta.shape[1:])), meta=meta)


def key_name(key: Key) -> str:
    """What the tasks of one step have in common."""
    return str(key[0] if isinstance(key, tuple) else key)


def fused(blocks: Blocks) -> tuple[Blocks, list[Any]] | None:
    """The blocks with each partition's own tasks inside its part, and the future that each reads.

    One of our tasks can then take several partitions, which spares a cluster's scheduler. It is
    None where partitions depend on each other.
    """
    from dask.core import get_dependencies
    from dask.task_spec import Task, TaskRef

    graph = blocks.graph
    if any(BARRIER.fullmatch(key_name(key)) for key in graph):
        return None
    tops = [Task("part", _same, part) for part in blocks.parts]
    futures = {key for key, node in graph.items() if isinstance(node, TaskRef)}
    needs = {key: () if key in futures else get_dependencies(graph, key) for key in graph}
    uses = Counter(
        key for keys in (*needs.values(), *(t.dependencies for t in tops)) for key in keys
    )
    rest, parts, homes = dict(graph), [], []
    for top in tops:
        own, outside, pending = {"part": top}, [], list(top.dependencies)
        while pending and len(own) <= _MOST_FUSED:
            key = pending.pop()
            if key not in graph or 1 < uses[key] < min(_WIDELY_SHARED, len(tops)):
                return None
            if uses[key] > 1 or key in futures:
                outside.append(key)
            else:
                own[key] = rest.pop(key)
                pending += needs[key]
        if pending:
            return None
        part = Deferred(own, "part", dict.fromkeys(outside))
        parts.append(
            Task(None, _with_inputs, part, *map(TaskRef, part.inputs)) if outside else part
        )
        homes.append(next((graph[key] for key in outside if uses[key] == 1), None))
    return replace(blocks, parts=parts, graph=rest), homes


def _same(part: Any) -> Any:
    return part


def _with_inputs(part: Deferred, *values: Any) -> Deferred:
    return replace(part, inputs=dict(zip(part.inputs, values, strict=True)))


@dataclass(frozen=True)
class _Shared:
    functions: Sequence[Any]

    def __sizeof__(self) -> int:
        return 0  # every worker needs it, so it must not draw tasks to the first that has it


def _shared_item(shared: _Shared, number: int) -> Any:
    return shared.functions[number]


def is_large(function: Any) -> bool:
    """Whether a function holds so much, as many centres are, that it should not go with every task."""
    import cloudpickle

    arrays: list[Any] = []
    size = len(cloudpickle.dumps(function, 5, buffer_callback=arrays.append))
    return size + sum(array.raw().nbytes for array in arrays) > _LARGE_FUNCTION


def sent_once(functions: Sequence[Any]) -> tuple[Graph, list[Any]]:
    """A node that each worker fetches once, and what stands for each function in a task's arguments."""
    from dask.task_spec import DataNode, Task, TaskRef

    key, distinct = f"shared-{uuid.uuid4().hex}", list({id(f): f for f in functions}.values())
    items = {id(f): Task(None, _shared_item, TaskRef(key), j) for j, f in enumerate(distinct)}
    return {key: DataNode(key, _Shared(distinct))}, [items[id(f)] for f in functions]


class PassGraph(NamedTuple):
    """The tasks of a pass, and the keys that its runner cares about."""

    tasks: Graph
    roots: list[Key]  # whose nodes, together, make up the pass's tree
    jobs: list[Key]
    cached: list[Key]  # one for each job that has an allowance


def graph_for(
    jobs: Sequence[Job], inputs: Graph, most_roots: int, functions: Sequence[Any] = ()
) -> PassGraph:
    """`inputs` has the tasks that the jobs' parts refer to, and any `functions` that stand for theirs."""
    from dask.task_spec import Task, TaskRef

    token, tasks, cached = uuid.uuid4().hex, [], []
    for number, job in enumerate(jobs):
        # Dask places the tasks of one name alike, and those on cached blocks must go to them.
        is_cached = getattr(job.function, "read", None) is read_cached
        key: Key = (f"{'resummarise' if is_cached else 'summarise'}-{token}", number)
        job = job._replace(function=functions[number]) if functions else job
        if job.allowance:
            cached.append(Task((f"read-{token}", number), run_job, *job.arguments))
            tasks.append(Task(key, _nodes_of, TaskRef(cached[-1].key)))
        else:
            tasks.append(Task(key, _summarise, *job.arguments))
    roots = of_jobs = [task.key for task in tasks]
    while len(roots) > most_roots:
        groups = [roots[i : i + _FAN_IN] for i in range(0, len(roots), _FAN_IN)]
        roots = [(f"merge-{token}", len(tasks) + i) for i in range(len(groups))]
        for key, group in zip(roots, groups, strict=True):
            tasks.append(Task(key, _merge, *map(TaskRef, group)))
    graph = inputs | {task.key: task for task in (*tasks, *cached)}
    return PassGraph(graph, roots, of_jobs, [task.key for task in cached])


def _nodes_of(result: TaskResult) -> Nodes:
    return result.nodes


def _summarise(*arguments: Any) -> Nodes:
    return run_job(*arguments).nodes


def _merge(*pieces: Nodes) -> Nodes:
    tree = MergeTree()
    with serial_blas():
        for nodes in pieces:
            tree.add(nodes)
    return tree.nodes
