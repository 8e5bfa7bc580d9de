"""The values, axioms and options of the metrics on dense rows."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import nearkin as nk
from nearkin.distances import AXIOMS, resolve_metric
from tests import oracle

WEIGHTS = np.random.default_rng(0).random(40)
SCIPY_EQUIVALENTS = [
    ("euclidean", "euclidean", {}),
    ("manhattan", "cityblock", {}),
    ("chebyshev", "chebyshev", {}),
    ("minkowski:p=2.7", "minkowski", {"p": 2.7}),
    ("minkowski:p=0.5", "minkowski", {"p": 0.5}),
    (nk.Minkowski(3, WEIGHTS), "minkowski", {"p": 3, "w": WEIGHTS}),
    (nk.Hamming(WEIGHTS), "hamming", {"w": WEIGHTS}),
    *((name, name, {}) for name in ("canberra", "cosine", "correlation", "hamming", "jaccard")),
]


def make_grid_rows(row_count, column_count):
    return np.random.default_rng(row_count).integers(-2, 3, (row_count, column_count)).astype(float)


@pytest.mark.parametrize(("metric", "scipy_name", "scipy_options"), SCIPY_EQUIVALENTS)
def test_pairwise_distance_and_search_match_scipy(metric, scipy_name, scipy_options):
    a, b = make_grid_rows(9, 40), make_grid_rows(14, 40)
    expected = cdist(*((a != 0, b != 0) if scipy_name == "jaccard" else (a, b)), scipy_name, **scipy_options)
    actual = nk.pairwise(a, b, metric)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert nk.distance(a[2], b[3], metric) == actual[2, 3]
    np.testing.assert_array_equal(nk.Index(b, metric).search(a, 14)[0], np.sort(actual))


def test_mahalanobis_at_any_column_scale_matches_scipy():
    rows = make_grid_rows(60, 4) @ np.random.default_rng(1).random((4, 4))
    expected = cdist(rows[:5], rows, "mahalanobis", VI=np.linalg.inv(np.cov(rows.T)))
    for scales in (1, [1e-100, 1, 1e9, 1e100]):
        np.testing.assert_allclose(
            nk.pairwise(rows[:5] * scales, rows * scales, "mahalanobis"), expected, atol=1e-9
        )
    assert nk.distance(rows[0], rows[1], nk.Mahalanobis(np.cov(rows.T))) == pytest.approx(expected[0, 1])


def test_distance_and_similarity_match_textbook_examples():
    assert round(nk.similarity([3, 2, 0, 5, 0, 0, 0, 2, 0, 0], [1, 0, 0, 0, 0, 0, 0, 1, 0, 2]), 4) == 0.3150
    assert nk.similarity([1, 2], [3, 4], "dot") == 11 == -nk.distance([1, 2], [3, 4], "dot")
    assert nk.distance(["Sunny", "Low", "No"], ["Sunny", "Low", "Yes"], "mismatches") == 1
    assert nk.distance([0, 0], [0, 180], "haversine") == pytest.approx(math.pi * 6371.0088)


def test_manhattan_from_a_hypercube_corner_has_the_theoretical_mean_and_deviation():
    distances = nk.pairwise(np.zeros((1, 48)), np.random.default_rng(0).random((20_000, 48)), "manhattan")
    assert (distances.mean(), distances.std()) == pytest.approx((24, math.sqrt(48 / 12)), rel=0.02)


def test_gower_on_a_mixed_frame_treats_each_column_by_its_type():
    frame = pd.DataFrame(
        {
            "kg": [1.0, 3.0, None],
            "size": pd.Categorical(["small", "large", "medium"], ["small", "medium", "large"], ordered=True),
            "tree": ["oak", "elm", "oak"],
            "rare": [0, 0, 1],
        }
    )
    matrix = nk.pairwise(frame, metric=nk.Gower(presence=[3], weights=[1, 2, 1, 1]))
    np.testing.assert_allclose(matrix[0], [0, (1 + 2 + 1) / 4, (2 * 0.5 + 0 + 1) / 4])


def test_gower_with_unseen_categories_distinguishes_them():
    gower = nk.Gower().fit([["oak"], ["pine"]])
    assert nk.pairwise([["elm"]], [["elm"], ["ash"], ["oak"]], gower).tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("name", [*oracle.DISTANCES, "mahalanobis", "gower"])
def test_check_metric_finds_violations_of_exactly_the_undeclared_axioms(name):
    rows = make_grid_rows(120, 2 if name == "haversine" else 3)
    if name == "jaccard":
        rows = rows > 0
    if name == "gower":
        rows[::7, 0] = rows[::5, 1] = np.nan
    violated_axioms = {violation.axiom for violation in nk.check_metric(rows, name)}
    assert violated_axioms == AXIOMS - resolve_metric(name).axioms


def test_check_metric_with_a_function_reports_the_axiom_and_rows():
    (violation,) = nk.check_metric([[0], [1], [2]], lambda a, b: (a[0] - b[0]) ** 2)
    assert (violation.axiom, violation.rows) == ("triangle", (0, 1, 2))
    violations = nk.check_metric([[0], [1]], lambda a, b: max(a[0] - b[0], 2 * (b[0] - a[0])))
    assert [violation.axiom for violation in violations] == ["symmetry"]


def test_termwise_with_two_totals_matches_scipy_bray_curtis():
    bray_curtis = nk.Termwise(
        lambda a, b: (abs(a - b), abs(a + b)), finish=lambda differences, sums: differences / sums
    )
    rows = np.random.default_rng(2).random((6, 5))
    np.testing.assert_allclose(nk.pairwise(rows, metric=bray_curtis), cdist(rows, rows, "braycurtis"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nk.Minkowski(p=0), "above 0; got 0"),
        (lambda: nk.Minkowski(weights=[1, -1]), r"none of them negative; got \[1, -1\]"),
        (lambda: nk.Gower(presence=["age"]), r"presence must list integer column indices.*\['age'\]"),
        (lambda: nk.distance([0.5], [1], nk.Manhattan(nominal=[0])), "category codes; got 0.5"),
        (lambda: resolve_metric("minkowski:q=3"), "no option 'q'"),
        (lambda: resolve_metric("cosin"), "Did you mean cosine"),
        (lambda: nk.Termwise(lambda a, b: max(a, b)), "cannot use if"),
        (lambda: nk.Termwise(lambda a, b: math.sin(a)), "math module"),
        (lambda: nk.distance([1, 2], [1]), "same length"),
        (lambda: nk.distance([1, 2], [1, 3], "mahalanobis"), "too few"),
        (lambda: nk.distance([120, 30], [0, 0], "haversine"), "latitude 120"),
        (lambda: nk.similarity([1], [2], "euclidean"), "no similarity"),
    ],
)
def test_metric_with_invalid_arguments_raises_a_specific_error(call, message):
    with pytest.raises(nk.InputError, match=message):
        call()
