"""The PCA estimator."""

from dataclasses import KW_ONLY, dataclass

from dunsup.errors import check_choice
from dunsup.pca.base import ComponentTransformer


@dataclass(repr=False, eq=False)
class PCA(ComponentTransformer):
    """Principal component analysis, in one pass over data of any length.

    Parameters
    ----------
    n_components : int, float, "cv", optional
        A count, the share of the variance to reach, or "cv" to choose by cross-validation.
        None keeps them all.
    center : bool, default=True
        False leaves the means in, which for term counts is latent semantic analysis.
    whiten : bool, default=False
        Scales each component's scores to unit variance.
    solver : {"auto", "tsqr", "cholesky", "randomized"}, default="auto"
        "tsqr" is Householder's QR, the most accurate. "cholesky" is several times quicker, and
        good to eight digits or more. "randomized" iterates, and suits a few components of wide
        data. "auto" tries that there, and otherwise takes "cholesky".
    {shared}

    Attributes
    ----------
    {component attributes}

    Examples
    --------
    >>> import dunsup as du
    >>> pca = du.PCA(1).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
    >>> pca.components_
    array([[0.6, 0.8]])
    >>> pca.transform([[6.0, 8.0]])
    array([[5.]])
    """

    n_components: int | float | str | None = None
    _: KW_ONLY
    center: bool = True

    _tag = "PCA"
    _command = "pca"
    _example = "lake/ --columns 'dep_*,distance' --scale --components 0.9 --out scores"
    _purpose = "Principal components combine the columns into a few scores that keep as much of their variation as possible."

    @property
    def _is_centred(self) -> bool:
        return self.center

    def _check(self) -> None:
        super()._check()
        check_choice("center", self.center, [False, True])
        if isinstance(self.n_components, str):
            check_choice('With n_components="cv", center', self.center, [True])
