"""Distances between the rows of a small sample, column by column, with all columns weighted equally."""

import numpy as np
lazy from scipy.spatial.distance import cdist

from nearkin.arrays.hashing import combine_hashes, shuffle_by_content
from nearkin.columns import Schema
from nearkin.data import Table
from nearkin.data.hashing import compute_invariant_row_hashes
from nearkin.validation.targets import WeightedTargets, hash_targets
lazy from nearkin.columns.structured_parts import StructuredParts

MISSING_CODE = -2  # A missing category is a category of its own. -1 is an unseen one.
MIN_RELATIVE_DEVIATION = 1 / 6  # of a column's range, so that a rare flag cannot outweigh all other columns


def sample_rows_by_content(
    schema: Schema,
    table: Table,
    max_count: int,
    *,
    matrix: np.ndarray | None = None,
    distinct: bool = False,
    targets: np.ndarray | None = None,
    is_classification: bool = False,
) -> np.ndarray:
    """Return the indices of up to `max_count` random rows, independently of row order, names and units.

    `table` holds `schema.used_columns`. Pass `matrix` if `schema.encode_matrix(table)` is already computed.
    With `distinct`, only the first of equal rows can be sampled.
    """
    row_hashes = compute_invariant_row_hashes(
        schema.encode_matrix(table, warn=False) if matrix is None else matrix,
        [column.traits.is_unordered for column in schema.scalar_columns],
        [table.get_column(column.name).values for column in schema.structured_columns],
        targets,
        is_classification,
    )
    if targets is not None:  # Equal rows with different targets must not be ordered by position.
        row_hashes = combine_hashes(
            row_hashes, hash_targets(row_hashes, WeightedTargets.from_unweighted(targets, is_classification))
        )
    return shuffle_by_content(row_hashes, distinct=distinct)[:max_count]


class ColumnDistances:
    """Squared distances from the first `query_count` rows of a table to all of its rows.

    A number counts in standard deviations, a category mismatch as 1, and a structured column in units of its
    mean distance. `parts` lists the columns that are measured together, such as a latitude and a longitude.
    """

    def __init__(
        self, schema: Schema, table: Table, query_count: int, matrix: np.ndarray | None = None
    ) -> None:
        """`matrix` is `schema.encode_matrix(table)`, if that is already computed. It is overwritten."""
        self._query_count = min(query_count, len(table))
        shape = (self._query_count, len(table))
        self._is_nominal = np.array([column.traits.is_nominal for column in schema.scalar_columns], bool)
        self._matrix = schema.encode_matrix(table) if matrix is None else matrix
        for values, is_nominal in zip(self._matrix.T, self._is_nominal, strict=True):
            values[:] = np.nan_to_num(values, nan=MISSING_CODE) if is_nominal else _standardize_values(values)
        self.parts: list[tuple[str, ...]] = [(column.name,) for column in schema.scalar_columns]
        self._structured_squares = np.empty((0, *shape), np.float32)
        if schema.structured_columns:
            structured, items = StructuredParts.fit(schema, table)
            query_indices, row_indices = np.indices(shape).reshape(2, -1)
            distances = structured.compute_part_distances(items, query_indices, items, row_indices)
            self._structured_squares = (distances.T**2).reshape(-1, *shape)
            self.parts += [part.columns for part in structured.parts]

    def compute_part(self, part: int) -> np.ndarray:
        """Return the squared distances in `parts[part]`, as a new float32 array."""
        if part >= len(self._is_nominal):
            return self._structured_squares[part - len(self._is_nominal)].astype(np.float32)
        values = self._matrix[:, part].astype(np.float32)
        queries = values[: self._query_count, None]
        return (
            (queries != values).astype(np.float32) if self._is_nominal[part] else np.square(queries - values)
        )

    def compute_total(self) -> np.ndarray:
        """Return the sum of the squared distances over all parts."""
        total = self._structured_squares.sum(axis=0, dtype=np.float64)
        if (codes := self._matrix.compress(self._is_nominal, axis=1)).size:
            total += cdist(codes[: self._query_count], codes, "hamming") * codes.shape[1]
        if (numbers := self._matrix.compress(~self._is_nominal, axis=1)).size:
            total += cdist(numbers[: self._query_count], numbers, "sqeuclidean")
        return total


def _standardize_values(values: np.ndarray) -> np.ndarray:
    """Replace missing values with the median, and divide by the standard deviation."""
    is_finite = np.isfinite(values)
    if not len(finite := values[is_finite]):
        return np.zeros(len(values))
    normalized = (np.where(is_finite, values, np.median(finite)) - finite.min()) / (np.ptp(finite) or 1)
    return normalized / max(normalized.std(), MIN_RELATIVE_DEVIATION)
