"""The search over models and sizes: screen on a sample, then refine a shortlist on more rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dunsup.engine.points import Fold, Points
from dunsup.engine.sampling import Sample
from dunsup.kernels.jit import Array
from dunsup.mixture import starts
from dunsup.mixture.candidates import Candidate, ranked, shortlist
from dunsup.mixture.em import Mixture, Run, Space, climb, first_mixture
from dunsup.mixture.starts import Start

#: Bytes of parameters that the driver keeps, and of sums that one pass carries.
KEPT_BYTES, PASS_BYTES = 256 << 20, 48 << 20
_GROWTH = 4
_TRIAL_STEPS = 6


def pilot_size(k: int, d: int, candidates: int) -> int:
    """Rows that every candidate is screened on."""
    return max(2500 if candidates > 20 else 5000, 100 * k, min(6 * k * d, 20_000))


def sample_size(pilot: int, d: int) -> int:
    """Rows in the largest sample."""
    return max(pilot, min(160_000, (1 << 23) // d))


@dataclass(frozen=True)
class Search:
    """The settings of one fit."""

    space: Space
    criterion: str
    init: str
    restarts: int
    steps: int
    tol: float
    seed: int
    strict: bool = True  # whether a collapsed mixture is abandoned

    @property
    def n(self) -> float:
        """The rows that the criteria count."""
        return self.space.weight / self.space.unit

    def _climb(self, points: Points, mixture: Mixture, steps: int, tol: float) -> Run:
        return climb(points.fold, [mixture], self.space, min(steps, self.steps), tol, self.strict)[
            0
        ]

    def _merit(self, run: Run) -> tuple[bool, float]:
        return not run.flaw, run.log_likelihood

    def _best_of(
        self, points: Points, candidate: Candidate, options: Sequence[Start], tol: float
    ) -> Run:
        """A few steps from every start, then the best goes on. If it collapses, the next does."""
        mixtures = (first_mixture(candidate.model, *start, self.space, 10) for start in options)
        trials = [self._climb(points, mixture, _TRIAL_STEPS, tol) for mixture in mixtures]
        finished = []
        for trial in sorted(trials, key=self._merit, reverse=True)[:3]:
            finished.append(
                trial if trial.converged else self._climb(points, trial.mixture, 100, tol)
            )
            if not finished[-1].flaw:
                break
        return max(finished, key=self._merit)

    def screen(self, points: Points, rows: float, candidates: Sequence[Candidate]) -> None:
        """Fit every candidate to `points`, which are `rows` rows, or infinitely many if all."""
        if not candidates:
            return
        placed, weights = self.space.place(points.values), points.weights
        diagonal = all(candidate.model.is_diagonal for candidate in candidates)
        views = starts.views(placed, weights) if self.init == "auto" else [placed]
        init = "k-means||" if self.init in ("auto", "kmeans") else self.init
        tol = max(self.tol, min(1e-3, 0.5 / len(points)) if len(candidates) > 1 else 1e-4)

        def start(_: Points, task: tuple[int, int]) -> Start:
            k, number = task
            random = np.random.default_rng([self.seed, k, number])
            labels = starts.partition(views[number % len(views)], weights, k, init, random)
            return starts.hard_start(placed, weights, labels, k, diagonal)

        def fit(points: Points, task: tuple[Candidate, list[Start]]) -> Run:
            return self._best_of(points, *task, tol)

        for k in sorted({candidate.k for candidate in candidates}):
            group = [candidate for candidate in candidates if candidate.k == k]
            cost = _cost(group[-1], placed)
            count = 1 if k == 1 else self.restarts * len(views)
            options = points.each(cost, start, [(k, number) for number in range(count)])
            options = list({np.sort(each.sums[:, 0]).tobytes(): each for each in options}.values())
            tasks = [
                (c, options + self._from_smaller(c, candidates, diagonal)) for c in reversed(group)
            ]
            for (candidate, _), run in zip(tasks, points.each(cost, fit, tasks), strict=True):
                candidate.record(run, rows)
            self._forget(candidates)
        if self.init == "auto":
            self._improve(points, rows, candidates, tol)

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
        self, points: Points, rows: float, candidates: Sequence[Candidate], tol: float
    ) -> None:
        """The leaders try each other's solutions, and moving one component elsewhere."""

        def again(points: Points, task: tuple[Candidate, int]) -> Run:
            candidate, number = task
            assert candidate.run
            mixture, k, diagonal = candidate.run.mixture, candidate.k, candidate.model.is_diagonal
            random = np.random.default_rng([self.seed, number, k])
            rivals = [c.run.mixture for c in leaders if c.run and c.k == k and c is not candidate]
            usable = [m for m in rivals if m.model.is_diagonal or not diagonal]
            options = [starts.borrowed(rival, diagonal) for rival in usable[:2] if number % 2 == 0]
            for _ in range(3):
                cut, gone = random.choice(k, 2, replace=False).tolist()
                options.append(starts.split(mixture, cut, gone, diagonal, random))
            return self._best_of(points, candidate, options, tol)

        for number in range(0, 4, 2):
            leaders = ranked(candidates, self.criterion, self.n)
            chosen = [c for c in leaders[:8] if c.run and c.k > 1]
            tasks = [(candidate, number + j) for candidate in chosen for j in range(2)]
            runs = points.each(_cost(chosen[0], points.values), again, tasks) if tasks else []
            for (candidate, _), run in zip(tasks, runs, strict=True):
                if not run.flaw and run.log_likelihood > candidate.log_likelihood:
                    candidate.record(run, rows)

    def _refine(
        self, points: Points, rows: float, chosen: Sequence[Candidate], steps: int, tol: float
    ) -> None:
        def resume(points: Points, candidate: Candidate) -> Run:
            assert candidate.run
            return self._climb(points, candidate.run.mixture, steps, tol)

        runs = points.each(_cost(chosen[0], points.values), resume, chosen) if chosen else []
        for candidate, run in zip(chosen, runs, strict=True):
            candidate.record(run, rows)

    def _next(self, candidates: Sequence[Candidate], size: int) -> list[Candidate]:
        kept = [candidate for candidate in candidates if candidate.run]
        if not self.strict:
            return sorted(kept, key=lambda c: -c.score(self.criterion, self.n))[:1]
        return shortlist(kept, self.criterion, self.n, size)

    def conclude(
        self, sample: Sample, pilot: int, fold: Fold, candidates: Sequence[Candidate]
    ) -> None:
        """Take the screened leaders through larger samples, and then through all rows."""
        everything = Points.of(sample)
        if sample.complete and sample.size <= pilot:
            everything = everything.distinct(self.space.frame[1, : sample.values.shape[1]])
        waiting = list(candidates)
        # When a whole shortlist collapses on more rows, those behind it get their turn.
        while chosen := self._next(waiting, 24):
            size, width = pilot, 24
            while size < sample.size and chosen:
                size = sample.size if 2 * _GROWTH * size > sample.size else _GROWTH * size
                points = Points.of(sample.head(size)) if size < sample.size else everything
                rows = np.inf if sample.complete and size == sample.size else size
                self._refine(
                    points,
                    rows,
                    chosen,
                    max(10, 400_000 // size),
                    max(self.tol, min(1e-4, 2 / size)),
                )
                width = max(6, width // 2)
                chosen = self._next(chosen, width)
            if sample.complete:
                self._refine(
                    everything, np.inf, self._next(chosen, 6), self.steps, self.tight(everything)
                )
            else:
                self.on_all_rows(fold, self._next(chosen, 6))
            if any(c.rows == np.inf and not (self.strict and c.failure) for c in waiting):
                return
            waiting = [candidate for candidate in waiting if not candidate.failure]

    def tight(self, points: Points) -> float:
        """Where passes are cheap, EM goes further than `tol` asks."""
        return self.tol * min(1.0, len(points) / 100_000)

    def on_all_rows(self, fold: Fold, chosen: Sequence[Candidate]) -> None:
        """Shared passes, in which a candidate stops once it is too far behind to catch up."""
        groups: list[list[Candidate]] = []
        for candidate in chosen:
            if not groups or sum(c.bytes for c in groups[-1]) + candidate.bytes > PASS_BYTES:
                groups.append([])
            groups[-1].append(candidate)
        for group in groups:
            mixtures = [candidate.run.mixture for candidate in group if candidate.run]
            hopeless = partial(self._hopeless, group)
            runs = climb(fold, mixtures, self.space, self.steps, self.tol, self.strict, hopeless)
            for candidate, run in zip(group, runs, strict=True):
                candidate.record(run, np.inf)

    def _hopeless(self, group: Sequence[Candidate], runs: list[Run]) -> list[bool]:
        for candidate, run in zip(group, runs, strict=True):
            candidate.record(run, np.inf)
        scores = [-np.inf if c.failure else c.score(self.criterion, self.n) for c in group]
        return [
            score + 40 * self.n * abs(run.gain) < max(scores)
            for score, run in zip(scores, runs, strict=True)
        ]


def _cost(candidate: Candidate, rows: Array) -> int:
    """Multiply-adds of float32, or the like, for one row in one pass."""
    d = rows.shape[1]
    return 4 * candidate.k * (30 + d * (3 if candidate.model.is_diagonal else d + 3))
