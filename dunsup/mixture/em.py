"""EM (Dempster, Laird and Rubin 1977), for any number of mixtures that share each pass."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from dunsup.engine.batch import Batch
from dunsup.engine.merging import Together
from dunsup.engine.weighted_rows import Reduce
from dunsup.kernels.columns import all_finite
from dunsup.kernels.covariance import COLLAPSED, EMPTIED, maximise
from dunsup.kernels.gaussian import LIKELIHOOD, MOMENTS, SIZE, UNCERTAINTY, WEIGHT, expect
from dunsup.kernels.incomplete import Packed, incomplete_results, incomplete_sums, packed
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.memory import taken
from dunsup.kernels.scatter import centred_products, centred_rows
from dunsup.mixture.models import Model

NOTHING = np.empty((0, 0))
#: Rounds of an iterative M-step: to convergence from cold, and a few from the last parameters.
_COLD, _WARM = 2000, 3
#: A gain per row at which EM has levelled off. mclust would stop at about this.
_LEVEL = 5e-4
#: From this many features, whole covariances are most of a search's time.
DEAR_FEATURES = 32
#: An empty cell of a table keeps this probability, so that no row is impossible.
_LEAST_PROBABILITY = 1e-10


class Space(NamedTuple):
    """Where a mixture lives: `(row - shift) * factor`, and how small a variance can be there."""

    frame: Array  # (2, padded d) shift and factor
    guards: Array  # (2, 2, d) for full and diagonal models: the ridge, and the collapsed variance
    weight: float  # of all rows
    unit: float  # the weight that counts as one row
    #: For rows with holes or categories, (columns,) the levels of each, or 0 for a number.
    levels: Array | None = None

    @property
    def level_count(self) -> int:
        """Of all the categorical columns."""
        return 0 if self.levels is None else int(self.levels.sum())

    def scales(self, width: int) -> Array:
        """(columns,) what makes them comparable."""
        return np.ones(width) if self.level_count else self.frame[1, :width]

    def dummies(self, rows: Array) -> csc_array:
        """(n, levels) of the categories that the rows have."""
        levels = np.zeros(0, int) if self.levels is None else self.levels
        codes, starts = rows[:, np.flatnonzero(levels)], (levels.cumsum() - levels)[levels > 0]
        at = np.nonzero(codes >= 0)
        return csc_array(
            (np.ones(len(at[0])), (at[0], starts[at[1]] + codes[at].astype(int))),
            (len(rows), self.level_count),
        )

    def by_column(self, counts: Array) -> Array:
        """(k, levels) the total of each level's column."""
        assert self.levels is not None
        levels = self.levels[self.levels > 0]
        return np.add.reduceat(counts, levels.cumsum() - levels, axis=1).repeat(levels, axis=1)

    def place(self, rows: Array) -> Array:
        """(n, d) the numbers of cleaned rows, in this space."""
        rows = rows[:, self.levels == 0] if self.level_count else rows
        d = rows.shape[1]
        placed = centred_rows(rows, None, self.frame[0, :d])
        placed *= self.frame[1, :d]
        return placed


class Mixture(NamedTuple):
    """The parameters of one mixture. Matrices are (k, d, 1) for diagonal models."""

    model: Model
    scalars: Array  # (3, k) weights, volumes, and log densities at the means
    means: Array  # (k, d)
    axes: Array  # (0, 1 or k, d, d)
    covariances: Array
    roots: Array  # inverses of the Cholesky factors
    status: int
    tables: Array  # (k, levels) the probabilities of the categories


class Run(NamedTuple):
    """A mixture, and what a pass found for exactly these parameters."""

    mixture: Mixture
    sums: Array
    log_likelihood: float  # per unit of weight, so that samples and all rows compare
    gain: float  # over the step before
    steps: int
    converged: bool
    flaw: str  # why it must not win a search, if it must not

    @property
    def uncertainty(self) -> float:
        """Minus the mean log of each row's largest membership."""
        return float(self.sums[0, UNCERTAINTY] / self.sums[:, WEIGHT].sum())

    @property
    def sizes(self) -> Array:
        """(k,) the weight of the rows that each component is likeliest for."""
        return self.sums[:, SIZE]


