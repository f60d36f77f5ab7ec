"""`report`: one self-contained HTML file."""

import base64
import html
import io
import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import pandas as pd

from dunsup import plot
from dunsup.base import estimators_of
from dunsup.clusterers import Clusterer
from dunsup.data.lineage import check_apart
from dunsup.data.source import Source
from dunsup.data.storage import write_whole
from dunsup.describe import as_text, figure, percentage, tables, titles
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import listed
from dunsup.evaluate.criteria import dispersions
from dunsup.evaluate.distinctions import distinctions
from dunsup.evaluate.inspection import Inspection, inspect
from dunsup.evaluate.profiles import profile_of, profile_size
from dunsup.evaluate.silhouettes import silhouette_of
from dunsup.evaluate.typical import typical_of
from dunsup.groups.estimator import PerGroup, rows_by_group
from dunsup.metric import euclidean
from dunsup.pca.base import ComponentTransformer
from dunsup.plot import style
from dunsup.plot.heatmaps import has_traits
from dunsup.reporting import wording
from dunsup.steps import own_part
from dunsup.version import __version__

_SAMPLE_ROWS, _MOST_DRIFTING = 4000, 8
_MOST_CLUSTERS, _MOST_CELLS = 100, (200, 40)
_TYPICAL_ROWS, _TYPICAL_COLUMNS, _TYPICAL_CLUSTERS = 3, 12, 20


class Page(str):
    """The text of a report."""

    def __repr__(self) -> str:
        return f"<a dunsup report of {len(self):,} characters>"

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self)}" style="width:100%;height:80vh;border:0"></iframe>'


class Picture(NamedTuple):
    """A plot as a data URL, with how to read it."""

    caption: str
    url: str


def _picture(caption: str, draw: Callable[..., Any], *arguments: Any) -> Picture:
    # Text stays text in the SVG, so the reader's own fonts show every script.
    settings = {
        "svg.fonttype": "none",
        "svg.hashsalt": "dunsup",
        "text.usetex": False,
        "text.parse_math": True,
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
    }
    with style.offscreen(), matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        content, unnamed = io.BytesIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
        drawn = draw(*arguments)
        drawn.get_layout_engine().execute(drawn)
        drawn.set_layout_engine(None)  # or saving would draw everything twice
        drawn.savefig(content, format="svg", dpi=130, metadata=unnamed)
    return Picture(
        caption, "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
    )


def _component_pictures(pca: Any, found: Inspection | None) -> list[Picture]:
    pictures = [
        _picture("How much of the variation each component keeps.", plot.scree, pca),
        _picture("How strongly each column counts in each component.", plot.loadings, pca),
    ]
    pictures += _own_pictures(pca, pca._pictures())
    if found and pca.n_components_ > 1:
        caption = "Rows on the first two components. A row lies in an arrow's direction when it is high in that column."
        pictures.append(_picture(caption, plot.biplot, pca, found))
    return pictures


def _own_pictures(estimator: Any, captions: dict[str, str]) -> list[Picture]:
    return [_picture(text, getattr(plot, name), estimator) for name, text in captions.items()]


def _typical_table(model: Any, found: Inspection) -> pd.DataFrame | None:
    """Only what the model reads, since other columns could tell who a row is."""
    read = estimators_of(model)[0]._recipe.inputs
    features = [x for x in (*found.numeric, *found.categorical) if x.name in read and not x.length]
    if not features:
        return None
    table = typical_of(found, _TYPICAL_ROWS, features[:_TYPICAL_COLUMNS], _TYPICAL_CLUSTERS)
    names = titles(found.estimator)
    return as_text(table, False).set_axis(
        pd.Index([names[c] for c, _ in table.index], name="Cluster")
    )


