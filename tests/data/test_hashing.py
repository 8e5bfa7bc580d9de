"""Row hashes of columns and tables."""

import datetime
import decimal

import numpy as np
import polars as pl
import pytest

from nearkin.data.hashing import compute_invariant_row_hashes, compute_row_hashes


@pytest.mark.parametrize(
    "values",
    [
        pl.Series(["", "a", "a\0", "abcdefgh", "abcdefghi", "é" * 40, None]),
        pl.Series(["x", "y", None], dtype=pl.Categorical),
        pl.Series([b"\xff", b"", None]),
        pl.Series([0.0, 1.0, -1.0, np.nan, None]),
        pl.Series([2**62, 2**62 + 1, -1, 0, None]),
        pl.Series([True, False, None]),
        pl.Series([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2), None]),
        pl.Series([decimal.Decimal("1.5"), decimal.Decimal("1.25")]),
        pl.Series([["a", "b"], ["b", "a"], ["ab"], [], [None], None]),
        pl.Series([[[1], [2]], [[1, 2]], [[]], []]),
        pl.Series([[1.0, 2.0], [2.0, 1.0], None], dtype=pl.Array(pl.Float32, 2)),
        pl.Series([["a"], ["b"]], dtype=pl.Array(pl.String, 1)),
        pl.Series([{"a": 1, "b": [2]}, {"a": 2, "b": [1]}, None]),
        pl.Series([{1, 2}, {3}, range(3)], dtype=pl.Object),
    ],
    ids=lambda values: str(values.dtype),
)
def test_compute_row_hashes_any_dtype_depends_only_on_value(values):
    hashes = compute_row_hashes(values.alias("*"))
    assert len(set(hashes.tolist())) == len(values)
    assert [compute_row_hashes(values[row : row + 1])[0] for row in range(len(values))] == hashes.tolist()
    assert compute_row_hashes(values[:0]).shape == (0,)


def test_compute_row_hashes_frame_matches_recorded_value():
    """A change here changes every model's folds."""
    frame = pl.DataFrame({"name": ["nearest neighbor"], "size": [-0.0], "tags": [[1, 2]]})
    assert compute_row_hashes(frame).tolist() == [0x57B75B66AE80A3EC]


@pytest.mark.parametrize("seed", range(20))
def test_compute_invariant_row_hashes_relabeling_and_units_change_nothing(seed):
    rng = np.random.default_rng(seed)
    level_counts = [2, 2, 5, 40, 40]
    categories = [rng.permutation(np.arange(60) % count) for count in level_counts]
    numbers = [rng.permutation(np.arange(60) % 3) for _ in range(2)]
    matrix, y = np.column_stack(categories + numbers) * 1.0, np.arange(60) % 2
    is_categorical = np.arange(7) < 5
    expected = compute_invariant_row_hashes(matrix, is_categorical, (), y, is_classification=True)
    assert len(np.unique(expected)) == len(np.unique(matrix, axis=0))

    recoded = [rng.permutation(count)[codes] for count, codes in zip(level_counts, categories, strict=True)]
    changed = np.column_stack([*recoded, numbers[0] * 2.54 + 7, numbers[1]])
    rows, columns = rng.permutation(60), rng.permutation(7)
    actual = compute_invariant_row_hashes(
        changed[rows][:, columns], is_categorical[columns], (), 1 - y[rows], is_classification=True
    )
    np.testing.assert_array_equal(np.sort(actual), np.sort(expected))
