"""A flag for each of an estimator's own parameters, by the type that its docstring gives."""

import inspect
import re
from typing import Annotated, Any, Literal

from dunsup.cli.discovery import Parameter
from dunsup.cli.flags import flag
from dunsup.cli.parsing import counts, names, number_or_word, pairs

_SIZE_FLAGS = {"n_clusters": ["-k"], "n_components": ["-k", "--components"]}
_CHOICE = re.compile(r'"([^"]+)"')


def _flag_name(parameter: Parameter) -> str:
    return f"--{parameter.name.replace('_', '-')}"


def _is_number(parameter: Parameter) -> bool:
    return bool(re.match(r'("auto", )?(int|float)\b', parameter.type))


def declared(parameter: Parameter, is_clusterer: bool) -> inspect.Parameter:
    """The flag, as Typer reads it from a signature. One that is not given is None."""
    # A sentence about arrays is for Python only.
    sentences = re.split(r"(?<=\.)\s+", " ".join(parameter.text.split()))
    text = " ".join(each for each in sentences if not each.startswith("An array"))
    kind: Any = str
    name = _flag_name(parameter)
    metavar = "N" if _is_number(parameter) else "TEXT"
    if parameter.type == "bool":
        kind, metavar, name = bool, "", f"{name}/--no-{name[2:]}" if parameter.default else name
    elif parameter.type.startswith("dict"):
        kind, metavar = list[str], "A=KIND"
    elif parameter.type.startswith("{"):
        kind, metavar = Literal[tuple(_CHOICE.findall(parameter.type))], "NAME"
        text += f" One of {', '.join(_CHOICE.findall(parameter.type))}."
    elif "list of names" in parameter.type:
        kind, metavar = list[str], "A,B"
    elif is_clusterer and parameter.name in _SIZE_FLAGS:
        text, metavar = f"{text} A range is searched.", "K|A:B"
    option = flag(
        "Resources" if parameter.name == "checkpoint" else "Model",
        text.replace("`", "").strip(),
        *_SIZE_FLAGS.get(parameter.name, ()),
        name,
        metavar=metavar or None,
        show_default=str(parameter.default) if parameter.default else False,
    )
    return inspect.Parameter(
        parameter.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def value_of(parameter: Parameter, given: Any, is_clusterer: bool) -> Any:
    """The parameter's value, from its flag's."""
    if is_clusterer and parameter.name in _SIZE_FLAGS:
        return counts(given)
    if _is_number(parameter):
        return number_or_word(given, _flag_name(parameter))
    if parameter.type.startswith("dict"):
        return pairs(given, _flag_name(parameter))
    return names(given) if isinstance(given, list) else given
