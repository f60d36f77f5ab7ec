"""The flags that commands share, declared once as dataclasses."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Argument, Option


def flag(panel: str, text: str, *names: str, **options: Any) -> Any:
    """An option, listed in the help under `panel`."""
    return Option(*names, help=text, rich_help_panel=panel, **options)


def _names(panel: str, text: str) -> Any:
    return flag(panel, text, metavar="A,B")


@dataclass
class InputFlags:
    """Which rows to read."""

    data: Annotated[
        list[str],
        Argument(
            help="Parquet or CSV files, folders, globs or URLs; a Delta table; or an Iceberg metadata file.",
            metavar="DATA...",
        ),
    ]
    where: Annotated[
        list[str] | None,
        flag(
            "Input",
            "Use only these rows, as in 'month<=6' or 'origin in JFK,LGA'. Repeats as AND.",
            metavar="TEST",
        ),
    ] = None
    version: Annotated[
        int | None,
        flag(
            "Input",
            "A Delta table's version, or an Iceberg snapshot's id.",
            "--version",
            metavar="N",
        ),
    ] = None
    delimiter: Annotated[
        str | None,
        flag("Input", "A CSV file's delimiter. By default, it is detected.", metavar="CHAR"),
    ] = None
    decimal: Annotated[str, flag("Input", "A CSV file's decimal mark.", metavar="CHAR")] = "."
    encoding: Annotated[str, flag("Input", "A CSV file's encoding.", metavar="NAME")] = "utf-8"
    header: Annotated[
        bool | None,
        flag("Input", "Whether a CSV file's first row names the columns.", "--header/--no-header"),
    ] = None


@dataclass
class FeatureFlags:
    """The parameters that every estimator shares."""

    columns: Annotated[
        list[str] | None,
        _names("Features", "Names or globs. By default, all but folder keys and --keep."),
    ] = None
    exclude: Annotated[list[str] | None, _names("Features", "Columns to leave out.")] = None
    missing: Annotated[
        Literal["error", "em", "drop", "mean", "median"],
        flag(
            "Features",
            "For missing values: em uses the observed ones. Dropped rows stay in the output.",
        ),
    ] = "error"
    log: Annotated[
        list[str] | None, _names("Features", "Columns to pass through a signed log1p.")
    ] = None
    clip: Annotated[
        str | None,
        flag("Features", "Quantiles to winsorise at, as in 0.01,0.99.", metavar="LOW,HIGH"),
    ] = None
    one_hot: Annotated[
        list[str] | None, _names("Features", "Categories to expand into 0/1 features.")
    ] = None
    unknown: Annotated[
        Literal["error", "ignore"], flag("Features", "What to do later with a level not seen now.")
    ] = "error"
    min_frequency: Annotated[
        str | None,
        flag("Features", "Pool the levels with fewer rows, or a smaller share.", metavar="N"),
    ] = None
    scale: Annotated[
        bool, flag("Features", "Use z-scores. One-hot columns stay 0/1.", "--scale")
    ] = False
    scale_all: Annotated[
        bool, flag("Features", "Use z-scores for one-hot columns too.", "--scale-all")
    ] = False
    column_weights: Annotated[
        list[str] | None, flag("Features", "Multiply these columns' features.", metavar="A=2,B=0.5")
    ] = None
    normalize: Annotated[bool, flag("Features", "Give each row unit length.", "--normalize")] = (
        False
    )
    sample_weight: Annotated[
        str | None,
        flag("Features", "A column that says how many times each row counts.", metavar="COLUMN"),
    ] = None
    seed: Annotated[
        int, flag("Features", "The same seed gives the same result.", "--seed", "--random-state")
    ] = 0


@dataclass
class SamplingFlags:
    """The parameters of the methods that work on dissimilarities."""

    metric: Annotated[
        str,
        flag(
            "Dissimilarity",
            "euclidean, manhattan, chebyshev, cosine, correlation, binary, hamming or gower.",
            metavar="NAME",
        ),
    ] = "euclidean"
    types: Annotated[
        list[str] | None,
        flag(
            "Dissimilarity",
            "Gower's kinds: numeric, nominal, ordinal, symmetric, asymmetric.",
            metavar="A=KIND",
        ),
    ] = None
    levels: Annotated[
        list[str] | None,
        flag(
            "Dissimilarity",
            "An ordinal column's levels, lowest first. Repeats.",
            metavar="A=LOW,HIGH",
        ),
    ] = None
    sample_size: Annotated[
        str,
        flag(
            "Dissimilarity",
            "Exact up to this many rows; above it, samples are solved.",
            metavar="N",
        ),
    ] = "auto"
    n_draws: Annotated[str, flag("Dissimilarity", "How many samples.", metavar="N")] = "auto"


@dataclass
class OutputFlags:
    """What to write, and where."""

    out: Annotated[
        str | None,
        flag(
            "Output",
            "Folder or URL for the results. Without it, only print.",
            "--out",
            "-o",
            metavar="DIR",
        ),
    ] = None
    keep: Annotated[
        list[str] | None,
        _names("Output", "Columns to carry to the output. By default, all that are not features."),
    ] = None
    prefix: Annotated[
        str, flag("Output", "Put before the names of the new columns.", metavar="TEXT")
    ] = ""
    vector: Annotated[
        str | None, flag("Output", "Pack PCA scores into one list column.", metavar="NAME")
    ] = None
    outliers: Annotated[
        bool, flag("Output", "Add outlier_score and outlier_columns.", "--outliers")
    ] = False
    format: Annotated[
        Literal["parquet", "delta"], flag("Output", "delta publishes the rows in one commit.")
    ] = "parquet"
    partition_by: Annotated[
        list[str] | None, _names("Output", "Split the rows into name=value folders.")
    ] = None
    overwrite: Annotated[
        bool, flag("Output", "Replace what dunsup wrote there before.", "--overwrite")
    ] = False
    overwrite_partitions: Annotated[
        bool,
        flag(
            "Output", "Replace only the partitions that this run writes.", "--overwrite-partitions"
        ),
    ] = False
    report: Annotated[
        bool,
        flag("Output", "Write report.html, which takes one more pass.", "--report/--no-report"),
    ] = True
    json: Annotated[bool, flag("Output", "Print JSON instead of tables.", "--json")] = False


@dataclass
class MachineFlags:
    """What to run on."""

    cluster: Annotated[
        str | None,
        flag(
            "Resources",
            "Start a Dask cluster from a file, or join a scheduler.",
            metavar="FILE.yaml|ADDRESS",
        ),
    ] = None
    threads: Annotated[
        int | None, flag("Resources", "By default, the CPU allocation.", metavar="N")
    ] = None
    cache: Annotated[
        str | None,
        flag("Resources", "Memory for decoded blocks, as in 2GB. By default, 30%.", metavar="SIZE"),
    ] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass parameters, and pass it the instances."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        n: p.annotation for n, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
        command(**given)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, declared in own.items()
        for parameter in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [declared]
        )
    ]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


Choose = Annotated[
    str | None,
    flag(
        "Model",
        "How to choose from a range of k: silhouette, elbow, gap or stability.",
        metavar="METHOD",
    ),
]


By = Annotated[
    list[str] | None, _names("Model", "Fit a model of its own to each group of these columns.")
]


Reduce = Annotated[
    str | None,
    flag(
        "Model",
        "Cluster principal components: a count, or a share such as 0.9.",
        "--pca",
        metavar="N",
    ),
]
