"""What the commands do: read, fit, print and write."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pandas as pd

import dunsup
from dunsup.apply import open_target, through, write_to
from dunsup.base import estimators_of
from dunsup.cli import parsing, printing
from dunsup.cli.flags import FeatureFlags, InputFlags, MachineFlags, OutputFlags
from dunsup.clusterers import Clusterer
from dunsup.data.commits import MODEL, REPORT, ROWS
from dunsup.data.inputs import as_source
from dunsup.data.lineage import check_apart
from dunsup.data.select import match_columns
from dunsup.data.source import Source
from dunsup.data.storage import locate, shown
from dunsup.saving.archive import packed


@contextmanager
def _opened(
    given: InputFlags, output: OutputFlags, machine: MachineFlags, files: list[str]
) -> Iterator[tuple[Source, Any]]:
    """The data and any target, once that is known to be writable: a long fit must not be wasted."""
    with dunsup.configure(cache=machine.cache, threads=machine.threads):
        filters = [parsing.condition(text) for text in given.where or ()]
        names = ("version", "delimiter", "decimal", "encoding", "header")
        options = {name: getattr(given, name) for name in names}
        source = as_source(dunsup.Dataset(given.data, filters=filters, **options))
        match_columns(source, parsing.names(output.keep), "--keep")
        target = None
        if output.out is not None:
            keys = parsing.names(output.partition_by) or []
            own = match_columns(
                source, [k for k in keys if k != f"{output.prefix}cluster"], "--partition-by"
            )
            if output.overwrite_partitions and not own:
                raise ValueError(
                    "--overwrite-partitions needs --partition-by with a column of the input."
                )
            target = open_target(
                source, _place(output, ROWS), keys, _overwrite(output), output.format
            )
            for url in (_place(output, name) for name in files):
                check_apart(url, source.locations())
                filesystem, path = locate(url, None)
                if filesystem.isdir(path):
                    raise IsADirectoryError(
                        f"{shown(url)} is a folder. Move it, or choose another --out."
                    )
                if filesystem.exists(path) and not _overwrite(output):
                    raise FileExistsError(f"{shown(url)} exists. Pass --overwrite to replace it.")
        with dunsup.cluster(machine.cluster) if machine.cluster else nullcontext():
            yield source, target


def _place(output: OutputFlags, name: str) -> str:
    return f"{(output.out or '.').rstrip('/')}/{name}"


def _overwrite(output: OutputFlags) -> bool | str:
    return "partitions" if output.overwrite_partitions else output.overwrite


def _write(
    model: Any,
    source: Source,
    target: Any,
    output: OutputFlags,
    files: dict[str, bytes],
    weight: str | None,
) -> dict[str, Any]:
    """The rows, the report and any other files appear together, or not at all."""
    if output.report:
        from dunsup.reporting.page import rendered

        files = files | {REPORT: rendered(model, source, None, None, weight)}
    stale: dict[str, bytes | None] = {REPORT: None} if output.overwrite else {}  # of the old rows
    keep = parsing.names(output.keep)
    written = write_to(
        target, model, source, keep, output.prefix, output.vector, stale | files, output.outliers
    )
    if not output.json:
        unassigned = (
            f", of which {written.unassigned:,} are unassigned" if written.unassigned else ""
        )
        print(f"Wrote {written.rows:,} rows to {shown(_place(output, ROWS))}{unassigned}.")
        for name in files:
            print(f"The {name.partition('.')[0]} is {shown(_place(output, name))}")
    return written._asdict()


def fit(
    name: str,
    own: dict[str, Any],
    given: InputFlags,
    preparation: FeatureFlags,
    output: OutputFlags,
    machine: MachineFlags,
    pca: str | None = None,
    choose: str | None = None,
    by: list[str] | None = None,
) -> None:
    """Fit the estimator called `name`, after a PCA if one is asked for."""
    shared = parsing.shared_parameters(preparation, parsing.names(output.keep))
    kind, weight = getattr(dunsup, name), preparation.sample_weight
    size, sizes = kind._size_parameter, None
    if issubclass(kind, Clusterer):
        # A mixture searches a range by its own criterion, unless another method is asked for.
        if choose or (isinstance(own.get(size), list) and not kind._own_sizes):
            sizes = own.pop(size, list(kind._own_sizes))
        if choose and not (sizes and isinstance(sizes, list)):
            raise ValueError("--choose needs a range of k to choose from, such as -k 2:10.")
    if by and (sizes or pca):
        raise ValueError(
            "--by fits one estimator to each group, so it takes neither --pca nor a choice of k."
        )
    with _opened(given, output, machine, [MODEL, REPORT]) as (source, target):
        steps = [model := kind(**own, **shared)]
        if pca is not None:
            from sklearn.pipeline import make_pipeline

            first = dunsup.PCA(parsing.number_or_word(pca, "--pca"), **shared)
            steps = [first, kind(**own, random_state=preparation.seed)]
            model = make_pipeline(*steps)
        if by:
            model = dunsup.PerGroup(model, parsing.names(by)).fit(source, sample_weight=weight)
        elif sizes is None:
            steps[-1].fit(through(steps[:-1], source, weight), sample_weight=weight)
        else:
            model = dunsup.choose_k(
                model, source, sizes, choose or "silhouette", sample_weight=weight
            ).best_estimator
        _conclude(model, source, target, output, weight)


def _conclude(
    model: Any, source: Source, target: Any, output: OutputFlags, weight: str | None
) -> None:
    result: dict[str, Any] = {}
    if isinstance(model, dunsup.PerGroup):
        result = {"estimator": "PerGroup", "skipped": model.skipped_, "summary": model.summary()}
        if not output.json:
            printing.print_table(f"{len(model.models_):,} models", model.summary())
    elif output.json:
        result = printing.fit_as_data(estimators_of(model)[-1])
    else:
        for estimator in estimators_of(model):
            printing.print_fit(estimator)
    if output.out is not None:
        result["written"] = _write(model, source, target, output, {MODEL: packed(model)}, weight)
    if output.json:
        printing.print_json(result)


def refit(
    path: str, given: InputFlags, output: OutputFlags, machine: MachineFlags, weight: str | None
) -> None:
    """Continue a saved model on new data."""
    model = dunsup.load(path)
    with _opened(given, output, machine, [MODEL, REPORT]) as (source, target):
        _conclude(dunsup.refit(model, source, weight), source, target, output, weight)


def drift(path: str, given: InputFlags, machine: MachineFlags, json: bool) -> None:
    """Print the drift of new data."""
    model = dunsup.load(path)
    with _opened(given, OutputFlags(), machine, []) as (source, _):
        found = dunsup.drift(model, source)
    _print(vars(found), str(found), json)


def compare(sides: list[str], given: InputFlags, machine: MachineFlags, json: bool) -> None:
    """Print a comparison of models or columns."""
    with _opened(given, OutputFlags(), machine, []) as (source, _):
        a, b = (side if source.find_column(side) else dunsup.load(side) for side in sides)
        found = dunsup.compare(a, b, source)
    _print(vars(found), f"The adjusted Rand index is {found.adjusted_rand:.3f}.", json)


def _print(results: dict[str, Any], verdict: str, json: bool) -> None:
    if json:
        printing.print_json(results)
        return
    for name, table in results.items():
        if isinstance(table, pd.DataFrame) and len(table):
            printing.print_table(name.replace("_", " ").capitalize(), table)
    print(f"\n{printing.plain(verdict)}")


def apply(path: str, given: InputFlags, output: OutputFlags, machine: MachineFlags) -> None:
    """Score new data with a saved model."""
    if output.out is None:
        raise ValueError("apply needs --out, the folder to write the rows to.")
    model = dunsup.load(path)
    with _opened(given, output, machine, [REPORT]) as (source, target):
        written = _write(model, source, target, output, {}, None)
    if output.json:
        printing.print_json({"written": written})
    elif written["clusters"]:
        sizes = pd.Series(written["clusters"]).rename_axis("cluster")
        printing.print_table(
            "Clusters", pd.DataFrame({"size": sizes, "share": sizes / sizes.sum()})
        )
