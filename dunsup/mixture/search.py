"""The search over models and sizes: screen on a sample, then refine a shortlist on more rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dunsup.checkpoint import FullPasses
from dunsup.engine.sampling import Sample, growing_sizes
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.mixture.candidates import Candidate, ranked, shortlist
from dunsup.mixture.em import DEAR_FEATURES, Mixture, Run, run_em
from dunsup.mixture.screening import Screening, cost_of

#: Bytes of sums that one pass carries.
PASS_BYTES = 48 << 20
#: The largest sample: past it, the criteria's order seldom changes. Its floats take 64 MB.
_MOST_ROWS, _MOST_FLOATS = 160_000, 1 << 23
#: The shortlist starts this long, and halves with each larger sample, as the noise does.
_LONGEST_SHORTLIST, _SHORTEST_SHORTLIST = 24, 6
#: Each sample gets steps worth about this many rows, or else the fewest that show a trend.
_ROWS_PER_STAGE, _FEWEST_STEPS = 1_000_000, 10
#: The leader's steps on the largest sample, which together cost about as much as a few passes.
_LEADER_STEPS = 150
#: With fewer rows than this, a pass is cheap enough to go further than `tol` asks.
_CHEAP_ROWS = 100_000
#: EM's gains shrink, so a candidate that this many more of them would not save has lost.
_HOPEFUL_STEPS = 40
#: Two candidates' log densities differ with a spread of a few units a row. This is many times that.
_ROW_SPREADS = 20


def first_sample_size(d: int, candidates: Sequence[Candidate]) -> int:
    """Rows that every candidate is screened on. Only whole covariances need more as d grows."""
    k = max(candidate.k for candidate in candidates)
    size = 0 if all(candidate.model.is_diagonal for candidate in candidates) else k * d
    if len(candidates) > 20:
        return max(2500, 100 * k, min(6 * size, 20_000))
    return max(5000, 100 * k, min(40 * size, 20_000))


def sample_size(first_sample: int, d: int) -> int:
    """Rows in the largest sample."""
    return max(first_sample, min(_MOST_ROWS, _MOST_FLOATS // d))


class ModelSearch(Screening):
    """Takes the leaders of a screening through ever more rows."""

    def _refine(
        self, points: WeightedRows, rows: float, chosen: Sequence[Candidate], steps: int, tol: float
    ) -> None:
        def resume(points: WeightedRows, candidate: Candidate) -> Run:
            assert candidate.run
            return self._run_em(points, candidate.run.mixture, steps, tol)

        runs = points.each(cost_of(chosen[0], points.values), resume, chosen) if chosen else []
        for candidate, run in zip(chosen, runs, strict=True):
            is_settled = candidate.rows == rows and candidate.run and candidate.run.converged
            if not (run.flaw and is_settled):  # a sound fit of these rows stays one
                candidate.record(run, rows)

    def _deepen(
        self,
        points: WeightedRows,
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

    def _rows_of(self, sample: Sample) -> WeightedRows:
        return sample.rows if sample.complete or not self.rare else self.rare.into(sample.rows)

    def conclude(
        self, sample: Sample, first_sample: int, reduce: FullPasses, candidates: Sequence[Candidate]
    ) -> None:
        """Take the screened leaders through larger samples, and then through all rows."""
        everything = self._rows_of(sample)
        if sample.complete and sample.size <= first_sample:
            everything = everything.distinct(self.space.scales(everything.values.shape[1]))
        waiting = list(candidates)
        # When a whole shortlist collapses on more rows, those behind it get their turn.
        while chosen := self._next(waiting, _LONGEST_SHORTLIST):
            width = _LONGEST_SHORTLIST
            for size in growing_sizes(first_sample, sample.size):
                if not chosen:
                    break
                points = self._rows_of(sample.head(size)) if size < sample.size else everything
                rows = np.inf if sample.complete and size == sample.size else size
                tol = max(self.tol, min(1e-4, 2 / size))
                self._refine(points, rows, chosen, max(_FEWEST_STEPS, _ROWS_PER_STAGE // size), tol)
                if width == _LONGEST_SHORTLIST and (len(chosen) > 1 or chosen[0].failure):
                    chosen = self._deepen(points, rows, chosen, candidates, tol)
                width = max(_SHORTEST_SHORTLIST, width // 2)
                chosen = self._next(chosen, width)
            if sample.complete:
                finalists = self._next(chosen, _SHORTEST_SHORTLIST)
                if (
                    everything.values.shape[1] >= DEAR_FEATURES
                    and finalists
                    and all(c.rows == np.inf for c in finalists)
                ):
                    beaten = self._hopeless(finalists, [c.run for c in finalists if c.run])
                    finalists = [
                        c for c, is_beaten in zip(finalists, beaten, strict=True) if not is_beaten
                    ]
                self._refine(everything, np.inf, finalists, self.steps, self.tight(everything))
            else:
                # What the leader has still to gain is far cheaper on the sample than on all rows.
                leader = ranked(chosen, self.criterion, self.n)[:1]
                self._refine(everything, sample.size, leader, _LEADER_STEPS, self.tol)
                self.on_all_rows(
                    reduce, self._within_reach(self._next(chosen, _SHORTEST_SHORTLIST), sample.size)
                )
            if any(c.rows == np.inf and not (self.strict and c.failure) for c in waiting):
                return
            waiting = [candidate for candidate in waiting if not candidate.failure]

    def _within_reach(self, chosen: list[Candidate], rows: int) -> list[Candidate]:
        """Without those that trail by far more than a sample of so many rows could be wrong by."""
        scores = [candidate.score(self.criterion, self.n) for candidate in chosen]
        reach = 2 * self.n * _ROW_SPREADS / np.sqrt(rows)
        return [c for c, score in zip(chosen, scores, strict=True) if score >= max(scores) - reach]

    def tight(self, points: WeightedRows) -> float:
        """Where passes are cheap, EM goes further than `tol` asks."""
        share = 1.0 if self.init == "given labels" else min(1.0, len(points) / _CHEAP_ROWS)
        return self.tol * share ** (
            1.5 if self.space.level_count else 1
        )  # categories converge slowly

    def on_all_rows(self, reduce: FullPasses, chosen: Sequence[Candidate]) -> None:
        """Shared passes, in which a candidate stops once it is too far behind to catch up."""
        groups: list[list[Candidate]] = []
        for candidate in chosen:
            if not groups or sum(c.bytes for c in groups[-1]) + candidate.bytes > PASS_BYTES:
                groups.append([])
            groups[-1].append(candidate)
        for group in groups:
            mixtures = [_resumed(reduce, each.run.mixture) for each in group if each.run]
            hopeless = partial(self._hopeless, group)
            runs = run_em(reduce, mixtures, self.space, self.steps, self.tol, self.strict, hopeless)
            for candidate, run in zip(group, runs, strict=True):
                candidate.record(run, np.inf)

    def _hopeless(self, group: Sequence[Candidate], runs: list[Run]) -> list[bool]:
        for candidate, run in zip(group, runs, strict=True):
            candidate.record(run, np.inf)
        scores = [-np.inf if c.failure else c.score(self.criterion, self.n) for c in group]
        return [
            score + _HOPEFUL_STEPS * self.n * abs(run.gain) < max(scores)
            for score, run in zip(scores, runs, strict=True)
        ]


def _resumed(passes: FullPasses, mixture: Mixture) -> Mixture:
    """The mixture that an earlier run of this fit started from, or else this one."""
    model, *arrays, status, tables = mixture
    scalars, means, axes, covariances, roots, tables = passes.start(
        f"{model.name}-{len(mixture.means)}", [*arrays, tables]
    )
    return Mixture(model, scalars, means, axes, covariances, roots, status, tables)
