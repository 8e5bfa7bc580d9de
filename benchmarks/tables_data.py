"""Synthetic tables. Polars is imported locally, so that the cases can be listed on a GPU host without it."""

import numpy as np


def make_labeled_table(row_count, seed):
    """Return twelve numeric and eight categorical columns, with missing values, interactions and noise."""
    import polars as pl

    rng = np.random.default_rng(seed)
    x = rng.standard_normal((12, row_count))
    codes = [rng.integers(level_count, size=row_count) for level_count in (2, 3, 4, 5, 8, 12, 30, 100)]
    logits = x[0] + np.sin(2 * x[1]) + x[2] * x[3] + 0.5 * x[4] * codes[0] + 0.3 * x[5:9].sum(axis=0)
    logits += np.cos(codes[3]) + 0.5 * np.sin(codes[6])
    x[4] = np.exp(x[4])
    x[5] = np.rint(40 + 10 * x[5])
    x[6] = np.where(rng.random(row_count) < 0.1, np.nan, x[6])
    columns = {f"amount{j}": pl.Series(values.round(3), nan_to_null=True) for j, values in enumerate(x)}
    columns |= {f"sort{j}": "kind " + pl.Series(values).cast(pl.String) for j, values in enumerate(codes)}
    return pl.DataFrame(columns | {"outcome": np.where(logits > rng.logistic(size=row_count), "yes", "no")})


def make_mixed_table(row_count):
    """Return eight float, five integer and five categorical columns, a date and a flag."""
    import polars as pl

    rng = np.random.default_rng(0)
    columns = {f"amount{i}": (rng.normal(size=row_count) * 10 ** (i % 3)).round(4) for i in range(8)}
    columns |= {f"count{i}": rng.integers(0, 10 ** (i + 1), row_count) for i in range(5)}
    for i, level_count in enumerate([3, 13, 23, 50, 1000]):
        labels = pl.Series([f"level {level}" for level in range(level_count)])
        columns[f"category{i}"] = labels.gather(rng.integers(0, level_count, row_count))
    columns["day"] = pl.Series(rng.integers(15_000, 20_000, row_count), dtype=pl.Int32).cast(pl.Date)
    columns["paid"] = pl.Series(["yes", "no"]).gather(rng.integers(0, 2, row_count))
    incomplete_columns = ["amount0", "amount1", "count0", "category0"]
    return pl.DataFrame(columns).with_columns(
        pl.when(pl.Series(rng.random(row_count) > 0.05)).then(name).alias(name) for name in incomplete_columns
    )
