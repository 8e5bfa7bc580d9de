"""The interface of a feature extractor."""

from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

lazy from nearkin.distances.ragged import RaggedArray

MAX_SCALED_VALUE = 1e6  # Sums of squares then fit float32.
MAX_GRAM_SIZE = (
    3072  # A dense block has at most this many rows or features, since a fit is cubic in the fewer.
)

type FeatureRows = np.ndarray | csr_array  # float32, with a row for each value
type TermBlocks = list[
    list[RaggedArray]
]  # Each array has every row's term keys. A block is normalized as one.


class FeatureSource(Protocol):
    """The methods of a structured kind that extractors call."""

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks: ...

    def extract_coordinates(self, values: pl.Series) -> np.ndarray: ...


class FeatureExtractor(Protocol):
    """Converts a column's non-null normalized values to features."""

    def extract_features(
        self, source: FeatureSource, values: pl.Series, thread_count: int
    ) -> FeatureRows: ...


class FeatureBudget(NamedTuple):
    """The limits within which an extractor is fitted."""

    max_term_count: int
    thread_count: int


class FittedFeatures(NamedTuple):
    """An extractor, with the features of as many leading training values as a model can afford."""

    extractor: FeatureExtractor
    features: FeatureRows
    core_feature_count: int | None = (
        None  # if a model should also be tried on only this many leading features
    )
