"""Diagnose whether nearest neighbors are meaningful in a table: contrast, intrinsic dimension and hubness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.columns import Column, Schema
from nearkin.data import Table
from nearkin.prepare.column_distances import ColumnDistances, sample_rows_by_content

NEIGHBOR_COUNT = 10
MIN_ROWS, MAX_ROWS = 30, 1000
MAX_EXPENSIVE_ROWS = 400  # with structured columns, or more than MAX_CHEAP_COLUMNS
MAX_CHEAP_COLUMNS = 300
MIN_CONTRAST, MAX_DIMENSION, MAX_HUBNESS = 0.6, 20, 2.5  # Values beyond these get advice.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class NearnessDiagnostics:
    """Measures of whether nearest neighbors are meaningful in a table, with all columns weighted equally.

    `advice` warns of a contrast below 0.6, a dimension above 20 or a hubness above 2.5. These are rules of
    thumb: a learned metric often does well despite them, so check with `nearkin.evaluate`.

    Attributes
    ----------
    rows : int
        The number of distinct rows sampled: up to 1,000, or 400 for a structured or very wide table.
    contrast : float
        Six standard deviations of a row's distances to the others, divided by their mean.
    dimension : float or None
        The local intrinsic dimension, by Levina and Bickel's estimator. None if the nearest rows all tie.
    hubness : float
        The skewness of how often each row is among the ten nearest neighbors of the others.
    is_sparse : bool
        Whether there are texts or sets. Most of those share no token, so low contrast is expected.
    """

    rows: int
    contrast: float
    dimension: float | None
    hubness: float
    is_sparse: bool = False

    @classmethod
    def from_table(
        cls, columns: Sequence[Column], table: Table, encoded: Mapping[Column, np.ndarray]
    ) -> Self | None:
        """Measure the `columns` of `table`, whose scalar ones are in `encoded`. None if rows are too few."""
        if not columns or len(table) < MIN_ROWS:
            return None
        schema, table = Schema(tuple(columns)), table.select_columns([column.name for column in columns])
        matrix = np.array([encoded[column] for column in schema.scalar_columns]).reshape(-1, len(table)).T
        is_expensive = schema.structured_columns or len(columns) > MAX_CHEAP_COLUMNS
        max_count = MAX_EXPENSIVE_ROWS if is_expensive else MAX_ROWS
        rows = sample_rows_by_content(schema, table, max_count, matrix=matrix, distinct=True)
        if len(rows) < MIN_ROWS:
            return None
        column_distances = ColumnDistances(schema, table.select_rows(rows), len(rows), matrix[rows])
        distances = np.sqrt(column_distances.compute_total())
        return cls.from_distances(distances, any(column.traits.has_sparse_features for column in columns))

    @classmethod
    def from_distances(cls, distances: np.ndarray, is_sparse: bool = False) -> Self | None:
        """Measure a square distance matrix. Return None if a row is at distance 0 from all others."""
        row_count = len(distances)
        off_diagonal = distances[~np.eye(row_count, dtype=bool)].reshape(row_count, -1)
        if not off_diagonal.any(axis=1).all():
            return None
        neighbor_distances = np.sort(off_diagonal, axis=1)[:, :NEIGHBOR_COUNT]
        return cls(
            row_count,
            float(np.mean(compute_contrast(off_diagonal))),
            _estimate_dimension(neighbor_distances),
            _compute_hubness(distances, neighbor_distances[:, -1:]),
            is_sparse,
        )

    @property
    def advice(self) -> list[str]:
        """A summary sentence with the values, and then a recommendation for each problem."""
        dimension = "" if self.dimension is None else f", intrinsic dimension about {self.dimension:.0f}"
        values = f"contrast {self.contrast:.2f}{dimension}, hubness {self.hubness:.1f}"
        recommendations = []
        if self.contrast < MIN_CONTRAST and not self.is_sparse:
            recommendations.append(
                "Most rows are about equally far apart. Drop the irrelevant columns, or give a target, from "
                "which a fit learns the column weights."
            )
        if (self.dimension or 0) > MAX_DIMENSION:
            recommendations.append(
                "The intrinsic dimension is high, so even the nearest rows differ substantially. More rows "
                "help, and so may fewer columns: try --reduce (in Python, reduce=)."
            )
        if self.hubness > MAX_HUBNESS:
            recommendations.append(
                "A few rows are neighbors of very many others, and influence many predictions. Check their "
                "labels, or try --reduce or --metric cosine (in Python, reduce= or metric=)."
            )
        summary = "Near rows stand out clearly from far ones"
        if recommendations:
            summary = "Nearest neighbors may be unreliable"
        elif self.contrast < MIN_CONTRAST:
            summary = "Only the nearest few rows stand out, as is usual with texts and sets"
        return [f"{summary} ({values}).", *recommendations]


def compute_contrast(distances: np.ndarray) -> np.ndarray:
    """Return six standard deviations divided by the mean, along the last axis of `distances`.

    For Manhattan distances from a corner of a d-dimensional cube to uniform points, this is sqrt(12 / d).
    """
    return 6 * distances.std(axis=-1) / distances.mean(axis=-1)


def _estimate_dimension(neighbor_distances: np.ndarray) -> float | None:
    """Return the maximum-likelihood estimate of Levina and Bickel."""
    positive = neighbor_distances[neighbor_distances[:, 0] > 0]
    mean_log_ratio = np.log(positive[:, -1:] / positive[:, :-1]).mean() if len(positive) else 0
    return float(1 / mean_log_ratio) if mean_log_ratio > TOLERANCE else None


def _compute_hubness(distances: np.ndarray, kth_distances: np.ndarray) -> float:
    """Rows tied at the k-th distance share the remaining slots, or the first of them would seem a hub."""
    distances = distances + np.diag(np.full(len(distances), np.inf))
    is_nearer = distances < kth_distances * (1 - TOLERANCE)
    is_tied = np.abs(distances - kth_distances) <= kth_distances * TOLERANCE
    tied_fractions = (NEIGHBOR_COUNT - is_nearer.sum(axis=1)) / is_tied.sum(axis=1)
    centered_occurrences = is_nearer.sum(axis=0) + tied_fractions @ is_tied - NEIGHBOR_COUNT
    deviation = centered_occurrences.std()
    return float(np.mean(centered_occurrences**3) / deviation**3) if deviation > TOLERANCE else 0.0
