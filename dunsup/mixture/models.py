"""The table of covariance models (Scrucca, Fop, Murphy and Raftery 2016)."""

from typing import Any, NamedTuple

import numpy as np

from dunsup.errors import check_choice
from dunsup.kernels.covariance import EQUAL, IDENTITY, VARYING
from dunsup.kernels.jit import Array, frozen


class Model(NamedTuple):
    """Whether volume, shape and orientation are the identity, equal or varying."""

    name: str
    letters: Array  # (3,)

    @property
    def is_diagonal(self) -> bool:
        """Whether its components lie along the columns."""
        return bool(self.letters[2] == IDENTITY)

    def axes(self, k: int) -> int:
        """How many sets of axes its M-step turns. The others solve for whole matrices."""
        _, shape, orientation = self.letters
        return 0 if orientation in (IDENTITY, shape) else 1 if orientation == EQUAL else k

    def parameters(self, k: int, d: int) -> int:
        """The free parameters of k components in d columns, with their weights and means."""
        copies = {IDENTITY: 0, EQUAL: 1, VARYING: k}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return (
            k
            - 1
            + k * d
            + sum(copies[x] * size for x, size in zip(self.letters, sizes, strict=True))
        )

    def least_rows(self, d: int) -> int:
        """The rows that a component needs for what is its own to be determined."""
        if self.letters[1] == VARYING or self.letters[2] == VARYING:
            return d + 1 if self.letters[1] == self.letters[2] else 3
        return 2 if self.letters[0] == VARYING else 0


def _model(name: str) -> Model:
    return Model(name, frozen(np.array(["IEV".index(letter) for letter in name.ljust(3, "I")])))


MULTIVARIATE = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV".split()  # noqa: SIM905
MODELS = {name: _model(name) for name in [*MULTIVARIATE, "E", "V"]}
ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}


def models_named(given: Any, d: int | None = None) -> list[Model]:
    """The models that `covariance_type` stands for. With one column, only the volume is left."""
    names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    for name in names or [names]:
        check_choice("covariance_type", name, ["auto", *MODELS, *ALIASES])
    names = MULTIVARIATE if "auto" in names else [ALIASES.get(name, name) for name in names]
    if d == 1:
        names = [name[0] for name in names]
    elif d and min(map(len, names)) == 1:
        raise ValueError(f"The models 'E' and 'V' are for one feature, and there are {d}.")
    return [MODELS[name] for name in dict.fromkeys(names)]
