"""The search over models and sizes: screen on a sample, then refine a shortlist on more rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dunsup.engine.points import Points, Reduce
from dunsup.engine.sampling import Sample
from dunsup.mixture.candidates import Candidate, ranked, shortlist
from dunsup.mixture.em import Run, run_em
from dunsup.mixture.screening import Screening, cost_of

#: Bytes of sums that one pass carries.
PASS_BYTES = 48 << 20
_GROWTH = 4


def first_sample_size(d: int, candidates: Sequence[Candidate]) -> int:
    """Rows that every candidate is screened on. Only whole covariances need more as d grows."""
    k = max(candidate.k for candidate in candidates)
    size = 0 if all(candidate.model.is_diagonal for candidate in candidates) else k * d
    if len(candidates) > 20:
        return max(2500, 100 * k, min(6 * size, 20_000))
    return max(5000, 100 * k, min(40 * size, 20_000))


def sample_size(first_sample: int, d: int) -> int:
    """Rows in the largest sample."""
    return max(first_sample, min(160_000, (1 << 23) // d))


class ModelSearch(Screening):
    """Takes the leaders of a screening through ever more rows."""

    def _refine(
        self, points: Points, rows: float, chosen: Sequence[Candidate], steps: int, tol: float
    ) -> None:
        def resume(points: Points, candidate: Candidate) -> Run:
            assert candidate.run
            return self._run_em(points, candidate.run.mixture, steps, tol)

        runs = points.each(cost_of(chosen[0], points.values), resume, chosen) if chosen else []
        for candidate, run in zip(chosen, runs, strict=True):
            is_settled = candidate.rows == rows and candidate.run and candidate.run.converged
            if not (run.flaw and is_settled):  # a sound fit of these rows stays one
                candidate.record(run, rows)

    def _deepen(
        self,
        points: Points,
        rows: float,
        chosen: list[Candidate],
        candidates: Sequence[Candidate],
        tol: float,
    ) -> list[Candidate]:
        """More starts for the leader, and for its model with one more component while that leads."""
        leader, *_ = ranked(chosen, self.criterion, self.n) or chosen
        for _ in range(4):
            larger = [c for c in candidates if c.model is leader.model and c.k == leader.k + 1]
            self._improve(points, rows, [leader, *larger], tol, 6 if larger else 12)
            chosen = chosen + [c for c in larger if c.rows == rows and c not in chosen]
            last, (leader, *_) = leader, ranked(chosen, self.criterion, self.n) or chosen
            if leader is last:
                break
        return chosen

    def _next(self, candidates: Sequence[Candidate], size: int) -> list[Candidate]:
        kept = [candidate for candidate in candidates if candidate.run]
        if not self.strict:
            return sorted(kept, key=lambda c: -c.score(self.criterion, self.n))[:1]
        return shortlist(kept, self.criterion, self.n, size)

    def conclude(
        self, sample: Sample, first_sample: int, reduce: Reduce, candidates: Sequence[Candidate]
    ) -> None:
        """Take the screened leaders through larger samples, and then through all rows."""
        everything = Points.of(sample)
        if sample.complete and sample.size <= first_sample:
            everything = everything.distinct(self.space.frame[1, : sample.values.shape[1]])
        waiting = list(candidates)
        # When a whole shortlist collapses on more rows, those behind it get their turn.
        while chosen := self._next(waiting, 24):
            size, width = first_sample, 24
            while size < sample.size and chosen:
                size = sample.size if 2 * _GROWTH * size > sample.size else _GROWTH * size
                points = Points.of(sample.head(size)) if size < sample.size else everything
                rows = np.inf if sample.complete and size == sample.size else size
                tol = max(self.tol, min(1e-4, 2 / size))
                self._refine(points, rows, chosen, max(10, 1_000_000 // size), tol)
                if width == 24 and (len(chosen) > 1 or chosen[0].failure):
                    chosen = self._deepen(points, rows, chosen, candidates, tol)
                width = max(6, width // 2)
                chosen = self._next(chosen, width)
            if sample.complete:
                self._refine(
                    everything, np.inf, self._next(chosen, 6), self.steps, self.tight(everything)
                )
            else:
                # What the leader has still to gain is far cheaper on the sample than on all rows.
                leader = ranked(chosen, self.criterion, self.n)[:1]
                self._refine(everything, sample.size, leader, 150, self.tol)
                self.on_all_rows(reduce, self._next(chosen, 6))
            if any(c.rows == np.inf and not (self.strict and c.failure) for c in waiting):
                return
            waiting = [candidate for candidate in waiting if not candidate.failure]

    def tight(self, points: Points) -> float:
        """Where passes are cheap, EM goes further than `tol` asks."""
        return self.tol * min(1.0, len(points) / 100_000)

    def on_all_rows(self, reduce: Reduce, chosen: Sequence[Candidate]) -> None:
        """Shared passes, in which a candidate stops once it is too far behind to catch up."""
        groups: list[list[Candidate]] = []
        for candidate in chosen:
            if not groups or sum(c.bytes for c in groups[-1]) + candidate.bytes > PASS_BYTES:
                groups.append([])
            groups[-1].append(candidate)
        for group in groups:
            mixtures = [candidate.run.mixture for candidate in group if candidate.run]
            hopeless = partial(self._hopeless, group)
            runs = run_em(reduce, mixtures, self.space, self.steps, self.tol, self.strict, hopeless)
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
