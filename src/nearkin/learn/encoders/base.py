"""The interface of an encoder."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from nearkin.columns import Schema
from nearkin.data import Dataset
from nearkin.data.conversion import ItemValues
from nearkin.distances import Metric
from nearkin.distances.composite import CompositeItems
from nearkin.learn.base_model.link import Link

SEARCH_BUDGET_NANOSECONDS = 4e9
SLOW_PAIR_NANOSECONDS = 200
MIN_LIMITED_QUERIES, MAX_LIMITED_NEIGHBORS = 400, 30


class Embedding(NamedTuple):
    """Rows as items for an `Index`, with the base model's scores if the encoder has one."""

    points: ItemValues | CompositeItems
    scores: np.ndarray | None = None


class Encoder[FeaturesT = Any](ABC):
    """Encodes rows, so that `Index(encoder.encode_table(data).points, encoder.metric)` searches them.

    Each encoder has its own type of features. Callers only count, hash and select their rows.
    """

    schema: Schema | None
    metric: Metric

    @property
    def link(self) -> Link | None:
        """The link of the base model, if there is one."""
        return None

    @property
    def metric_description(self) -> str:
        """The distance in a few words, for `settings_`."""
        return self.metric.name

    @property
    def pair_cost(self) -> float:
        """The approximate nanoseconds that the structured columns take for one pair of rows."""
        return 0.0

    @property
    @abstractmethod
    def column_names(self) -> tuple[str, ...]:
        """The names of the columns that `compute_column_distances` returns."""

    @abstractmethod
    def extract_features(self, data: Dataset, thread_count: int = 1) -> FeaturesT:
        """Convert rows as the training rows were converted."""

    @abstractmethod
    def embed_rows(self, features: FeaturesT, thread_count: int = 1) -> Embedding:
        """Compute the points that `metric` compares."""

    @abstractmethod
    def compute_column_distances(self, first: FeaturesT, second: FeaturesT) -> np.ndarray:
        """Return each column's contribution to the distance between corresponding rows."""

    def encode_table(self, data: Dataset, thread_count: int = 1) -> Embedding:
        return self.embed_rows(self.extract_features(data, thread_count), thread_count)

    def compute_importances(self, first: FeaturesT, second: FeaturesT) -> np.ndarray:
        """Return each column's unnormalized importance, from pairs of random rows."""
        distances = self.compute_column_distances(first, second)
        return (distances / len(distances)).sum(axis=0)  # Dividing first prevents an overflow.

    def mark_missing_values(self, features: FeaturesT) -> np.ndarray | None:
        """Mark what each row lacks and `build_masked_metric` can leave out. None means nothing."""
        return None

    def build_masked_metric(self, mask: np.ndarray) -> Metric:
        """Return `metric` without what `mask`, a row of `mark_missing_values`, marks."""
        return self.metric

    def flag_out_of_range(self, features: FeaturesT) -> np.ndarray | bool:
        """Return a mask of the rows that lie far outside the training data in ways the metric may miss."""
        return False

    def extrapolate_trends(self, features: FeaturesT) -> np.ndarray | float:
        """Return how far the targets may fall and rise, in the rows with a number outside its training range.

        The result broadcasts to the shape (2, row_count, target_count).
        """
        return 0.0

    def limit_search_budget(self, row_count: int, query_count: int, neighbor_count: int) -> tuple[int, int]:
        """Lower `query_count` and `neighbor_count` of an optional search, if the metric is as slow as DTW."""
        affordable_count = int(SEARCH_BUDGET_NANOSECONDS / (1 + row_count * self.pair_cost))
        if affordable_count >= query_count or self.pair_cost < SLOW_PAIR_NANOSECONDS:
            return query_count, neighbor_count
        return (
            min(query_count, max(MIN_LIMITED_QUERIES, affordable_count)),
            min(neighbor_count, MAX_LIMITED_NEIGHBORS),
        )