def _clusters(model: Any, estimator: Any, found: Inspection, sample: Inspection) -> dict[str, Any]:
    sizes, total = found.sizes[1:], found.sizes[1:].sum()
    names = titles(estimator)
    stories = zip(
        range(_MOST_CLUSTERS), sizes, distinctions(found, 1 + _MOST_CLUSTERS)[1:], strict=False
    )
    pictures = [
        _picture(
            "A sample of the rows, flattened to two dimensions. Numbers mark the clusters' centres.",
            plot.clusters,
            model,
            sample,
        )
    ]
    if has_traits(found):
        pictures.insert(
            0,
            _picture(
                "Each cluster's averages and shares. Red is above those of all rows, and blue below.",
                plot.centers,
                model,
                found,
            ),
        )
    pictures += _own_pictures(estimator, estimator._pictures())
    evidence = estimator._evidence()
    if hasattr(estimator, "choice_"):
        evidence = {"choice": "The counts that were compared. The dashed line is the choice."}
    section = {
        "stories": [
            (
                names[c],
                style.colour(c),
                figure(round(size) if size % 1 == 0 else size),
                percentage(size / total),
                size / sizes.max(),
                phrases,
            )
            for c, size, phrases in stories
        ],
        "more": max(len(sizes) - _MOST_CLUSTERS, 0),
        "pictures": pictures,
        "typical": _typical_table(model, sample),
        "evidence": _own_pictures(estimator, evidence),
    }
    if np.count_nonzero(found.counts[1:]) > 1:
        widths = silhouette_of(sample)
        section["separation"] = wording.separation(widths.average)
        section["widths"] = _picture(
            "A wide bar is a row that sits well in its cluster.", plot.silhouette, widths
        )
    return section


def _profile_table(found: Inspection) -> pd.DataFrame:
    table = profile_of(found).drop(columns=["distinguished_by", "medians_from_sample"])
    table = table.iloc[: _MOST_CELLS[1], : _MOST_CELLS[0]]
    cells = as_text(table)
    shares = tuple(x.name + end for x in found.categorical for end in ("_top_share", "="))
    for name in (name for name in table if name.startswith(shares) and table[name].dtype == float):
        cells[name] = list(map(percentage, table[name]))
    return cells.rename(index={-1: "unassigned"}).T


