"""The summary statistics that are meaningful for each kind of column. Their names are keys of the profile."""

import numpy as np
import polars as pl

from nearkin.columns import Column
from nearkin.data import TableColumn
from nearkin.data.column_names import rename_series
from nearkin.data.parsing.cells import TEMPORAL_DTYPES

PERCENTILES = {"min": 0, "p25": 25, "median": 50, "p75": 75, "max": 100}

type Statistics = dict[str, int | float | str]  # Labels and dates are text.


def summarize_scalar_column(column: Column, encoded: np.ndarray) -> Statistics:
    """Return the statistics that the column's level of measurement (nominal to ratio) permits."""
    values = encoded[~np.isnan(encoded)]
    if not len(values):
        return {}
    if column.levels:
        statistics = _summarize_categories(column, values)
        return (
            statistics | _compute_level_percentiles(column, values) if column.traits.is_ranked else statistics
        )
    values = np.sort(values)
    mean, deviation = _compute_mean_and_deviation(values)
    statistics = {
        "distinct": 1 + int(np.count_nonzero(values[1:] != values[:-1])),
        **_compute_percentiles(column, values),
        "mean": _decode_numbers(column, np.array([mean]))[0],
        "deviation": deviation,
    }
    if column.traits.has_true_zero and column.dtype not in TEMPORAL_DTYPES:
        if mean > 0:
            statistics["variation"] = deviation / mean
        if values[0] > 0:  # One zero would make both means zero.
            statistics["geometric_mean"] = float(np.exp(np.log(values).mean()))
            statistics["harmonic_mean"] = float(values[0] / (values[0] / values).mean())
    return statistics


def summarize_structured_column(column: Column, cells: TableColumn) -> Statistics:
    """Return the distinct count and the sizes of the values, or the statistics of a numeric coordinate."""
    values, kind = column.parse_cells(cells).values.drop_nulls(), column.structured_kind
    if not len(values) or values.dtype.is_numeric():
        return summarize_scalar_column(column, values.cast(pl.Float64).to_numpy())
    statistics: Statistics = {"distinct": values.n_unique()}
    if kind.has_variable_size:
        normalized = kind.normalize_values(rename_series(values, column.name), **column.options)
        if len(sizes := kind.compute_sizes(normalized).drop_nulls().to_numpy()):
            statistics |= {
                "smallest": int(sizes.min()),
                "mean_size": float(sizes.mean()),
                "largest": int(sizes.max()),
            }
    return statistics


def count_duplicate_rows(columns: list[pl.Series]) -> int:
    """Return the number of rows that equal an earlier row in all `columns` that Polars can compare."""
    frame = pl.DataFrame(
        {str(index): cells for index, cells in enumerate(columns) if cells.dtype != pl.Object}
    )
    return frame.height - frame.n_unique() if frame.width else 0


def _summarize_categories(column: Column, codes: np.ndarray) -> Statistics:
    frequencies = np.bincount(codes.astype(np.int64)) / len(codes)
    nonzero_frequencies = frequencies[frequencies > 0]
    return {
        "distinct": len(nonzero_frequencies),
        "mode": column.levels[frequencies.argmax()],
        "mode_share": float(frequencies.max()),
        "entropy": float(nonzero_frequencies @ np.log2(1 / nonzero_frequencies)),
    }


def _compute_level_percentiles(column: Column, ranks: np.ndarray) -> Statistics:
    """Levels cannot be interpolated, so each percentile is an observed level."""
    percentiles = np.percentile(ranks, list(PERCENTILES.values()), method="inverted_cdf")
    return {name: column.levels[int(rank)] for name, rank in zip(PERCENTILES, percentiles, strict=True)}


def _compute_percentiles(column: Column, sorted_values: np.ndarray) -> Statistics:
    positions = np.array(list(PERCENTILES.values())) / 100 * (len(sorted_values) - 1)
    lower, upper = (
        sorted_values[np.floor(positions).astype(int)],
        sorted_values[np.ceil(positions).astype(int)],
    )
    percentiles = lower + (upper - lower) * (positions % 1)
    return dict(zip(PERCENTILES, _decode_numbers(column, percentiles), strict=True))


def _compute_mean_and_deviation(sorted_values: np.ndarray) -> tuple[float, float]:
    """Return the mean and sample standard deviation. Scaling by a power of two prevents overflow."""
    exponent = np.frexp(max(-sorted_values[0], sorted_values[-1]))[1]
    scaled = np.ldexp(sorted_values, -exponent)
    deviation = scaled.std(ddof=1) if len(scaled) > 1 else 0.0
    return float(np.ldexp(scaled.mean(), exponent)), float(np.ldexp(deviation, exponent))


def _decode_numbers(column: Column, numbers: np.ndarray) -> list[float] | list[str]:
    if column.dtype not in TEMPORAL_DTYPES:
        return numbers.tolist()
    return [str(value) for value in column.decode_values(numbers).alias("")]
