"""Products taken chunk by chunk equal those of the assembled matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.prepare.steps import chunked_matrix
from nearkin.prepare.steps.chunked_matrix import ChunkedMatrix


@pytest.mark.parametrize("row_count", [1, 10, 11, 35])
@pytest.mark.parametrize("is_centered", [False, True])
@pytest.mark.parametrize("max_narrow_columns", [5, 6])
def test_chunked_matrix_at_chunk_boundaries_matches_numpy(
    monkeypatch, row_count, is_centered, max_narrow_columns
):
    monkeypatch.setattr(chunked_matrix, "MAX_NARROW_COLUMNS", max_narrow_columns)
    monkeypatch.setattr(chunked_matrix, "CHUNK_VALUES", 0)
    monkeypatch.setattr(chunked_matrix, "MIN_CHUNK_ROWS", 10)
    rng = np.random.default_rng(0)
    values, weights = rng.normal(3, 1, (row_count, 6)), rng.normal(size=(6, 2))
    center = values.mean(axis=0) if is_centered else None
    matrix, expected = (
        ChunkedMatrix(np.split(values.T, [1, 4]), center),
        values - values.mean(axis=0) * is_centered,
    )
    products, means = matrix.compute_moments()
    assert_allclose(products, expected.T @ expected / row_count, atol=1e-12)
    assert_allclose(means, expected.mean(axis=0), atol=1e-12)
    assert_allclose(matrix @ weights, expected @ weights, atol=1e-12)
    np.testing.assert_array_equal(matrix.to_array(), expected)