def report(
    model: Any,
    data: Any,
    path: str | os.PathLike[str] | None = None,
    title: str | None = None,
    columns: Any = None,
    sample_weight: Any = None,
    storage_options: dict[str, Any] | None = None,
) -> Page:
    """One HTML page, which needs no network, on a model, how it divides `data`, and any drift.

    It reads the data once. The file shows averages and common values of `columns`, and the features
    of a few typical rows, so share it as you would share those.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        A Pipeline may have any number of steps.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    path : file or URL, optional
        Where to write it. The result is its text in any case, which a notebook shows as the page.
    title : str, optional
        By default, the counts of clusters and rows.
    columns : names or globs, optional
        The columns that describe the clusters. By default, all but identifiers and the index.
    sample_weight : array of shape (rows,), or column name, optional
        A weight counts as that many repeats of its row.
    storage_options : dict, optional
        Passed to fsspec, for example an endpoint and keys.

    Examples
    --------
    >>> import dunsup as du, tempfile
    >>> rows = [[0, 1], [1, 0], [9, 9], [8, 9]]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = du.report(du.KMeans(2).fit(rows), rows, f"{folder}/report.html")
    """
    model, source = own_part(model, data)
    url = None if path is None else os.fspath(path)
    if url is not None:
        check_apart(
            url,
            [
                place
                for place in source.locations()
                if url.lower().endswith(place.rpartition("/")[2].lower())
            ],
        )
    content = rendered(model, source, title, columns, sample_weight)
    if url is not None:
        write_whole(url, content, storage_options or source.options_for(url))
    return Page(content.decode())


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("dunsup.reporting", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template("page.html")


def _explained(found: Inspection) -> str:
    """The share of these rows' own variance that the components or the clusters' means account for."""
    rows, estimator = found.groups > 0, found.estimator
    values, weights, groups = found.values[rows], found.weights[rows], found.groups[rows]
    is_clustering = isinstance(estimator, Clusterer)
    if is_clustering and estimator._fitted_metric().name != "euclidean":
        return ""
    metric, labels = euclidean(estimator._recipe, False), np.column_stack([0 * groups, groups])
    whole, left = dispersions(metric, WeightedRows(values, weights), labels)
    left = left if is_clustering else weights @ estimator._model.errors(values)
    is_comparable = (
        whole
        and getattr(estimator, "center", True) is True
        and found.complete | (len(found.sizes) <= _MOST_CLUSTERS)
    )
    return (
        "about " * (not found.complete) + percentage(max(1 - left / whole, 0))
        if is_comparable
        else ""
    )


def _of_groups(model: PerGroup, source: Source, title: str | None) -> bytes:
    counts = rows_by_group(model, source)
    first, fitted = next(iter(model.models_.values())), model.models_.values()
    unassigned = counts[[key not in model.models_ for key in counts.index]].sum()
    listing = counts.to_frame("rows").assign(
        has_model=[key in model.models_ for key in counts.index]
    )
    details = {"The groups in this data": listing, "Each group's model": model.summary()}
    return (
        _template()
        .render(
            title=title
            or f"{len(fitted):,} models, by {listed(model.by_)}, in {counts.sum():,} rows",
            source=source.description,
            methods=[
                wording.method(first),
                f"Each group has a model of its own, and {unassigned:,} row(s) are in a group with none.",
            ],
            fitted=sum(each.n_samples_ for each in fitted),
            dropped=sum(each.n_dropped_ for each in fitted),
            inputs=listed(first._recipe.inputs, 40),
            preparation=wording.preparation(first),
            warnings=model.warnings_,
            details={
                caption: as_text(table.iloc[: _MOST_CELLS[0], : _MOST_CELLS[1]])
                for caption, table in details.items()
            },
            version=__version__,
        )
        .encode(errors="replace")
    )


def rendered(
    model: Any, source: Source, title: str | None, columns: Any, sample_weight: Any
) -> bytes:
    """The content of a report."""
    if isinstance(model, PerGroup):
        return _of_groups(model, source, title)
    estimators = estimators_of(model)
    first, last = estimators[0], estimators[-1]
    is_clustering = isinstance(last, Clusterer)
    size = min(
        _SAMPLE_ROWS, max(500, (1 << 22) // last._recipe.width, 2000 * bool(source.matrix_entries))
    )
    drawn, described = (profile_size(last), columns) if is_clustering else (size, ())
    found = inspect(model, source, drawn, described, None, sample_weight, watch=True)
    sample = found.thinned(size)
    pca = next((each for each in estimators if isinstance(each, ComponentTransformer)), None)
    details = {
        caption: as_text(table.iloc[: _MOST_CELLS[0], : _MOST_CELLS[1]])
        for each in estimators
        for caption, table in tables(each).items()
    }
    if is_clustering:
        note = "" if found.complete else " (medians are from a sample)"
        details = {f"Profile of each cluster{note}": _profile_table(found)} | details
    count = len(last.cluster_sizes_) if is_clustering else last.n_components_
    noun = ("cluster" if is_clustering else "principal component") + "s" * (count > 1)
    page = _template().render(
        title=title or f"{count:,} {noun} in {int(found.counts.sum()):,} rows",
        source=source.description,
        methods=[wording.method(each) for each in estimators],
        fitted=first.n_samples_,
        dropped=first.n_dropped_,
        unassigned=int(found.counts[0]),
        inputs=listed(first._recipe.inputs, 40),
        preparation=wording.preparation(first),
        remarks=last._remarks(),
        drift=found.drift
        and {
            "verdict": str(found.drift),
            "drifted": found.drift.drifted,
            "outliers": percentage(found.drift.outlier_share),
            "table": as_text(found.drift.by_feature.head(_MOST_DRIFTING).round(3)),
        },
        explained=_explained(sample),
        warnings=[message for each in estimators for message in each.warnings_],
        why=wording.why(last),
        count=f"{count:,} {noun}",
        clusters=is_clustering and _clusters(model, last, found, sample),
        components=pca
        and {
            "kept": percentage(pca.explained_variance_ratio_.sum()),
            "count": pca.n_components_,
            "stories": wording.component_stories(pca),
            "pictures": _component_pictures(pca, found if pca is last else None),
        },
        details=details,
        version=__version__,
    )
    return page.encode(errors="replace")
