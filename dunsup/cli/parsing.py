"""From the text of flags to parameters, and from parameters in messages back to flags."""

import csv
import re
from typing import Any

import dunsup
from dunsup.cli.flags import FeatureFlags, SamplingFlags

_TEST = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>|\snot in\s|\sin\s)\s*(.*)", re.DOTALL)
_PARAMETER = re.compile(
    r"\b(columns|exclude|missing|one_hot|unknown|scale|overwrite|prefix|keep|partition_by|solver"
    r"|max_iter|sample_size|metric|linkage|fuzziness|delimiter|decimal|encoding|covariance_type|header|checkpoint|format|version)"
    r"=(\[[^]]*\]|'[^']*'|[\w]+|)"
)


def names(values: list[str] | None) -> list[str] | None:
    """The names in repeated, comma-separated flags. Double quotes protect a comma in a name."""
    if not values:
        return None
    return [
        name.strip()
        for row in csv.reader(values, skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def number(text: str, flag: str) -> int | float:
    """A whole number if it is written as one."""
    try:
        return int(text) if text.strip().lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ValueError(f"{flag} needs a number, not {text!r}.") from None


def number_or_word(text: str | None, flag: str) -> Any:
    """For parameters such as `n_init`, which also take "auto"."""
    return text if text is None or text.isalpha() else number(text, flag)


def counts(text: str) -> Any:
    """The value of -k: one count, or a list of them from an inclusive range or from commas."""
    if match := re.fullmatch(r"(\d{1,5}):(\d{1,5})", text):
        if int(match[1]) <= int(match[2]):
            return list(range(int(match[1]), int(match[2]) + 1))
        raise ValueError(f"-k {text} is an empty range. Put the smaller number first.")
    return (
        [number(part, "-k") for part in text.split(",")]
        if "," in text
        else number_or_word(text, "-k")
    )


def pairs(values: list[str] | None, flag: str) -> dict[str, str]:
    """The `name=value` items of a flag."""
    items = [item.rpartition("=") for item in names(values) or ()]
    if wrong := [value for name, _, value in items if not name]:
        raise ValueError(f"{flag} needs name=value, not {wrong[0]!r}.")
    return {name.strip(): value.strip() for name, _, value in items}


def condition(text: str) -> tuple[str, str, Any]:
    """One --where. Values stay text here, and take the column's type when they meet it."""
    if not (match := _TEST.fullmatch(text.strip())) or match[3].startswith(("<", ">", "=")):
        raise ValueError(
            f"Cannot read --where {text!r}. Write a column, an operator and a value, as in "
            "'month<=6' or 'origin in JFK,LGA'."
        )
    column, operator, value = _unquoted(match[1]), match[2].strip(), match[3]
    if operator.endswith("in"):
        return column, operator, [_unquoted(item) for item in names([value.strip("()[]")]) or ()]
    return column, operator, _unquoted(value)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def shared_parameters(flags: FeatureFlags, keep: list[str] | None) -> dict[str, Any]:
    """The estimator parameters that the flags stand for."""
    columns, exclude = names(flags.columns), names(flags.exclude)
    if keep:  # kept columns are not features, unless they are named as such
        exclude = [*(exclude or ()), *(name for name in keep if name not in (columns or ()))]
    weights = pairs(flags.column_weights, "--column-weights")
    return {
        "columns": columns,
        "exclude": exclude or None,
        "missing": flags.missing,
        "log": names(flags.log),
        "clip": flags.clip and tuple(number(text, "--clip") for text in flags.clip.split(",")),
        "one_hot": names(flags.one_hot),
        "unknown": flags.unknown,
        "min_frequency": flags.min_frequency and number(flags.min_frequency, "--min-frequency"),
        "scale": "all" if flags.scale_all else flags.scale,
        "column_weights": {n: number(w, "--column-weights") for n, w in weights.items()} or None,
        "normalize": flags.normalize,
        "random_state": flags.seed,
    }


def sampling_parameters(flags: SamplingFlags) -> dict[str, Any]:
    """The estimator parameters that the flags stand for."""
    metric: Any = flags.metric
    if flags.types or flags.levels:
        if metric != "gower":
            raise ValueError("--types and --levels describe Gower's columns. Add --metric gower.")
        levels = {
            name: names([text])
            for name, _, text in (item.partition("=") for item in flags.levels or ())
        }
        if wrong := [name for name, values in levels.items() if not values]:
            raise ValueError(f"--levels needs name=lowest,...,highest, not {wrong[0]!r}.")
        metric = dunsup.Gower(pairs(flags.types, "--types") or None, levels or None)  # type: ignore[arg-type]
    sizes = {"sample_size": flags.sample_size, "n_draws": flags.n_draws}
    return {"metric": metric} | {
        n: number_or_word(text, f"--{n.replace('_', '-')}") for n, text in sizes.items()
    }


def in_flags(message: str) -> str:
    """A message with its Python parameters, such as `missing='drop'`, spelt as flags."""

    def spelt(match: re.Match[str]) -> str:
        if match[2] == "False":
            return f"--no-{match[1]}"
        value = "" if match[2] == "True" else re.sub(r"', '", ",", match[2].strip("[]")).strip("'")
        value = repr(value) if " " in value else value
        return f"--{match[1].replace('_', '-')} {value}".strip()

    message = re.sub(
        r"Gower\((types|levels)=(?:\{'(.*?)': '?(.*?)'?\}|\.\.\.)\)", _gower_flag, message
    )
    # A path such as lake/scale=1/ is not a parameter.
    return _PARAMETER.sub(
        lambda m: m[0] if message[m.start() - 1 : m.start()] == "/" else spelt(m), message
    )


def _gower_flag(match: re.Match[str]) -> str:
    value = match[2] and f" '{match[2]}={match[3].strip('[]').replace(' ', '')}'"
    return f"--{match[1]}{value or ''}"
