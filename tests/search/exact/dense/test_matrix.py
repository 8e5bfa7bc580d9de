"""The matrix kernel returns the bits of the NumPy definition, at the edges of its tiles and blocks."""

import numpy as np
import pytest

import nearkin as nk
from tests.methods import force_method


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "weighted"])
@pytest.mark.parametrize(
    ("query_count", "row_count", "column_count"), [(3, 7, 33), (71, 150, 389), (6, 4001, 7)]
)
def test_pairwise_across_tiles_and_blocks_matches_numpy_bit_for_bit(
    metric, query_count, row_count, column_count
):
    rng = np.random.default_rng(0)
    queries, items = rng.normal(size=(query_count, column_count)), rng.normal(size=(row_count, column_count))
    items[-1] = queries[0]
    metric = nk.Manhattan(rng.random(column_count)) if metric == "weighted" else metric
    matrices = []
    for method in ("numpy", "direct"):
        with force_method(method):
            matrices.append(nk.pairwise(queries, items, metric, n_jobs=1))
    np.testing.assert_array_equal(*matrices)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_pairwise_of_rows_with_themselves_equals_the_unmirrored_matrix(metric):
    rows = np.random.default_rng(0).normal(size=(1101, 130))
    with force_method("direct"):
        actual = nk.pairwise(rows, metric=metric, n_jobs=3)
        np.testing.assert_array_equal(actual, nk.pairwise(rows.copy(), rows, metric))
