"""The exported estimators that name a subcommand, and their parameters.

They are read from the source, since importing them would make `--help` wait for scikit-learn.
"""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from docstring_parser import numpydoc

_PACKAGE = Path(__file__).parents[1]


class Parameter(NamedTuple):
    """One of an estimator's own parameters, as its docstring has it."""

    name: str
    type: str
    text: str
    default: Any


class Command(NamedTuple):
    """What an estimator says of itself."""

    estimator: str
    name: str
    example: str
    summary: str
    parameters: list[Parameter]
    is_clusterer: bool
    is_sampled: bool  # whether it takes the parameters of the methods that work on dissimilarities


def exported_commands() -> Iterator[Command]:
    """A command for each exported class that has a `_command`."""
    for export in ast.parse((_PACKAGE / "__init__.pyi").read_bytes()).body:
        if isinstance(export, ast.ImportFrom) and export.module:
            source = _PACKAGE.joinpath(*export.module.split(".")).with_suffix(".py").read_bytes()
            if b" _command = " in source:
                yield from commands_in(source, [alias.name for alias in export.names])


def commands_in(source: bytes | str, names: list[str]) -> Iterator[Command]:
    """The commands of these classes of one module."""
    for node in ast.parse(source).body:
        if not (isinstance(node, ast.ClassDef) and node.name in names):
            continue
        if "_command" not in (literals := _literals(node)):
            continue
        text = ast.get_docstring(node) or ""
        docstring = numpydoc.parse(text)
        parameters = [
            Parameter(
                p.arg_name,
                p.type_name.partition(", default")[0],
                p.description or "",
                literals.get(p.arg_name),
            )
            for p in docstring.params
            if p.args[0] == "param" and p.type_name
        ]
        yield Command(
            node.name,
            literals["_command"],
            literals.get("_example", "lake/ --out results"),
            docstring.short_description or "",
            parameters,
            any("Transformer" not in ast.unparse(base) for base in node.bases),
            "{sampling}" in text,
        )


def _literals(node: ast.ClassDef) -> dict[str, Any]:
    found = {}
    for statement in node.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ):
                found[name] = value
    return found
