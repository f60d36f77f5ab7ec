"""What the commands do: read, fit, print and write."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.pipeline import make_pipeline

import dunsup
from dunsup.base import estimators_of
from dunsup.cli import parsing, printing
from dunsup.cli.flags import Input, Machine, Output, Preparation
from dunsup.data.inputs import as_source
from dunsup.data.output import OutputFolder, check_apart
from dunsup.data.select import match_columns
from dunsup.data.source import Source
from dunsup.data.storage import locate, shown

MODEL, ROWS = "model.dunsup", "rows"


@contextmanager
def _opened(given: Input, output: Output, machine: Machine, files: list[str]) -> Iterator[Source]:
    """The data, once it is known that the output can be written: a long fit must not be wasted."""
    with dunsup.configure(cache=machine.cache, threads=machine.threads):
        filters = [parsing.condition(text) for text in given.where or ()]
        source = as_source(dunsup.Dataset(given.data, filters=filters))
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
        yield source


def _place(output: Output, name: str) -> str:
    return f"{(output.out or '.').rstrip('/')}/{name}"


def _overwrite(output: Output) -> bool | str:
    return "partitions" if output.overwrite_partitions else output.overwrite


def _write_rows(model: Any, source: Source, output: Output) -> dict[str, Any]:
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
    return written._asdict()


def fit(
    name: str,
    own: dict[str, Any],
    given: Input,
    preparation: Preparation,
    output: Output,
    machine: Machine,
    pca: str | None = None,
) -> None:
    """Fit the estimator called `name`, after a PCA if one is asked for."""
    shared = parsing.shared_parameters(preparation, parsing.names(output.keep))
    own = {key: value for key, value in own.items() if value is not None}
    weight = preparation.sample_weight
    with _opened(given, output, machine, [MODEL]) as source:
        if pca is None:
            model = getattr(dunsup, name)(**own, **shared).fit(source, sample_weight=weight)
        else:
            first = dunsup.PCA(parsing.number_or_word(pca, "--pca"), **shared).fit(
                source, sample_weight=weight
            )
            last = getattr(dunsup, name)(**own, random_state=preparation.seed)
            model = make_pipeline(
                first, last.fit(reduced(first, source, weight), sample_weight=weight)
            )
        estimators = estimators_of(model)
        result = printing.fit_as_data(estimators[-1]) if output.json else {}
        for estimator in () if output.json else estimators:
            printing.print_fit(estimator)
        if output.out is not None:
            result["written"] = _write_rows(model, source, output)
            dunsup.save(model, _place(output, MODEL))
            if not output.json:
                print(f"Saved the model as {shown(_place(output, MODEL))}.")
    if output.json:
        printing.print_json(result)


def reduced(pca: Any, source: Source, weight: str | None) -> Any:
    """The scores that the next step is fitted on, beside their weights."""
    return dunsup.augment(pca, source, keep=[] if weight is None else [weight])


def apply(path: str, given: Input, output: Output, machine: Machine) -> None:
    """Score new data with a saved model."""
    if output.out is None:
        raise ValueError("apply needs --out, the folder to write the rows to.")
    model = dunsup.load(path)
    with _opened(given, output, machine, []) as source:
        written = _write_rows(model, source, output)
    if output.json:
        printing.print_json({"written": written})
    elif written["clusters"]:
        import pandas as pd

        sizes = pd.Series(written["clusters"]).rename_axis("cluster")
        printing.print_table(
            "Clusters", pd.DataFrame({"size": sizes, "share": sizes / sizes.sum()})
        )
