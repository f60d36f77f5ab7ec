"""Results on the terminal."""

import json
import math
import re
import sys
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dunsup.describe import as_text, headline, tables

_MOST_ROWS = 60
_MOST_COLUMNS = 40
_LOG_WIDTH = 120


def plain(value: object) -> str:
    """Text from the data, without the control characters that would drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(value))


def print_table(caption: str, frame: pd.DataFrame) -> None:
    """A table that is too wide goes on below, as in R, so that no number is ever cut."""
    console = Console(width=None if sys.stdout.isatty() else _LOG_WIDTH, highlight=False)
    shown = as_text(frame.iloc[:_MOST_ROWS, :_MOST_COLUMNS])
    index = [plain(name) for name in (frame.index.name or "", *shown.index)]
    pages: list[list[list[str]]] = []
    free = 0
    for name, values in shown.items():
        cells = [plain(cell) for cell in (name, *values)]
        width = max(map(cell_len, cells)) + 3
        if width > free:
            pages.append([index])
            free = console.width - max(map(cell_len, index))
        pages[-1].append(cells)
        free -= width
    console.print(Text(f"\n{caption}", style="bold"))
    for page in pages:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for j, cells in enumerate(page):
            table.add_column(Text(cells[0]), justify="right" if j else "left", overflow="fold")
        for row in list(zip(*page, strict=True))[1:]:
            table.add_row(*map(Text, row))
        console.print(table, end="")
        if page is not pages[-1]:
            console.print()
    if shown.shape != frame.shape:
        print(f"(Part of a {frame.shape[0]:,} by {frame.shape[1]:,} table. --json prints it all.)")


def print_fit(estimator: Any) -> None:
    """The headline, the key facts and the tables of one estimator."""
    print(f"{headline(estimator)}.")
    for caption, frame in tables(estimator).items():
        print_table(caption, frame)
    print()
    for remark in estimator._remarks():
        print(plain(remark))


def fit_as_data(estimator: Any) -> dict[str, Any]:
    """The same for --json: every fitted result that is small, and the summary."""
    bulky = ("labels_", "sample_", "linkage_matrix_")
    results = {
        n[:-1]: getattr(estimator, n) for n in estimator._saved() if n[0] != "_" and n not in bulky
    }
    names = ("n_features_in", "feature_names_in", "feature_names")
    results |= {name: getattr(estimator, f"{name}_") for name in names}
    return {"estimator": type(estimator).__name__, **results, "summary": estimator.summary()}


def print_json(result: Any) -> None:
    """Strict JSON, with null for NaN."""
    print(json.dumps(_as_json(result), indent=2, allow_nan=False))


def _as_json(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        rows = zip(value.index, value.itertuples(index=False), strict=True)
        label = value.index.name or "name"
        value = [{label: name} | dict(zip(value.columns, row, strict=True)) for name, row in rows]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if value is pd.NA or value is pd.NaT or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
