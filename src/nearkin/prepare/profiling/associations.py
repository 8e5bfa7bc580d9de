"""Find strongly associated pairs of columns, each by the measure that suits its two kinds."""

from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from nearkin.columns import Column

MIN_STRENGTH = 0.7
MIN_ROWS, MAX_ROWS = 10, 20_000
MAX_ORDERED_COLUMNS, MAX_UNORDERED_COLUMNS = 1000, 100
MAX_LEVELS = 200
MAX_ASSOCIATIONS = 100

type EncodedColumns = Mapping[Column, np.ndarray]


class Association(NamedTuple):
    """Two columns with an association of at least 0.7.

    A profile lists up to 100 pairs. It examines up to 20,000 random rows, 1,000 ordered columns, and 100
    other columns of at most 200 levels.

    Attributes
    ----------
    first, second : str
        The names of the columns.
    measure : str
        The Pearson correlation for numbers, the rank correlation if a column is ordinal, Cramér's V for
        categories, or the correlation ratio for a category and a number. The last two are corrected for the
        number of levels.
    strength : float
        Its value, from -1 to 1. It is negative if one column decreases as the other increases.
    """

    first: str
    second: str
    measure: str
    strength: float


def find_associations(encoded: EncodedColumns) -> tuple[list[Association], int]:
    """Return the strong associations, strongest first, and the number of columns beyond the limits."""
    row_count = len(next(iter(encoded.values()), ()))
    rng = np.random.default_rng(0)
    rows = rng.choice(row_count, MAX_ROWS, replace=False) if row_count > MAX_ROWS else slice(None)
    eligible = [column for column in encoded if len(column.levels) <= MAX_LEVELS]
    ordered = [column for column in eligible if not column.traits.is_unordered][:MAX_ORDERED_COLUMNS]
    unordered = [column for column in eligible if column.traits.is_unordered][:MAX_UNORDERED_COLUMNS]
    sample = {column: encoded[column][rows] for column in (*ordered, *unordered)}
    pairs = [
        *_screen_ordered_pairs(ordered, sample),
        *combinations(unordered, 2),
        *product(unordered, ordered),
    ]
    measured = (_measure_association(first, second, sample[first], sample[second]) for first, second in pairs)
    strong = [
        association for association in measured if association and abs(association.strength) >= MIN_STRENGTH
    ]
    strong.sort(key=lambda association: -abs(association.strength))
    return strong[:MAX_ASSOCIATIONS], len(eligible) - len(sample)


def _screen_ordered_pairs(columns: list[Column], sample: EncodedColumns) -> Iterator[tuple[Column, Column]]:
    """Yield the pairs worth measuring exactly, by a float32 estimate of all pairwise correlations."""
    if len(columns) < 2:
        return
    values = np.array(
        [
            _normalize_values(_rank_values(sample[column]) if column.levels else sample[column])
            for column in columns
        ],
        np.float32,
    )
    is_present = (~np.isnan(values)).astype(np.float32)
    values = np.nan_to_num(values)
    # At [i, j], sums over the rows in which both columns i and j have a value.
    counts, sums = np.maximum(is_present @ is_present.T, 1), values @ is_present.T
    squares = (values * values) @ is_present.T - sums**2 / counts
    with np.errstate(all="ignore"):
        products = values @ values.T - sums * sums.T / counts
        magnitudes = np.nan_to_num(np.abs(products) / np.sqrt(squares * squares.T))
    # With an ordinal column, the exact measure ranks the other column too, so it may be much larger.
    is_ordinal = np.array([bool(column.levels) for column in columns])
    thresholds = np.where(is_ordinal | is_ordinal[:, None], 0.2, MIN_STRENGTH - 0.01)
    first, second = np.nonzero(np.triu(magnitudes >= thresholds, 1))
    for index in np.argsort(-magnitudes[first, second], kind="stable")[: 5 * MAX_ASSOCIATIONS]:
        yield columns[first[index]], columns[second[index]]


def _measure_association(first: Column, second: Column, x: np.ndarray, y: np.ndarray) -> Association | None:
    """Return None if the values are too few or constant. If only one column is unordered, it is `first`."""
    is_complete = ~(np.isnan(x) | np.isnan(y))
    x, y = x[is_complete], y[is_complete]
    if len(x) < max(MIN_ROWS, 3 * len(first.levels), 3 * len(second.levels)):
        return None
    if x.min() == x.max() or y.min() == y.max():
        return None
    if first.traits.is_unordered and second.levels:
        measure, strength = "chi-squared (Cramér's V)", _compute_cramers_v(x, y)
    elif first.traits.is_unordered:
        measure, strength = "correlation ratio", _compute_correlation_ratio(x, _normalize_values(y))
    elif first.levels or second.levels:
        measure, strength = "rank correlation", _compute_correlation(_rank_values(x), _rank_values(y))
    else:
        measure, strength = "Pearson correlation", _compute_correlation(x, y)
    return Association(first.name, second.name, measure, strength)


def _compute_correlation(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.corrcoef(_normalize_values(x), _normalize_values(y))[0, 1])


def _compute_cramers_v(x: np.ndarray, y: np.ndarray) -> float:
    """Apply Bergsma's bias correction, since columns with many levels would seem associated by chance."""
    row_count, shape = len(x), (int(x.max()) + 1, int(y.max()) + 1)
    counts = np.bincount((x * shape[1] + y).astype(np.int64), minlength=shape[0] * shape[1]).reshape(shape)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    phi_squared = (counts**2 / np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() - 1
    degrees_of_freedom = np.array(counts.shape) - 1
    max_phi_squared = (degrees_of_freedom - degrees_of_freedom**2 / (row_count - 1)).min()
    if max_phi_squared <= 0:
        return 0.0
    bias = degrees_of_freedom.prod() / (row_count - 1)
    return float(np.sqrt(np.clip((phi_squared - bias) / max_phi_squared, 0, 1)))


def _compute_correlation_ratio(codes: np.ndarray, centered_values: np.ndarray) -> float:
    """Return the root of the variance fraction that the categories explain, adjusted for their count."""
    groups = codes.astype(np.int64)
    group_sizes = np.bincount(groups)
    degrees_of_freedom = len(codes) - np.count_nonzero(group_sizes)
    if not degrees_of_freedom:
        return 0.0
    total_squares = np.square(centered_values).sum()
    between_squares = (np.bincount(groups, centered_values) ** 2 / np.maximum(group_sizes, 1)).sum()
    unexplained = (total_squares - between_squares) / total_squares * (len(codes) - 1) / degrees_of_freedom
    return float(np.sqrt(np.clip(1 - unexplained, 0, 1)))


def _normalize_values(values: np.ndarray) -> np.ndarray:
    """Center `values` and scale them to [-1, 1], so that squares neither overflow nor cancel."""
    if np.isnan(values).all():
        return values
    values = values / (np.nanmax(np.abs(values)) or 1)
    values = values - np.nanmean(values)
    return values / (np.nanmax(np.abs(values)) or 1)


def _rank_values(values: np.ndarray) -> np.ndarray:
    """Equal values get the mean of their ranks, and NaN stays NaN."""
    sorted_values = np.sort(values)
    ranks = (sorted_values.searchsorted(values) + sorted_values.searchsorted(values, "right")) / 2
    return np.where(np.isnan(values), np.nan, ranks)
