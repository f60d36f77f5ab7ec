"""Fitting candidates to one sample: many starts each, and then moves between optima."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from dunsup.engine.weighted_rows import WeightedRows, pick
from dunsup.kernels.jit import Array
from dunsup.mixture import starts
from dunsup.mixture.candidates import Candidate, ranked
from dunsup.mixture.em import DEAR_FEATURES, Mixture, Run, Space, first_mixture, run_em
from dunsup.mixture.models import MODELS
from dunsup.mixture.starts import Start
from dunsup.rare import RareRows

#: Bytes of parameters that the driver keeps.
KEPT_BYTES = 256 << 20
#: A few steps already rank the starts much as convergence would (Biernacki et al. 2003).
_TRIAL_STEPS = 6
#: Holes and categories tell less of a row's component, so EM takes this many times as long.
_SLOWER_TRIALS = 2
#: The best start then gets this many, and this many starts may collapse before it is given up.
_FINISHING_STEPS, _MOST_FINISHED = 100, 3
#: Gains per row at which screening stops, on all rows and on a sample, whose noise is larger.
_EXACT_TOLERANCE, _SAMPLE_TOLERANCE = 5e-5, 2e-4
#: The leaders that try other optima. Those further behind almost never catch up.
_LEADERS = 8
#: A dear trial is not finished if so many times its last gain would leave it behind a smaller model.
_HOPE = 20
#: Of the leaders, only so many may have dear covariances.
_DEAR_LEADERS = 1
#: A sample's row that has under this share of the usual weight stands for a rare group.
_LIGHT = 0.5


@dataclass(frozen=True)
class Screening:
    """The settings of one fit, and its work on a single sample."""

    space: Space
    criterion: str
    init: str
    restarts: int
    steps: int
    tol: float
    seed: int
    strict: bool = True  # whether a collapsed mixture is abandoned
    rare: RareRows | None = None  # what each sample must hold

    @property
    def n(self) -> float:
        """The rows that the criteria count."""
        return self.space.weight / self.space.unit

    def _run_em(self, points: WeightedRows, mixture: Mixture, steps: int, tol: float) -> Run:
        steps = min(steps, self.steps)
        return run_em(points.reduce, [mixture], self.space, steps, tol, self.strict)[0]

    def _merit(self, run: Run) -> tuple[bool, float]:
        return not run.flaw, run.log_likelihood

    def _best_of(
        self,
        points: WeightedRows,
        candidate: Candidate,
        options: Sequence[Start],
        tol: float,
        rival: float = -np.inf,
    ) -> Run:
        """A few steps from every start, then the best goes on. If it collapses, the next does."""
        mixtures = (first_mixture(candidate.model, *start, self.space, 10) for start in options)
        steps = _TRIAL_STEPS * (_SLOWER_TRIALS if self.space.levels is not None else 1)
        trials = [self._run_em(points, mixture, steps, tol) for mixture in mixtures]
        finished, best = [], max(trials, key=self._merit)
        hope = replace(
            candidate,
            rows=np.inf,
            uncertainty=0.0,
            log_likelihood=best.log_likelihood + _HOPE * abs(best.gain),
        )
        if not best.flaw and hope.score(self.criterion, self.n) < rival:
            return best
        for trial in sorted(trials, key=self._merit, reverse=True)[:_MOST_FINISHED]:
            finished.append(
                trial
                if trial.converged
                else self._run_em(points, trial.mixture, _FINISHING_STEPS, tol)
            )
            if not finished[-1].flaw:
                break
        return max(finished, key=self._merit)

    def _start_from(
        self, placed: Array, dummies: Any, weights: Array, labels: Array, k: int, diagonal: bool
    ) -> Start:
        found = starts.hard_start(placed, weights, labels, k, diagonal)
        if dummies is None:
            return found
        members = csc_array((weights, (labels, np.arange(len(labels)))), (k, len(labels)))
        return starts.with_counts(found, self.space, (members @ dummies).toarray())

    def resume(
        self, points: WeightedRows, rows: float, candidate: Candidate, labels: Array
    ) -> None:
        """Fit one candidate from these labels alone."""
        dummies = self.space.dummies(points.values) if self.space.level_count else None
        start = self._start_from(
            self.space.place(points.values),
            dummies,
            points.weights,
            labels,
            candidate.k,
            candidate.model.is_diagonal,
        )
        candidate.record(
            self._best_of(points, candidate, [start], max(self.tol, _EXACT_TOLERANCE)), rows
        )

    def screen(self, points: WeightedRows, rows: float, candidates: Sequence[Candidate]) -> None:
        """Fit every candidate to `points`, which are `rows` rows, or infinitely many if all."""
        if not candidates:
            return
        placed, weights = self.space.place(points.values), points.weights
        diagonal = all(candidate.model.is_diagonal for candidate in candidates)
        dummies = self.space.dummies(points.values) if self.space.level_count else None
        if dummies is None:
            views = starts.views(placed, weights, diagonal) if self.init == "auto" else [placed]
        else:
            views = starts.mixed_views(placed, dummies, weights)
        init = "k-means||" if self.init in ("auto", "kmeans") else self.init
        tol = max(self.tol, _EXACT_TOLERANCE if rows == np.inf else _SAMPLE_TOLERANCE)

        def start(_: WeightedRows, task: tuple[int, int]) -> Start:
            k, number = task
            random = np.random.default_rng([self.seed, k, abs(number)])
            if number < 0:
                labels = starts.with_outlying(views[0], weights, k, init, random)
            else:
                labels = starts.partition(views[number % len(views)], weights, k, init, random)
            return self._start_from(placed, dummies, weights, labels, k, diagonal)

        def fit(points: WeightedRows, task: tuple[Candidate, list[Start]]) -> Run:
            return self._best_of(
                points, *task, tol, rival if _is_dear(task[0], points) else -np.inf
            )

        is_uneven = bool(rows < np.inf and weights.min() < _LIGHT * np.median(weights))
        # If the starts of a lone candidate all agree, there is nothing more to look for.
        unanimous = len(candidates) == 1
        for k in sorted({candidate.k for candidate in candidates}):
            if not (
                group := [
                    c for c in candidates if c.k == k and not self._gives_up(c, candidates, points)
                ]
            ):
                continue
            rival = self._best_score(candidates)
            cost = cost_of(group[-1], points.values)
            count = 1 if k == 1 else self.restarts * len(views)
            options = points.each(
                cost, start, [(k, number) for number in range(-(k > 1 and is_uneven), count)]
            )
            options = list({np.sort(each.sums[:, 0]).tobytes(): each for each in options}.values())
            unanimous &= len(options) == 1
            # Where whole covariances are dear, they take only the start that suits diagonal ones best.
            dear = [c for c in group if _is_dear(c, points) and len(group) > 1]
            cheap = [c for c in group if c not in dear]
            if dear and len(options) > 1:
                quick = (first_mixture(MODELS["VVI"], *option, self.space) for option in options)
                merits = [
                    self._merit(self._run_em(points, mixture, _TRIAL_STEPS, tol))
                    for mixture in quick
                ]
                best = [options[max(range(len(merits)), key=merits.__getitem__)]]
            else:
                best = options
            tasks = [
                (c, (options if c in cheap else best) + self._from_smaller(c, candidates, diagonal))
                for c in reversed(group)
            ]
            for (candidate, _), run in zip(tasks, points.each(cost, fit, tasks), strict=True):
                candidate.record(run, rows)
            self._forget(candidates)
        if not unanimous:
            leaders = ranked(candidates, self.criterion, self.n)[:_LEADERS]
            leaders = [
                c for j, c in enumerate(leaders) if j < _DEAR_LEADERS or not _is_dear(c, points)
            ]
            self._improve(points, rows, leaders, tol, 2)

    def _best_score(self, candidates: Sequence[Candidate]) -> float:
        leaders = ranked(candidates, self.criterion, self.n)
        return leaders[0].score(self.criterion, self.n) if leaders else -np.inf

    def _gives_up(
        self, candidate: Candidate, candidates: Sequence[Candidate], points: WeightedRows
    ) -> bool:
        """A dear model stops growing after two falls in its score, or when its rise is too slow to lead."""
        smaller = [c for c in candidates if c.model is candidate.model and c.k < candidate.k]
        if not _is_dear(candidate, points) or len(smaller) < 3 or not self.strict:
            return False
        scores = [-np.inf if c.failure else c.score(self.criterion, self.n) for c in smaller[-3:]]
        left = sum(c.model is candidate.model and c.k >= candidate.k for c in candidates)
        gain = max(0.0, scores[2] - scores[1]) if np.isfinite(scores[1:]).all() else 0.0
        price = (candidate.parameters - smaller[-1].parameters) * np.log(self.n)
        if scores[0] >= scores[1] >= scores[2] or scores[
            -1
        ] + left * gain + price < self._best_score(candidates):
            candidate.failure = "not tried, since fewer components scored better"
        return bool(candidate.failure)

    def _from_smaller(
        self, candidate: Candidate, candidates: Sequence[Candidate], diagonal: bool
    ) -> list[Start]:
        """The same model with one component fewer, with its heaviest cut in two."""
        random = np.random.default_rng([self.seed, candidate.k])
        return [
            starts.split(
                c.run.mixture, int(c.run.mixture.scalars[0].argmax()), None, diagonal, random
            )
            for c in candidates
            if self.init == "auto" and c.model is candidate.model and c.k == candidate.k - 1
            if c.run and not c.failure
        ]

    def _forget(self, candidates: Sequence[Candidate]) -> None:
        """Keep to the memory budget: only the leaders' parameters are needed again."""
        free = KEPT_BYTES
        failed = [c for c in candidates if c.failure]
        for candidate in [*ranked(candidates, self.criterion, self.n), *failed]:
            free -= candidate.bytes if candidate.run else 0
            if free < 0:
                candidate.run = None

    def _improve(
        self,
        points: WeightedRows,
        rows: float,
        leaders: Sequence[Candidate],
        tol: float,
        rounds: int,
    ) -> None:
        """The leaders try each other's solutions, and moving a component elsewhere.

        One that has collapsed moves the component that did, which often makes it sound again.
        """

        def again(points: WeightedRows, task: tuple[Candidate, int]) -> Run:
            candidate, number = task
            assert candidate.run
            mixture, k, diagonal = candidate.run.mixture, candidate.k, candidate.model.is_diagonal
            random = np.random.default_rng([self.seed, number, k, len(points)])
            rivals = [c for c in chosen if c.k == k and c is not candidate and not c.failure]
            usable = [
                c.run.mixture for c in rivals if c.run and (c.model.is_diagonal or not diagonal)
            ]
            options = [starts.borrowed(rival, diagonal) for rival in usable[:2] if number % 2 == 0]
            weights, volumes, _ = mixture.scalars
            smaller = [
                c.run.mixture
                for c in chosen
                if c.run and c.model is candidate.model and c.k == k - 1
            ]
            for other in smaller * 2:
                options.append(
                    starts.split(other, pick(other.scalars[0], random), None, diagonal, random)
                )
            larger = [
                c.run.mixture
                for c in chosen
                if c.run and c.model is candidate.model and c.k == k + 1
            ]
            for other in larger * 2 * bool(self.space.level_count):
                options.append(
                    starts.without(other, pick(other.scalars[0] ** -1.0, random), diagonal)
                )
            for _ in range(3):
                gone = int(volumes.argmin()) if candidate.failure else pick(weights**-0.5, random)
                cut = pick(weights * (np.arange(k) != gone), random)
                options.append(starts.split(mixture, cut, gone, diagonal, random))
            return self._best_of(points, candidate, options, tol)

        chosen = [candidate for candidate in leaders if candidate.run and candidate.k > 1]
        rounds = 1 if any(_is_dear(candidate, points) for candidate in chosen) else rounds
        for number in range(0, 2 * rounds if chosen and self.init == "auto" else 0, 2):
            tasks = [(candidate, number + j) for candidate in chosen for j in range(2)]
            runs = points.each(cost_of(chosen[0], points.values), again, tasks)
            for (candidate, _), run in zip(tasks, runs, strict=True):
                is_first = candidate.failure or candidate.rows != rows
                if not run.flaw and (is_first or run.log_likelihood > candidate.log_likelihood):
                    candidate.record(run, rows)


def _is_dear(candidate: Candidate, points: WeightedRows) -> bool:
    return not candidate.model.is_diagonal and points.values.shape[1] >= DEAR_FEATURES


def cost_of(candidate: Candidate, rows: Array) -> int:
    """Multiply-adds of float32, or the like, for one row in one pass."""
    d = rows.shape[1]
    return 4 * candidate.k * (30 + d * (3 if candidate.model.is_diagonal else d + 3))
