"""Numerically difficult rows. Each transform changes Gaussian rows in one way."""

import numpy as np


def _replace_first_column(rows, values):
    return np.column_stack([values, rows[:, 1:]])


ROW_TRANSFORMS = {
    "gaussian": lambda rows, rng: rows,
    "offset": lambda rows, rng: rows + 1.7e9,
    "huge": lambda rows, rng: rows * 1e200,
    "tiny": lambda rows, rng: rows * 1e-200,
    "one large column": lambda rows, rng: _replace_first_column(
        rows, 1e6 + rng.integers(5, size=len(rows)) * 1e3
    ),
    "mixed scales": lambda rows, rng: rows * 10.0 ** rng.integers(-30, 30, (len(rows), 1)),
    "heavy tails": lambda rows, rng: rng.standard_cauchy(rows.shape),
    "outliers": lambda rows, rng: np.where(rng.random(rows.shape) < 1e-3, 1e25, rows),
    "clusters": lambda rows, rng: 1e-4 * rows + 100 * rows[rng.integers(4, size=len(rows))],
    "duplicates": lambda rows, rng: rows[rng.integers(40, size=len(rows))],
    "constant": lambda rows, rng: 0 * rows + 3,
    "grid": lambda rows, rng: np.rint(rows),
    "signs": lambda rows, rng: np.sign(rows),
    "sorted": lambda rows, rng: np.cumsum(np.abs(rows), axis=0),
}


def make_hard_rows(kind, row_count, column_count, query_count=20):
    """Return items and queries. Half of the queries are among the items."""
    rng = np.random.default_rng(row_count + column_count)
    rows = ROW_TRANSFORMS[kind](rng.standard_normal((row_count + query_count // 2, column_count)), rng)
    return rows[:row_count], rows[-query_count:]
