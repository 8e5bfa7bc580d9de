"""The numbers of a vector or an image, as features."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.columns.features.base import MAX_GRAM_SIZE, MAX_SCALED_VALUE, FeatureSource, FittedFeatures

SAMPLE_SIZE = 1000
MAX_GRAM_PRODUCTS = 2e10  # rows times the square of the features


@dataclass(frozen=True, eq=False)
class CoordinateExtractor:
    """`features = (coordinates - centers) / scale`. The coordinates share a unit, and so a scale."""

    centers: np.ndarray
    scale: float

    def extract_features(self, source: FeatureSource, values: pl.Series, thread_count: int) -> np.ndarray:
        scaled = (source.extract_coordinates(values) - self.centers) / self.scale
        return scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=scaled).astype(np.float32)


def fit_coordinate_features(source: FeatureSource, values: pl.Series) -> FittedFeatures:
    """`values` must be shuffled."""
    sample = source.extract_coordinates(values.head(SAMPLE_SIZE)).astype(np.float64)
    extractor = CoordinateExtractor(sample.mean(axis=0), float(np.ptp(sample, axis=0).max()) or 1.0)
    row_count = max(MAX_GRAM_SIZE, int(MAX_GRAM_PRODUCTS / sample.shape[1] ** 2))
    return FittedFeatures(extractor, extractor.extract_features(source, values.head(row_count), 1))
