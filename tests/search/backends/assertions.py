"""Helpers to assert that a back end returns exactly what an in-memory index does."""

import numpy as np


def make_integer_grid(row_count, column_count=4, seed=0):
    """Return rows of small integers, so that most neighbors tie."""
    return np.random.default_rng(seed).integers(-2, 3, (row_count, column_count)).astype(np.float32)


def assert_results_equal(actual, expected):
    """Compare two sequences of search outputs, each of which has an array for each query."""
    for actual_output, expected_output in zip(actual, expected, strict=True):
        assert len(actual_output) == len(expected_output)
        for actual_values, expected_values in zip(actual_output, expected_output, strict=True):
            assert actual_values.dtype == expected_values.dtype
            np.testing.assert_array_equal(actual_values, expected_values)


def run_all_searches(index, queries):
    """Return the outputs of each kind of search, before and after rows are added to `index` and removed."""
    row_count = len(index)
    mask = np.isin(np.arange(row_count), [3, row_count - 2, row_count - 1])  # leaves blocks with under k rows
    outputs = [
        *index.search(queries, 5),
        *index.search(queries, row_count),
        *index.search(queries, 3, where=mask),
        *index.search(k=2, where=mask),
        *index.search(k=row_count - 1),
        *index.within(queries, np.linspace(0, 2, len(queries))),
    ]
    index.add(queries[:2].astype(np.float64) / 3)
    index.add(queries)
    index.remove(np.r_[: row_count // 2, row_count])
    return [*outputs, *index.search(queries, 6), *index.search(k=3), *index.within(radius=1)]
