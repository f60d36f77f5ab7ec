import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import dunsup as du
from tests.helpers import ABC, ROOT, any_structure, blobs, write_lake

HOSTILE = ["$x^$", "a$b$c", "<script>"]


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def words(figure):
    figure.canvas.draw()
    return {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}


def test_component_plots_show_the_fit(shops, lake):
    pca = du.PCA(columns=ABC).fit(lake)
    ax = du.plot.scree(pca).axes[0]
    assert_allclose([bar.get_height() for bar in ax.patches], pca.explained_variance_ratio_)
    assert_allclose(ax.lines[0].get_ydata()[-1], 1)
    assert_allclose(
        [bar.get_width() for bar in du.plot.loadings(pca).axes[1].patches], pca.components_[1]
    )
    figure = du.plot.biplot(pca, shops[:20], labels="name")
    assert_allclose(figure.axes[0].collections[0].get_offsets(), pca.transform(shops[:20])[:, :2])
    assert {"shop 19", "a"} <= words(figure)
    assert {"c", "PC3"} <= words(du.plot.boxplot(pca, lake))


def test_rows_are_named_by_the_index_by_default(shops, tmp_path):
    frame = shops[:30].set_index("name")[ABC]
    frame.to_parquet(tmp_path / "shops.parquet")
    for data in (frame, tmp_path / "shops.parquet"):
        assert "shop 7" in words(du.plot.clusters(du.KMeans(3).fit(data), data))
    tree = du.DivisiveClustering(3, columns=ABC).fit(
        lake := write_lake(shops[:30], tmp_path / "lake", files=2)
    )
    assert "shop 7" in words(du.plot.dendrogram(tree, lake, labels="name"))


@any_structure
def test_a_large_dendrogram_is_truncated_and_counts_its_rows(rng):
    tree = du.AgglomerativeClustering(3, linkage="single").fit(blobs(rng, 4000, 2, 3)[0])
    ax = du.plot.dendrogram(tree).axes[0]
    ticks = [tick.get_text() for tick in ax.get_xticklabels()]
    assert len(ticks) == 60
    assert (
        sum(int(tick.strip("()").replace(",", "")) if "(" in tick else 1 for tick in ticks) == 4000
    )
    assert tree.linkage_matrix_[-3, 2] < ax.lines[0].get_ydata()[0] < tree.linkage_matrix_[-2, 2]


def test_ellipses_hold_their_probability(rng):
    mean, covariance = [1, 2], [[4, 1.5], [1.5, 1]]
    values = rng.multivariate_normal(mean, covariance, 20_000)
    models = du.PCA(scale=True).fit(values), du.GaussianMixture(1, scale=True).fit(values)
    for figure in (
        du.plot.ellipses(mean, covariance),
        *(du.plot.ellipses(model, values) for model in models),
    ):
        ax = figure.axes[0]
        inside = [
            patch.contains_points(ax.transData.transform(values), radius=0).mean()
            for patch in ax.patches
        ]
        assert_allclose(inside, [0.5, 0.95], atol=0.012)


def test_the_bic_plot_has_all_14_models(shops):
    assert (
        len(
            du.plot.bic(du.GaussianMixture(columns=ABC).fit(shops)).axes[0].get_legend().get_texts()
        )
        == 14
    )


@pytest.mark.parametrize("name", ["clusters", "centers", "silhouette", "choice"])
def test_single_panels_draw_on_given_axes(shops, name):
    model = du.choose_k(
        make_pipeline(du.PCA(2, columns=ABC), du.KMeans()), shops, range(2, 5)
    ).best_estimator
    figure, ax = plt.subplots()
    assert getattr(du.plot, name)(*(model, shops)[: 1 + (name != "choice")], ax=ax) is figure
    assert ax.has_data()


def test_names_stay_text(shops):
    frame = shops[ABC].set_axis(HOSTILE, axis=1)
    model, pca = du.KMeans(3).fit(frame), du.PCA().fit(frame)
    for figure in (
        du.plot.centers(model),
        du.plot.pairs(model, frame),
        du.plot.pairs(frame),
        du.plot.loadings(pca),
    ):
        assert set(HOSTILE) <= words(figure)


def test_wide_data_and_many_clusters_stay_legible(rng):
    frame = pd.DataFrame(blobs(rng, 20_000, 200, 30, apart=1)[0]).add_prefix("column_")
    model, pca = du.KMeans(30).fit(frame), du.PCA().fit(frame)
    for figure in (
        du.plot.centers(model, frame),
        du.plot.loadings(pca),
        du.plot.boxplot(pca, frame),
        du.plot.silhouette(model, frame),
    ):
        figure.canvas.draw()
        boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
        assert len(boxes) >= 20 and not any(box.count_overlaps(boxes) > 1 for box in boxes)
    assert (
        sum(len(dots.get_offsets()) for dots in du.plot.clusters(model, frame).axes[0].collections)
        < 5000
    )


@pytest.mark.parametrize("name", ["biplot", "clusters", "ellipses"])
def test_names_do_not_overprint(name):
    states = pd.read_csv(ROOT / "examples/data/usarrests.csv", index_col=0)
    model = (du.KMeans(4, scale=True) if name == "clusters" else du.PCA(scale=True)).fit(states)
    figure = getattr(du.plot, name)(model, states)
    figure.canvas.draw()
    names = [each for each in figure.axes[0].texts if each.get_text() in {*states.index, *states}]
    boxes = [Text.get_window_extent(each) for each in names]
    assert len(boxes) >= 50 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_labels_are_never_ignored(shops):
    pca, tree = du.PCA(columns=ABC).fit(shops), du.DivisiveClustering(3, columns=ABC).fit(shops)
    plots = [("biplot", pca), ("ellipses", pca), ("clusters", tree), ("dendrogram", tree)]
    for name, model in plots:
        shown = words(getattr(du.plot, name)(model, shops, labels="name"))
        assert sum(word.startswith("shop ") for word in shown) >= 20
        with pytest.raises(du.DataError):
            getattr(du.plot, name)(model, shops, labels="nome")
    with pytest.raises(TypeError, match="labels"):
        du.plot.ellipses(pca, labels="name")
    with pytest.raises(du.DataError, match="2 labels"):
        du.plot.dendrogram(tree, labels=["a", "b"])


def test_rows_take_the_colours_of_a_column(shops, lake):
    pca = du.PCA(columns=ABC).fit(lake)
    ax = du.plot.biplot(pca, lake, color="group").axes[0]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1", "2"]
    for dots, (_, own) in zip(ax.collections, shops.groupby("group"), strict=True):
        assert_allclose(dots.get_offsets(), pca.transform(own)[:, :2])
    model = du.KMeans(3, columns=ABC).fit(lake)
    assert_allclose(
        du.plot.clusters(model, lake, color="b").axes[0].collections[0].get_array(), shops.b
    )
    assert "(other)" in words(du.plot.clusters(model, lake, color="name"))


def test_the_heatmap_has_levels_and_pairs_take_the_log(shops):
    frame = shops[ABC].assign(a=10 ** (shops.a / 3), kind=shops.group.map("kind {}".format))
    model = du.KMeans(3, log="a", one_hot="kind").fit(frame)
    assert {"kind: kind 2", "100.0%", "a (median)"} <= words(du.plot.centers(model, frame))
    figure = du.plot.pairs(model, frame)
    across = np.concatenate([dots.get_offsets()[:, 0] for dots in figure.axes[3].collections])
    assert_allclose(np.sort(across), np.log1p(np.sort(frame.a)))
    assert words(figure) & {"1k", "10k"}
