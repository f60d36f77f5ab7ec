"""The candidates of a search, their scores, and which of them go on to more rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dunsup.mixture.em import Run
from dunsup.mixture.models import Model


@dataclass(eq=False)
class Candidate:
    """One model with one number of components, and the best that is known of it so far."""

    model: Model
    k: int
    parameters: int
    bytes: int  # of its parameters and sums
    run: Run | None = None  # dropped when the memory is needed
    rows: float = 0.0  # that `log_likelihood` comes from; infinite for all of them
    log_likelihood: float = np.nan  # per row
    uncertainty: float = np.nan
    steps: int = 0
    failure: str = ""

    def record(self, run: Run, rows: float) -> None:
        """Take a run on this many rows as the candidate's own."""
        self.run, self.rows, self.failure = run, rows, run.flaw
        self.log_likelihood, self.uncertainty, self.steps = (
            run.log_likelihood,
            run.uncertainty,
            run.steps,
        )

    def total(self, n: float) -> float:
        """The log-likelihood of all n rows. From a sample, it is projected without its optimism."""
        optimism = 0.0 if self.rows == np.inf else self.parameters / 2 * max(n / self.rows - 1, 0)
        return n * self.log_likelihood - optimism

    def score(self, criterion: str, n: float) -> float:
        """BIC, ICL or AIC on all n rows, with mclust's sign: larger is better."""
        price = 2.0 if criterion == "aic" else np.log(n)
        return float(
            2 * self.total(n)
            - price * self.parameters
            - 2 * n * self.uncertainty * (criterion == "icl")
        )


def ranked(candidates: Iterable[Candidate], criterion: str, n: float) -> list[Candidate]:
    """The candidates that have not failed, best first. Equals stay in the order of the table."""
    sound = [c for c in candidates if c.rows and not c.failure]
    return sorted(sound, key=lambda candidate: -float(f"{candidate.score(criterion, n):.11g}"))


def shortlist(
    candidates: Sequence[Candidate], criterion: str, n: float, size: int
) -> list[Candidate]:
    """The best by projected score, and a few that are best on their sample alone.

    Projection magnifies a sample's noise, which can hide a true, small model among large ones.
    """
    leaders = ranked(candidates, criterion, n)

    def on_sample(candidate: Candidate) -> float:
        rows = min(candidate.rows, n)
        uncertainty = candidate.uncertainty * (criterion == "icl")
        return float(
            candidate.parameters * np.log(n) / (2 * rows) + uncertainty - candidate.log_likelihood
        )

    frugal = sorted(leaders, key=on_sample)[: size // 3]
    rest = [c for c in leaders if c not in frugal]
    return frugal + rest[: size - len(frugal)]


CRITERIA = ["bic", "icl", "aic"]


def viable_among(candidates: list[Candidate], distinct: int, n: float, d: int) -> list[Candidate]:
    """The candidates that are worth fitting. The others get their reason."""
    for candidate in candidates:
        if candidate.k > distinct:
            candidate.failure = "more components than distinct rows"
        elif candidate.k * candidate.model.least_rows(d) > n or (
            not candidate.model.is_diagonal and distinct <= d
        ):
            candidate.failure = "too few rows for its covariances"
    return [candidate for candidate in candidates if not candidate.failure]
