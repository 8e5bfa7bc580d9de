"""Small searches of one index share a prefilter, which must follow its rows."""

import numpy as np

from tests.methods import force_method
from tests.oracle import assert_nearest, compute_cosine, compute_distance_matrix


def test_search_repeated_around_an_addition_matches_the_oracle():
    rows = np.random.default_rng(0).standard_normal((2003, 64))
    queries = rows[2000:] + 0.01
    with force_method("numpy") as make_index:
        index = make_index(rows[:2000], "cosine")
        for row_count in (2000, 2003):
            expected = compute_distance_matrix(queries, rows[:row_count], compute_cosine)
            for row in range(len(queries)):
                assert_nearest(index.search(queries[row : row + 1], 5), expected[row : row + 1], atol=1e-12)
            index.add(rows[2000:])
