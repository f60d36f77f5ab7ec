"""The parts of docstrings that estimators share. Each stands in for its name in braces."""

import inspect

_PARTS = {
    "shared": """\
columns, exclude : names or globs, optional
    The features, and those to leave out. By default, every column but folder keys, the index and the weights.
missing : {"error", "em", "drop", "mean", "median"}, default="error"
    "em" uses each row's observed values, and drops nothing. "mean" and "median" fill the holes.
    Dropped rows stay in every output, with label -1 or NaN scores.
log : names or globs, optional
    Columns to pass through a signed log1p.
clip : (float, float), optional
    Quantiles to winsorise at, such as (0.01, 0.99).
one_hot : names or globs, optional
    Categorical columns to expand into 0/1 features.
unknown : {"error", "ignore"}, default="error"
    "ignore" gives a level that was not seen at fit all zeros.
min_frequency : int or float, optional
    A count of rows, or a share. Rarer levels, and those not seen at fit, are pooled as one.
scale : bool or "all", default=False
    True uses z-scores, and leaves constant and one-hot columns alone. "all" scales dummies too.
column_weights : {column: float}, optional
    Multiplies the features of a column, after scaling.
normalize : bool, default=False
    Gives each row unit length, last of all.
random_state : int, default=0
    Results repeat by default. None draws a fresh seed.""",
    "sampling": """\
metric : str or Gower, default="euclidean"
    "euclidean", "manhattan", "chebyshev", "cosine", "correlation", "binary" (or "jaccard"),
    "hamming", "gower", or "precomputed" for a square matrix.
sample_size : int or "auto", default="auto"
    Up to this many rows the answer is exact. Above it, samples of this size are solved.
    "auto" is exact up to 5,000 to 50,000 rows, by the method.
n_draws : int or "auto", default="auto"
    How many samples. "auto" takes 3, or 5 for medoids.""",
    "tree attributes": """\
linkage_matrix_ : array of shape (sampled rows - 1, 4)
    The merges, in SciPy's format. Its leaves are the rows of `sample_`.
n_clusters_ : int
    The clusters that the cut leaves.
coefficient_ : float
    R's agglomerative or divisive coefficient. Near 1, rows join their groups far below the top.
cophenetic_correlation_ : float
    Between the tree's heights and the sample's dissimilarities. It is computed when asked for.
{sample attributes}""",
    "sample attributes": """\
exact_ : bool
    Whether no sampling was needed.
sample_ : DataFrame of shape (sampled rows, columns)
    The rows of the best draw, as the input has them.
sample_indices_ : array of shape (sampled rows,)
    Their positions in the input.
n_draws_ : int
    The samples that were solved.
agreement_ : float
    The mean adjusted Rand index between the draws. If it is low, the clusters depend on the sample.
{cluster attributes}""",
    "mixture attributes": """\
n_components_ : int
    The count that won.
weights_ : array of shape (clusters,)
    The mixing weights, which sum to 1.
log_likelihood_, bic_, icl_, aic_ : float
    Over all rows, in the clustered space. Larger is better, as in mclust.
n_parameters_ : int
    The free parameters, which those criteria count.
selection_ : DataFrame
    A row for each candidate, best first. `all_rows` tells exact scores from those that
    are projected from a sample, and `failure` says why a candidate has none.
n_iter_ : int
    The winner's EM steps in its last run.
converged_ : bool
    Whether those reached `tol`.
{cluster attributes}""",
    "cluster attributes": """\
cluster_sizes_ : array of shape (clusters,)
    The rows in each cluster, or their weight.
labels_ : array of shape (rows,)
    Each row's cluster, or -1. Only after a fit in memory.
cluster_names_ : list of str
    Only after `named`.
changes_ : DataFrame
    Only after `refit`: whether each earlier cluster is the same, or moved, split or vanished.
choice_ : DataFrame
    Only after `choose_k`: its table.
choice_method_ : str
    Only after `choose_k`: its method.
{attributes}""",
    "component attributes": """\
components_ : array of shape (components, features)
    Unit vectors, each with its largest loading positive.
loadings_ : DataFrame of shape (features, components)
    The same, with names.
explained_variance_ : array of shape (components,)
    The variance of each component's scores, with divisor n - 1.
explained_variance_ratio_ : array of shape (components,)
    Its share of the whole variance.
singular_values_ : array of shape (components,)
    Of the centred, scaled rows.
mean_ : array of shape (features,)
    In the columns' own units.
scale_ : array of shape (features,)
    What each centred feature was divided by.
n_components_ : int
    How many were kept.
cv_errors_ : array
    Only with "cv": the share of the variance that 0, 1, ... components fail to predict.
solver_ : str
    The solver whose result this is.
{attributes}""",
    "attributes": """\
feature_names_in_ : array of shape (inputs,)
    The columns that the model reads, with an entry for each element of a vector.
n_features_in_ : int
    How many columns an array must have to be scored.
feature_names_ : array of shape (features,)
    The names after one-hot expansion: the columns of centres and components.
n_samples_ : int
    The rows that the fit used.
n_dropped_ : int
    The rows that it left out for missing values.
n_passes_ : int
    How many times it went over the data.
warnings_ : list of str
    What it warned of.""",
}


def completed(docstring: str) -> str:
    """A docstring with the shared parts in their places."""
    text = inspect.cleandoc(docstring)
    for name, part in _PARTS.items():  # a part names only later ones
        text = text.replace(f"{{{name}}}", part)
    return text
