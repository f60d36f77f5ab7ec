"""Timing R inside R, so that its start and its reading are not counted against it."""

import subprocess
import tempfile


def time_in_r(frame, statement, result="0", before=""):
    """The seconds of `statement` on the data frame `x`, and the number that `result` then gives."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        frame.to_csv(file.name, index=False)
        script = (
            "suppressMessages({library(mclust); library(cluster)}); set.seed(0);"
            f"x <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE); {before};"
            f"seconds <- system.time(fit <- {statement})[['elapsed']];"
            f"cat(seconds, format({result}, digits = 15))"
        ).replace("; ;", ";")
        done = subprocess.run(
            ["Rscript", "-e", script, file.name], stdout=subprocess.PIPE, check=True
        )
    seconds, value = map(float, done.stdout.split()[-2:])
    return seconds, value
