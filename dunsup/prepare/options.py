"""The parameters that every estimator shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dunsup.errors import check_amount, check_choice, check_count

Names = str | Sequence[str] | Sequence[int] | None


@dataclass(kw_only=True, repr=False, eq=False)
class Options:
    """Which columns are features, and how to prepare them. `dunsup.docstrings` describes them."""

    columns: Names = None
    exclude: Names = None
    missing: str = "error"
    log: Names = None
    clip: tuple[float, float] | None = None
    one_hot: Names = None
    unknown: str = "error"
    min_frequency: int | float | None = None
    scale: bool | str = False
    column_weights: Mapping[Any, float] | None = None
    normalize: bool = False
    random_state: Any = 0


def check_options(options: Options) -> None:
    """Refuse bad parameters before any data is read."""
    check_choice("missing", options.missing, ["error", "em", "drop", "mean", "median"])
    check_choice("unknown", options.unknown, ["error", "ignore"])
    check_choice("scale", options.scale, [False, True, "all"])
    check_choice("normalize", options.normalize, [False, True])
    if options.missing == "em":
        check_choice(
            "With missing='em', a row's length is not known, so normalize",
            options.normalize,
            [False],
        )
    least = options.min_frequency
    if least is not None and not (isinstance(least, float) and 0 < least < 1):
        check_count("min_frequency, unless it is a share,", least)
    clip = options.clip
    if clip is not None and not (np.shape(clip) == (2,) and 0 <= clip[0] < clip[1] <= 1):
        raise ValueError(f"clip must be two quantiles, such as (0.01, 0.99), not {clip!r}.")
    if not isinstance(options.column_weights, Mapping | None):
        raise ValueError("column_weights must map column names to numbers.")
    for name, weight in (options.column_weights or {}).items():
        check_amount(f"column_weights[{name!r}]", weight)


def seed_of(random_state: Any) -> int:
    """One integer from any of scikit-learn's ways to give a random state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(1 << 31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(1 << 31))
    return check_count("random_state", random_state, 0)