@dataclass(frozen=True)
class Expect:
    """The E-step: summarises a batch as the sums of `expect`."""

    frame: Array
    constants: Array
    means: Array
    roots: Array
    _: KW_ONLY
    levels: Array | None = None
    tables: Array | None = None

    @cached_property
    def _packed(self) -> Packed:
        assert self.levels is not None and self.tables is not None
        return packed(self.levels, self.frame, self.constants, self.means, self.roots, self.tables)

    def _is_plain(self, rows: Array) -> bool:
        return self.levels is None or (not self.levels.any() and all_finite(rows))

    @classmethod
    def of(cls, mixture: Mixture, space: Space) -> "Expect":
        """The E-step of a mixture."""
        return cls(
            space.frame,
            mixture.scalars[2],
            mixture.means,
            mixture.roots,
            levels=space.levels,
            tables=mixture.tables,
        )

    @property
    def parameters(self) -> list[Array]:
        """By which a checkpoint knows this step."""
        return [self.frame, self.constants, self.means, self.roots, np.asarray(self.tables)]

    def run(self, rows: Array, weights: Array, sums: Array, results: Array) -> None:
        """Call the kernel."""
        if not self._is_plain(rows):
            incomplete_results(rows, self._packed, results)
        elif len(rows):
            given = rows, weights, self.frame, self.constants, self.means, self.roots
            a, b, c, d, e, f = map(frozen, given)
            expect(a, b, c, d, e, f, sums, results)

    def __call__(self, batch: Batch) -> Array:
        k, d, m = self.roots.shape
        if not self._is_plain(batch.values):
            return incomplete_sums(batch.values, batch.weights, self._packed, k)
        sums = np.zeros((k, MOMENTS + d + d * m))
        self.run(batch.values, batch.weights, sums, NOTHING)
        return sums


def step(last: Mixture, sums: Array, space: Space, rounds: int = _WARM) -> Mixture:
    """The M-step, from sums about the last means."""
    model, shape = last.model, last.roots.shape
    new = last.scalars.copy(), last.means.copy(), last.axes.copy(), np.zeros(shape), np.empty(shape)
    if len(last.axes) == 1 and shape[1] >= DEAR_FEATURES and rounds < _COLD:
        rounds = 1  # a round of rotations then costs as much as a pass
    tables = sums[:, sums.shape[1] - space.level_count :]
    if space.level_count:
        tables = tables + _LEAST_PROBABILITY * space.by_column(tables) + 1e-280
        tables /= space.by_column(tables)
    if shape[1]:
        return Mixture(
            model,
            *new,
            maximise(model.letters, sums, space.guards[int(shape[2] == 1)], rounds, *new),
            tables,
        )
    weights = np.maximum(sums[:, WEIGHT] / sums[:, WEIGHT].sum(), 1e-100)
    scalars = np.array([weights, np.ones(len(weights)), np.log(weights)])
    return Mixture(model, scalars, *new[1:], EMPTIED * bool(weights.min() < 1e-12), tables)


def first_mixture(
    model: Model, means: Array, sums: Array, space: Space, rounds: int = _COLD
) -> Mixture:
    """The M-step with no parameters before it, from sums about `means`."""
    k, d = means.shape
    second = sums[:, MOMENTS + d : sums.shape[1] - space.level_count].reshape(k, d, -1 if d else 1)
    if model.is_diagonal and second.shape[2] > 1:
        sums = np.hstack([sums[:, : MOMENTS + d], np.einsum("kii->ki", second)])
    axes = np.empty((model.axes(k), d, d))
    if len(axes):
        scatters = second if len(axes) == k else second.sum(axis=0, keepdims=True)
        axes[:] = np.linalg.eigh(scatters)[1].transpose(0, 2, 1)[:, ::-1]
    blank = np.empty((k, d, 1 if model.is_diagonal else d))
    return step(
        Mixture(model, np.ones((3, k)), means, axes, blank, blank, 0, blank), sums, space, rounds
    )


