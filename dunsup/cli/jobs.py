"""What the commands do: read, fit, print and write."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import pandas as pd

import dunsup
from dunsup.apply import through
from dunsup.base import estimators_of
from dunsup.cli import parsing, printing
from dunsup.cli.flags import Input, Machine, Output, Preparation
from dunsup.data.inputs import as_source
from dunsup.data.output import OutputFolder, check_apart
from dunsup.data.select import match_columns
from dunsup.data.source import Source
from dunsup.data.storage import locate, shown, written_after
from dunsup.saving.archive import packed

MODEL, ROWS, REPORT = "model.dunsup", "rows", "report.html"


@contextmanager
def _opened(given: Input, output: Output, machine: Machine, files: list[str]) -> Iterator[Source]:
    """The data, once it is known that the output can be written: a long fit must not be wasted."""
    with dunsup.configure(cache=machine.cache, threads=machine.threads):
        filters = [parsing.condition(text) for text in given.where or ()]
        text = {
            name: getattr(given, name) for name in ("delimiter", "decimal", "encoding", "header")
        }
        source = as_source(dunsup.Dataset(given.data, filters=filters, **text))
        match_columns(source, parsing.names(output.keep), "--keep")
        if output.out is not None:
            keys = parsing.names(output.partition_by) or []
            match_columns(
                source, [k for k in keys if k != f"{output.prefix}cluster"], "--partition-by"
            )
            OutputFolder(_place(output, ROWS), source.locations(), _overwrite(output), keys)
            for url in (_place(output, name) for name in files):
                check_apart(url, source.locations())
                filesystem, path = locate(url, None)
                if filesystem.exists(path) and not _overwrite(output):
                    raise FileExistsError(f"{shown(url)} exists. Pass --overwrite to replace it.")
        with dunsup.cluster(machine.cluster) if machine.cluster else nullcontext():
            yield source


def _place(output: Output, name: str) -> str:
    return f"{(output.out or '.').rstrip('/')}/{name}"


def _overwrite(output: Output) -> bool | str:
    return "partitions" if output.overwrite_partitions else output.overwrite


def _write(
    model: Any, source: Source, output: Output, files: dict[str, bytes], weight: str | None
) -> dict[str, Any]:
    """The rows, the report and any other files appear together, or not at all."""
    if output.report:
        from dunsup.reporting.page import rendered

        files = files | {REPORT: rendered(model, source, None, None, weight)}
    with ExitStack() as drafts:
        for name, content in files.items():
            drafts.enter_context(written_after(_place(output, name), content))
        written = dunsup.write(
            model,
            source,
            _place(output, ROWS),
            parsing.names(output.keep),
            output.prefix,
            output.vector,
            partition_by=parsing.names(output.partition_by),
            overwrite=_overwrite(output),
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
    given: Input,
    preparation: Preparation,
    output: Output,
    machine: Machine,
    pca: str | None = None,
    choose: str | None = None,
) -> None:
    """Fit the estimator called `name`, after a PCA if one is asked for."""
    shared = parsing.shared_parameters(preparation, parsing.names(output.keep))
    own = {key: value for key, value in own.items() if value is not None}
    weight = preparation.sample_weight
    size = "n_components" if name == "GaussianMixture" else "n_clusters"
    # A mixture searches its own range by its own criterion, unless another method is asked for.
    is_range = isinstance(own.get(size), list)
    if choose and not is_range:
        raise ValueError("--choose needs a range of k to choose from, such as -k 2:10.")
    sizes = own.pop(size) if choose or (is_range and size == "n_clusters") else None
    with _opened(given, output, machine, [MODEL, REPORT]) as source:
        steps = [getattr(dunsup, name)(**own, **shared)]
        if pca is not None:
            first = dunsup.PCA(parsing.number_or_word(pca, "--pca"), **shared)
            steps = [first, getattr(dunsup, name)(**own, random_state=preparation.seed)]
        model = steps[0]
        if pca is not None:
            from sklearn.pipeline import make_pipeline

            model = make_pipeline(*steps)
        if sizes is None:
            steps[-1].fit(through(steps[:-1], source, weight), sample_weight=weight)
        else:
            model = dunsup.choose_k(
                model, source, sizes, choose or "silhouette", sample_weight=weight
            ).best_estimator
        estimators = estimators_of(model)
        result = printing.fit_as_data(estimators[-1]) if output.json else {}
        for estimator in () if output.json else estimators:
            printing.print_fit(estimator)
        if output.out is not None:
            result["written"] = _write(model, source, output, {MODEL: packed(model)}, weight)
    if output.json:
        printing.print_json(result)


def apply(path: str, given: Input, output: Output, machine: Machine) -> None:
    """Score new data with a saved model."""
    if output.out is None:
        raise ValueError("apply needs --out, the folder to write the rows to.")
    model = dunsup.load(path)
    with _opened(given, output, machine, [REPORT]) as source:
        written = _write(model, source, output, {}, None)
    if output.json:
        printing.print_json({"written": written})
    elif written["clusters"]:
        sizes = pd.Series(written["clusters"]).rename_axis("cluster")
        printing.print_table(
            "Clusters", pd.DataFrame({"size": sizes, "share": sizes / sizes.sum()})
        )
