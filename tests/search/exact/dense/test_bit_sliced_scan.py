"""The bit-sliced scan against the oracle, at the boundaries of its blocks, words and counters."""

from dataclasses import dataclass

import numpy as np
import pytest

import nearkin as nk
from tests import oracle
from tests.methods import force_method


def make_bits(row_count, column_count, seed):
    """Every density occurs, from no ones to all ones."""
    rng = np.random.default_rng(seed)
    return rng.random((row_count, column_count)) < rng.uniform(-0.1, 1.1, (row_count, 1))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize(
    ("row_count", "column_count"),
    [(7, 1), (64, 15), (512, 30), (513, 32), (1100, 33), (1600, 300), (600, 1100)],
)
def test_bit_sliced_scan_on_all_densities_is_exact(metric, row_count, column_count):
    items, queries = make_bits(row_count, column_count, 0), make_bits(41, column_count, 1)
    expected_distances = oracle.compute_distance_matrix(queries, items, metric)
    expected_rows = np.argsort(expected_distances, axis=1, kind="stable")
    with force_method("bits") as make_index:
        index = make_index(items, metric)
        for k in (1, min(row_count, 30)):
            distances, rows = index.search(queries, k)
            np.testing.assert_array_equal(rows, expected_rows[:, :k])
            np.testing.assert_array_equal(distances, np.take_along_axis(expected_distances, rows, 1))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_bit_sliced_scan_within_a_radius_includes_rows_on_the_boundary(metric):
    items, queries = make_bits(1500, 70, 2), make_bits(300, 70, 3)
    expected_distances = oracle.compute_distance_matrix(queries, items, metric)
    radii = expected_distances[:, 0]
    with force_method("bits") as make_index:
        _, rows = make_index(items, metric).within(queries, radii)
    for actual_rows, distances, radius in zip(rows, expected_distances, radii, strict=True):
        assert sorted(actual_rows) == np.flatnonzero(distances <= radius).tolist()


def test_bit_sliced_scan_with_fractional_terms_measures_each_candidate():
    @dataclass(frozen=True)
    class InflatedMismatches(nk.Mismatches):
        def compute_term(self, a, b, *parameters):
            return 1.1 * super().compute_term(a, b, *parameters)

    items, queries, results = make_bits(700, 40, 4), make_bits(20, 40, 5), []
    for method in ("numpy", "bits"):
        with force_method(method) as make_index:
            results.append(make_index(items, InflatedMismatches()).search(queries, 5))
    np.testing.assert_array_equal(*results)
