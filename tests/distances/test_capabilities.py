"""Each capability that a metric declares holds for the distances that it computes."""

from dataclasses import dataclass

import numpy as np
import pytest

import nearkin as nk
from nearkin.distances import TermMetric, get_metric_class, get_metric_names
from nearkin.errors import RowError
from tests import oracle

TERM_METRIC_NAMES = [name for name in get_metric_names() if issubclass(get_metric_class(name), TermMetric)]
ROWS = np.random.default_rng(0).normal(0, 20, (30, 2))


def compute_matrix(metric, rows):
    return metric.compute_distances(rows[:, None], rows)


@pytest.mark.parametrize("name", TERM_METRIC_NAMES)
def test_declared_capabilities_hold_on_random_rows(name):
    metric, rows = get_metric_class(name)().fit_and_encode(ROWS)
    distances, embedded = compute_matrix(metric, rows), metric.embed_rows(rows)
    if metric.encodes_rows_unchanged:
        np.testing.assert_array_equal(rows, ROWS)
    if metric.has_unit_norm_embedding:
        np.testing.assert_allclose(embedded, rows / np.linalg.norm(rows, axis=1, keepdims=True))
    if metric.norm_order:
        differences = abs(rows[:, None] - rows) * metric.get_closed_form(2).column_scales
        np.testing.assert_allclose(distances, oracle.compute_norms(differences, metric.norm_order))
    if metric.chord_scale:
        assert (metric.chord_scale * compute_matrix(nk.Euclidean(), rows) <= distances).all()
    if metric.has_squared_l2_lower_bound:
        embedded = embedded * metric.get_closed_form(2).column_scales
        lower_bounds = metric.squared_l2_to_lower_bound(compute_matrix(nk.Euclidean(), embedded) ** 2)
        assert (lower_bounds <= distances).all()
        np.testing.assert_allclose(lower_bounds, distances, rtol=1e-8, atol=1e-8)
    if metric.is_function_of_inner_products:
        products, squares = rows @ rows.T, (rows * rows).sum(axis=1)
        np.testing.assert_allclose(
            metric.finalize_distance(products, squares[:, None], squares), distances, atol=1e-14
        )


@pytest.mark.parametrize("name", TERM_METRIC_NAMES)
def test_encode_items_with_nan_succeeds_only_if_declared(name):
    metric = get_metric_class(name)().fit(ROWS)
    if metric.accepts_missing_values:
        assert np.isnan(metric.encode_items([[1, 2], [3, np.nan]])[1, 1])
    else:
        with pytest.raises(RowError, match="Row 1, column 1 of the items is NaN") as error:
            metric.encode_items([[1, 2], [3, np.nan]])
        assert error.value.row == 1


@pytest.mark.parametrize("name", TERM_METRIC_NAMES)
def test_fit_blocks_gives_the_distances_of_one_fit(name):
    metric, blocks = get_metric_class(name)(), np.split(ROWS, [1, 12])
    fitted = metric.fit_blocks(ROWS[:2], lambda function: list(map(function, blocks)))
    np.testing.assert_allclose(nk.pairwise(ROWS, metric=fitted), nk.pairwise(ROWS, metric=metric), atol=1e-12)


@pytest.mark.parametrize("base", [nk.Euclidean, nk.Cosine, nk.Dot])
def test_subclass_that_overrides_encoding_does_not_claim_unchanged_rows(base):
    @dataclass(frozen=True)
    class Shifted(base):
        def encode_items(self, items, role="items"):
            return super().encode_items(items, role) + 1

    assert base().encodes_rows_unchanged and not Shifted().encodes_rows_unchanged
    assert Shifted().get_formula_key() is None


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (nk.Euclidean(weights=[4, 9, 1]), [6, 3, 0]),
        (nk.Gower(weights=[4, 9, 1], ranges=[6, 10, 1]), [2, 9, 0]),
        (nk.Hamming(), [1, 1, 0]),
        (nk.Cosine(), [3, 1, 0]),
    ],
)
def test_column_differences_are_scaled_as_the_metric_scales_them(metric, expected):
    a, b, nominal_mask = np.array([[0, 2, np.nan]]), np.array([[3, 7, 1]]), np.array([False, True, False])
    assert metric.compute_column_differences(a, b, nominal_mask).tolist() == [expected]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (nk.Manhattan(nominal=[3]), nk.Manhattan(nominal=[0, 3])),
        (nk.Gower(), nk.Gower(nominal=[0], presence=[1])),
        (nk.Haversine(), nk.Haversine()),
    ],
)
def test_with_column_types_sets_only_the_supported_options(metric, expected):
    assert metric.with_column_types(nominal=[0], presence=[1]) == expected
