"""A fitted linear model of one block of a column's features."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.arrays.rows import is_sparse
from nearkin.columns.features.base import FeatureExtractor, FeatureRows, FeatureSource

BLOCK_ROW_COUNT = 1024


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """`scores = features @ coefficients + intercept`. A missing value has scores of 0."""

    part_index: int
    extractor: FeatureExtractor
    coefficients: np.ndarray
    intercept: np.ndarray

    def score_values(self, source: FeatureSource, values: pl.Series, thread_count: int) -> np.ndarray:
        """Return the float32 scores of normalized `values`."""
        scores = np.zeros((len(values), len(self.intercept)), np.float32)
        rows = np.arange(len(values))
        if values.has_nulls():
            rows, values = rows[values.is_not_null().to_numpy()], values.drop_nulls()
        for start in range(0, len(rows), BLOCK_ROW_COUNT):
            features = self.extractor.extract_features(
                source, values.slice(start, BLOCK_ROW_COUNT), thread_count
            )
            scores[rows[start : start + BLOCK_ROW_COUNT]] = self.score_features(features)
        return scores

    def score_features(self, features: FeatureRows) -> np.ndarray:
        """Avoid BLAS, whose rounding of a row depends on the other rows."""
        if is_sparse(features):
            return features @ self.coefficients + self.intercept
        coefficients = np.ascontiguousarray(self.coefficients.T)
        return np.einsum("rf,sf->rs", np.ascontiguousarray(features), coefficients) + self.intercept