def sums_given(rows: Array, shares: csc_array, means: Array, diagonal: bool) -> Array:
    """The sums about `means` for (n, d) placed rows and given (n, k) weighted memberships."""
    k, d = means.shape
    sums = np.zeros((k, MOMENTS + d + d * (1 if diagonal else d)))
    for c in range(k):
        own = slice(*shares.indptr[c : c + 2])
        gaps, weights = taken(rows, shares.indices[own].astype(np.intp)), shares.data[own]
        gaps -= means[c]
        gaps[np.isnan(gaps)] = 0.0  # a hole starts at the mean
        sums[c, WEIGHT], sums[c, MOMENTS : MOMENTS + d] = weights.sum(), weights @ gaps
        if diagonal:
            sums[c, MOMENTS + d :] = weights @ np.square(gaps, out=gaps)
        else:
            sums[c, MOMENTS + d :] = centred_products(gaps, weights, np.zeros(d)).ravel()
    return sums


def _flaw(mixture: Mixture, space: Space) -> str:
    if mixture.status == EMPTIED:
        return "a component lost all its rows"
    if mixture.status == COLLAPSED:
        return "a component collapsed onto repeated values"
    rows = mixture.scalars[0].min() * space.weight / space.unit
    few = len(mixture.means) > 1 and rows < mixture.model.least_rows(mixture.means.shape[1]) - 0.1
    return "a component has too few rows for its own covariance" if few else ""


def _is_shrinking(last: Run | None, mixture: Mixture) -> bool:
    """Whether some component's peak density has just risen by a tenth."""
    return last is not None and bool((mixture.scalars[2] - last.mixture.scalars[2]).max() > 0.1)


def run_em(
    reduce: Reduce,
    starts: Sequence[Mixture],
    space: Space,
    steps: int,
    tol: float,
    strict: bool,
    hopeless: Callable[[list[Run]], list[bool]] | None = None,
) -> list[Run]:
    """Take up to `steps` steps from each start, until one gains under `tol` per row.

    `hopeless` picks mixtures to stop early. `strict` stops one that collapses. On tied data EM
    often levels off at a sound fit, and only then slides onto the ties: that fit is the result.
    """
    running = dict(enumerate(starts))
    runs: dict[int, Run] = {}
    flattest: dict[int, Run] = {}
    for done in range(steps + 1):
        found = reduce(Together([Expect.of(mixture, space) for mixture in running.values()]))
        for (number, mixture), sums in zip(list(running.items()), found, strict=True):
            mean = float(sums[0, LIKELIHOOD]) / sum(sums[:, WEIGHT].tolist())
            gain = mean - runs[number].log_likelihood if done else np.inf
            converged = abs(gain) <= tol
            over = converged or done == steps or bool(strict and mixture.status)
            flaw = _flaw(mixture, space) if over else ""
            last = runs.get(number)
            runs[number] = Run(mixture, sums, mean, gain, done, converged, flaw)
            level = flattest.get(number)
            if not over:
                running[number] = step(mixture, sums, space)
                if (
                    strict
                    and gain < (level.gain if level else _LEVEL)
                    and not _is_shrinking(last, mixture)
                ):
                    flattest[number] = runs[number]
                continue
            del running[number]
            if level and (mixture.status or _is_shrinking(last, mixture)):
                runs[number] = level._replace(converged=True, flaw=_flaw(level.mixture, space))
        for number, beaten in enumerate(
            hopeless(list(runs.values())) if hopeless and running else ()
        ):
            if beaten:
                running.pop(number, None)
        if not running:
            break
    return list(runs.values())
