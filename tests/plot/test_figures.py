"""What each figure draws, read back from its axes."""

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import nearkin as nk
from nearkin import plot
from nearkin.plot.panels import compute_warping_path

RNG = np.random.default_rng(0)
POINTS = RNG.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 64)


@pytest.fixture
def ax():
    """Axes that must then render, with Matplotlib's settings untouched."""
    settings, figure = dict.copy(matplotlib.rcParams), Figure(figsize=(7, 4))
    yield figure.add_subplot()
    figure.draw_without_rendering()
    assert dict.copy(matplotlib.rcParams) == settings


def list_texts(ax):
    return [text.get_text() for text in ax.findobj(matplotlib.text.Text)]


def test_regions_two_rows_boundary_is_equidistant(ax):
    plot.regions([[0, 0], [4, 2]], ["$a_$", "_b"], n_neighbors=1, metric="manhattan", ax=ax)
    boundary = next(
        collection for collection in ax.collections if getattr(collection, "filled", None) is False
    )
    assert np.ptp(cdist(boundary.get_paths()[0].vertices, [[0, 0], [4, 2]], "cityblock"), axis=1).max() < 0.05
    assert len(ax.get_legend().get_texts()) == 2


def test_regions_regression_image_shows_predictions(ax):
    plot.regions(POINTS, POINTS[:, 0], n_neighbors=1, metric="euclidean", ax=ax)
    assert (
        ax.images[0].get_array()[0, 0]
        == POINTS[cdist([[ax.get_xlim()[0], ax.get_ylim()[0]]], POINTS).argmin(), 0]
    )


def test_voronoi_edges_are_equidistant_from_two_rows(ax):
    image = plot.voronoi(POINTS[:6], metric="chebyshev", ax=ax).images[0]
    left, right, bottom, top = image.get_extent()
    edges = np.argwhere(image.get_array()[..., 3] == 1)[:, ::-1] / 699 * [right - left, top - bottom]
    nearest = np.sort(cdist(edges + np.array([left, bottom]), POINTS[:6], "chebyshev"), axis=1)
    assert len(edges) > 1000 and (nearest[:, 1] - nearest[:, 0]).max() < 0.02


def test_unit_ball_outlines_have_norm_one(ax):
    for line, order in zip(plot.unit_ball([0.5, 3, np.inf], ax=ax).lines, [0.5, 3, np.inf], strict=True):
        assert_allclose(np.linalg.norm(line.get_xydata(), order, axis=1), 1)
    axes_3d = ax.figure.add_subplot(projection="3d")
    assert len(plot.unit_ball(1, dimensions=3, ax=axes_3d).collections) == 1
    with pytest.raises(nk.InputError, match="projection"):
        plot.unit_ball(1, dimensions=3, ax=ax)


def test_contours_mahalanobis_is_covariance_ellipse(ax):
    ellipse = plot.contours(POINTS, metric="mahalanobis", ax=ax).collections[-1].get_paths()[0]
    distances = cdist(
        ellipse.vertices, [POINTS.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(np.cov(POINTS.T))
    )
    assert np.ptp(distances) < 0.01
    assert ellipse.contains_points(POINTS).sum() == pytest.approx(32, abs=1)


def test_kdtree_first_split_is_at_median(ax):
    splits = plot.kdtree(POINTS * [2, 1], leaf_size=8, ax=ax).lines
    assert len(splits) == 7
    assert np.count_nonzero(2 * POINTS[:, 0] < splits[0].get_xdata()[0]) == 32


def test_curve_figures_show_computed_values(ax):
    result = nk.evaluate({"x": POINTS[:, 0], "y": POINTS[:, 1]}, "y", n_neighbors=3, metric="euclidean")
    assert_allclose(plot.score_by_k(result, "mae", ax=ax).lines[-1].get_xydata(), result.curve["k", "mae"])
    assert_allclose(plot.contrast([3, 48], ax=ax).lines[-1].get_ydata(), [2, 0.5], rtol=0.06)
    ax.clear()
    variances = np.linalg.eigvalsh(np.cov(POINTS.T))[::-1]
    fractions = [bar.get_height() for bar in plot.pca_variance(POINTS, scale=None, ax=ax).patches]
    assert_allclose(fractions, variances / variances.sum())
    assert f" {fractions[0]:.0%} " in list_texts(plot.pca_axes(POINTS, ax=ax))
    assert " x2 " in list_texts(plot.pca_axes(RNG.normal(size=(30, 3)), ax=ax))


def test_compute_warping_path_sums_to_dtw_distance():
    first, second = RNG.normal(size=20), RNG.normal(size=27)
    i, j = compute_warping_path(first, second).T
    assert np.linalg.norm(first[i] - second[j]) == pytest.approx(nk.distance(first, second, metric="dtw"))


def test_neighbors_text_highlights_shared_words(ax):
    table = {"note": ["Red oak for $5 or $_6", "blue pine", "OAK table at $5", "green elm"]}
    plot.neighbors(table, 0, 1, columns={"note": "text"}, ax=ax)
    assert [text.get_text() for text in ax.child_axes[1].texts if text.get_bbox_patch()] == ["OAK", "5"]


def test_neighbors_fitted_model_shows_its_training_rows(ax):
    table = pl.DataFrame({"kg": [1.0, 2.0, 7.0, 9.0], "tree": ["$oak_$", "elm", "$oak_$", None]})
    model = nk.Classifier(1, metric="manhattan").fit(table, ["a", None, "b", "b"])
    plot.neighbors(model, {"kg": [6.5], "tree": ["elm"]}, 2, ax=ax)
    assert {"row 2\nat 1.5\nb", "row 3\nat 3.5\nb", "query\nb?"} <= {
        cell.get_text().get_text() for cell in ax.tables[0].get_celld().values()
    }


@pytest.mark.parametrize(
    ("cells", "artist_attribute"),
    [
        (RNG.integers(0, 256, (5, 8, 8), np.uint8), "images"),
        ([RNG.normal(size=20 + length).cumsum() for length in range(5)], "lines"),
        (
            [{"nodes": ["C"] * n, "sources": [0] * (n - 1), "targets": [*range(1, n)]} for n in range(3, 8)],
            "lines",
        ),
        ([{"milk", "bread"}, {"milk", "tea"}, {"jam"}, {"tea"}, {"bread"}], "texts"),
    ],
    ids=["images", "series", "graphs", "sets"],
)
def test_neighbors_structured_kind_draws_panel_per_row(ax, cells, artist_attribute):
    panels = plot.neighbors({"item": cells}, 0, 2, ax=ax).child_axes
    assert [len(getattr(panel, artist_attribute)) > 0 for panel in panels] == [True] * 3


def test_figures_invalid_input_raises_input_error(ax):
    with pytest.raises(nk.InputError, match="two columns of numbers, not 3"):
        plot.voronoi(np.eye(3), ax=ax)
    with pytest.raises(nk.InputError, match="no row 64"):
        plot.neighbors(POINTS, 64, ax=ax)
