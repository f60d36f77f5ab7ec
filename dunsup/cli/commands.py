"""The subcommands: each turns its flags into an estimator's parameters."""

import atexit
import gc
from typing import Annotated, Any, Literal

import typer

import dunsup
from dunsup.cli.flags import (
    Checkpoint,
    Choose,
    Clusters,
    Height,
    InputFlags,
    Iterations,
    MachineFlags,
    OutputFlags,
    Preparation,
    Reduce,
    Restarts,
    Sampling,
    Tolerance,
    flag,
    with_groups,
)
from dunsup.cli.parsing import counts, names, number_or_word, sampling_parameters

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _jobs() -> Any:
    # The libraries load a million objects that live to the end. Tracing them is a fifth of a short run.
    gc.disable()
    from dunsup.cli import jobs

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    return jobs


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dunsup {dunsup.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """PCA and clustering for data that outgrows memory or one machine.

    A fit prints its summary. With --out DIR it writes DIR/model.dunsup, DIR/rows/ and DIR/report.html.
    """


@app.command()
@with_groups
def pca(
    *,
    given: InputFlags,
    components: Annotated[
        str | None,
        flag(
            "Model",
            "A count, or a share of the variance such as 0.9. By default, all.",
            "--components",
            "--n-components",
            "-k",
            metavar="N",
        ),
    ] = None,
    whiten: Annotated[bool, flag("Model", "Give the scores unit variance.", "--whiten")] = False,
    solver: Annotated[
        Literal["auto", "tsqr", "randomized"],
        flag("Model", "tsqr is exact; randomized suits wide data."),
    ] = "auto",
    preparation: Preparation,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Principal component analysis.

    Example: dunsup pca lake/ --columns 'dep_*,distance' --scale --components 0.9 --out scores
    """
    own = {
        "n_components": number_or_word(components, "--components"),
        "whiten": whiten,
        "solver": solver,
    }
    _jobs().fit("PCA", own, given, preparation, output, machine)


@app.command()
@with_groups
def kmeans(
    *,
    given: InputFlags,
    k: Clusters = "8",
    choose: Choose = None,
    pca: Reduce = None,
    init: Annotated[
        str, flag("Model", "k-means||, k-means++ or random.", metavar="KIND")
    ] = "k-means||",
    n_init: Restarts = None,
    algorithm: Annotated[
        Literal["minibatch", "lloyd"], flag("Model", "minibatch iterates on growing samples first.")
    ] = "minibatch",
    max_iter: Iterations = None,
    tol: Tolerance = None,
    checkpoint: Checkpoint = None,
    preparation: Preparation,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """k-means clustering.

    Example: dunsup kmeans lake/ -k 6 --scale --missing drop --keep id --out segments
    """
    own = {"n_clusters": k and counts(k), "n_init": number_or_word(n_init, "--n-init")}
    own |= {"init": init, "algorithm": algorithm, "max_iter": max_iter, "tol": tol}
    _jobs().fit(
        "KMeans", own | {"checkpoint": checkpoint}, given, preparation, output, machine, pca, choose
    )


@app.command()
@with_groups
def mixture(
    *,
    given: InputFlags,
    k: Annotated[
        str,
        flag(
            "Model",
            "Components: a count, or a range to search.",
            "-k",
            "--components",
            "--n-components",
            metavar="K|A:B",
        ),
    ] = "1:9",
    choose: Choose = None,
    pca: Reduce = None,
    covariance_type: Annotated[
        list[str] | None,
        flag(
            "Model",
            "mclust's codes (EII to VVV), or full, tied, diag, spherical. By default, all.",
            metavar="A,B",
        ),
    ] = None,
    criterion: Annotated[
        Literal["bic", "icl", "aic"], flag("Model", "What the search maximises.")
    ] = "bic",
    init: Annotated[
        str,
        flag("Model", "auto tries several starts; or kmeans, k-means++, random.", metavar="KIND"),
    ] = "auto",
    n_init: Annotated[int, flag("Model", "Starts of each kind.", metavar="N")] = 1,
    reg_covar: Annotated[
        float | None,
        flag("Model", "Added to variances, relative to each column's scale.", metavar="X"),
    ] = None,
    max_iter: Iterations = None,
    tol: Tolerance = None,
    checkpoint: Checkpoint = None,
    preparation: Preparation,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Gaussian mixtures, with a search over mclust's 14 covariance models.

    Example: dunsup mixture lake/ --columns 'dep_*,distance' --missing drop -k 2:6 --out mixture
    """
    own = {
        "n_components": counts(k),
        "covariance_type": names(covariance_type),
        "criterion": criterion,
    }
    own |= {
        "init": init,
        "n_init": n_init,
        "reg_covar": reg_covar,
        "max_iter": max_iter,
        "tol": tol,
    }
    _jobs().fit(
        "GaussianMixture",
        own | {"checkpoint": checkpoint},
        given,
        preparation,
        output,
        machine,
        pca,
        choose,
    )


@app.command()
@with_groups
def hierarchical(
    *,
    given: InputFlags,
    k: Clusters = None,
    height: Height = None,
    linkage: Annotated[
        str | None,
        flag(
            "Model",
            "ward, complete, single, average, centroid, median, weighted or ward.D. "
            "By default, ward if Euclidean, else complete.",
            metavar="NAME",
        ),
    ] = None,
    choose: Choose = None,
    pca: Reduce = None,
    sampling: Sampling,
    preparation: Preparation,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Hierarchical clustering from the bottom up.

    Example: dunsup hierarchical lake/ -k 5 --scale --linkage average --out tree
    """
    own = {
        "n_clusters": k and counts(k),
        "height": height,
        "linkage": linkage,
    } | sampling_parameters(sampling)
    _jobs().fit("AgglomerativeClustering", own, given, preparation, output, machine, pca, choose)


@app.command()
@with_groups
def divisive(
    *,
    given: InputFlags,
    k: Clusters = None,
    height: Height = None,
    choose: Choose = None,
    pca: Reduce = None,
    sampling: Sampling,
    preparation: Preparation,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Hierarchical clustering from the top down (DIANA).

    Example: dunsup divisive lake/ -k 3 --scale --out tree
    """
    own = {"n_clusters": k and counts(k), "height": height} | sampling_parameters(sampling)
    _jobs().fit("DivisiveClustering", own, given, preparation, output, machine, pca, choose)


@app.command()
@with_groups
def medoids(
    *,
    given: InputFlags,
    k: Clusters = "8",
    choose: Choose = None,
    pca: Reduce = None,
    sampling: Sampling,
    preparation: Preparation,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Clustering around real rows (PAM and CLARA), for numbers and categories.

    Example: dunsup medoids lake/ -k 6 --metric gower --keep id --out segments
    """
    own = {"n_clusters": k and counts(k)} | sampling_parameters(sampling)
    _jobs().fit("KMedoids", own, given, preparation, output, machine, pca, choose)


@app.command()
@with_groups
def fuzzy(
    *,
    given: InputFlags,
    k: Clusters = "2",
    fuzziness: Annotated[float, flag("Model", "Above 1. Lower is crisper.", metavar="X")] = 2.0,
    max_iter: Iterations = None,
    tol: Tolerance = None,
    choose: Choose = None,
    pca: Reduce = None,
    sampling: Sampling,
    preparation: Preparation,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Fuzzy clustering (FANNY): each row belongs in part to every cluster.

    Example: dunsup fuzzy lake/ -k 3 --scale --fuzziness 1.5 --out fuzzy
    """
    own = {
        "n_clusters": k and counts(k),
        "fuzziness": fuzziness,
        "max_iter": max_iter,
        "tol": tol,
    } | sampling_parameters(sampling)
    _jobs().fit("FuzzyClustering", own, given, preparation, output, machine, pca, choose)


@app.command()
@with_groups
def apply(
    *,
    model: Annotated[str, typer.Argument(help="A model.dunsup file.", metavar="MODEL")],
    given: InputFlags,
    output: OutputFlags,
    machine: MachineFlags,
) -> None:
    """Score new data with a saved model, into DIR/rows/ and DIR/report.html.

    Example: dunsup apply segments/model.dunsup lake/ --where month=7 --out july
    """
    _jobs().apply(model, given, output, machine)
