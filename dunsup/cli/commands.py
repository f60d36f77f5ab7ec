"""The subcommands: each turns its flags into an estimator's parameters."""

import atexit
import gc
from inspect import Parameter, Signature
from itertools import starmap
from typing import Annotated, Any

import typer

import dunsup
from dunsup.cli.discovery import Command, exported_commands
from dunsup.cli.flags import (
    By,
    Choose,
    FeatureFlags,
    InputFlags,
    MachineFlags,
    OutputFlags,
    Reduce,
    SamplingFlags,
    with_groups,
)
from dunsup.cli.parameters import declared, value_of
from dunsup.cli.parsing import names, sampling_parameters

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _jobs() -> Any:
    # The libraries load a million objects that live to the end. Tracing them is a fifth of a short run.
    gc.disable()
    from dunsup.cli import jobs

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    return jobs


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dunsup {dunsup.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """PCA and clustering for data that outgrows memory or one machine.

    A fit prints its summary. With --out DIR it writes DIR/model.dunsup, DIR/rows/ and DIR/report.html.
    """


def add_command(command: Command) -> None:
    """Add the subcommand that fits one estimator."""

    def fit(sampling: SamplingFlags | None = None, **flags: Any) -> None:
        own = {
            parameter.name: value_of(parameter, given, command.is_clusterer)
            for parameter in command.parameters
            if (given := flags.pop(parameter.name)) is not None
        }
        own |= sampling_parameters(sampling) if sampling else {}
        _jobs().fit(command.estimator, own, **flags)

    def argument(name: str, kind: Any, **default: Any) -> Parameter:
        return Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, **default)

    arguments = [argument("given", InputFlags)]
    arguments += [declared(parameter, command.is_clusterer) for parameter in command.parameters]
    if command.is_clusterer:
        arguments += [
            argument("choose", Choose, default=None),
            argument("pca", Reduce, default=None),
        ]
    arguments.append(argument("by", By, default=None))
    if command.is_sampled:
        arguments.append(argument("sampling", SamplingFlags))
    groups = {"preparation": FeatureFlags, "output": OutputFlags, "machine": MachineFlags}
    fit.__signature__ = Signature([*arguments, *starmap(argument, groups.items())])  # type: ignore[attr-defined]
    fit.__doc__ = f"{command.summary}\n\nExample: dunsup {command.name} {command.example}".replace(
        "`", ""
    )
    app.command(command.name)(with_groups(fit))


for _exported in exported_commands():
    add_command(_exported)


Model = Annotated[str, typer.Argument(help="A model.dunsup file.", metavar="MODEL")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


@app.command()
@with_groups
def apply(
    *,
    model: Model,
    given: InputFlags,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Score new data with a saved model, into DIR/rows/ and DIR/report.html.

    Example: dunsup apply segments/model.dunsup lake/ --where month=7 --out july
    """
    _jobs().apply(model, given, output, machine)


@app.command()
@with_groups
def refit(
    *,
    model: Model,
    given: InputFlags,
    output: OutputFlags,
    machine: MachineFlags,
    sample_weight: Annotated[
        str | None, typer.Option(help="The column of weights.", metavar="COLUMN")
    ] = None,
) -> None:
    """Fit a saved model anew, keeping its clusters' numbers and names, or its components' signs.

    Example: dunsup refit segments/model.dunsup lake/ --where 'month>6' --out autumn
    """
    _jobs().refit(model, given, output, machine, sample_weight)


@app.command()
@with_groups
def drift(*, model: Model, given: InputFlags, machine: MachineFlags, json: Json = False) -> None:
    """Say how far data is from that which a model was fitted on.

    Example: dunsup drift segments/model.dunsup lake/ --where month=7
    """
    _jobs().drift(model, given, machine, json)


@app.command()
@with_groups
def compare(
    *,
    a: Annotated[str, typer.Argument(help="A .dunsup file, or a column.", metavar="A")],
    b: Annotated[str, typer.Argument(help="Another.", metavar="B")],
    given: InputFlags,
    machine: MachineFlags,
    json: Json = False,
) -> None:
    """Cross-tabulate two clusterings.

    Example: dunsup compare spring/model.dunsup autumn/model.dunsup lake/
    """
    _jobs().compare([a, b], given, machine, json)


@app.command()
def sql(
    model: Model,
    table: Annotated[str, typer.Option(help="The table to score.", metavar="NAME")] = "data",
    keep: Annotated[
        list[str] | None, typer.Option(help="Columns to carry along.", metavar="A,B")
    ] = None,
    dialect: Annotated[
        str, typer.Option(help="duckdb, postgres, spark, bigquery or snowflake.", metavar="NAME")
    ] = "duckdb",
) -> None:
    """Print the SELECT that scores a table with a saved model.

    Example: dunsup sql segments/model.dunsup --table sales.orders --keep id --dialect postgres
    """
    print(dunsup.to_sql(dunsup.load(model), table, names(keep) or (), dialect))
