"""The table that tells how a search went."""

import numpy as np
import pandas as pd

from dunsup.mixture.candidates import CRITERIA, Candidate, ranked


def selection_table(
    candidates: list[Candidate], best: Candidate, criterion: str, n: float
) -> pd.DataFrame:
    """A row for each candidate: the best, then exact scores, projected ones and failures."""
    others = sorted(ranked(candidates, criterion, n), key=lambda candidate: candidate.rows < np.inf)
    others += [candidate for candidate in candidates if candidate.failure]
    table = []
    for candidate in [best, *(other for other in others if other is not best)]:
        scored = candidate is best or not candidate.failure
        scores = {name: candidate.score(name, n) if scored else np.nan for name in CRITERIA}
        table.append(
            {
                "covariance_type": candidate.model.name,
                "n_components": candidate.k,
                "n_parameters": candidate.parameters,
                "log_likelihood": candidate.total(n) if scored else np.nan,
                **scores,
                "all_rows": candidate.rows == np.inf,
                "rows": round(min(candidate.rows, n)),
                "failure": candidate.failure,
            }
        )
    return pd.DataFrame(table)
