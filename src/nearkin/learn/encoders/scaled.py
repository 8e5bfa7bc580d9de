"""What the encoders of `metric="auto"` have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.columns import Schema
from nearkin.columns.cycles import MAX_LEAD_OPTION
from nearkin.data import Dataset
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureMatrix, FeatureScaler

TREND_FACTOR = 2  # A trend may steepen beyond the training range.


@dataclass(frozen=True, eq=False)
class ScaledEncoder(Encoder[FeatureMatrix]):
    """An encoder whose features come from a `FeatureScaler`."""

    scaler: FeatureScaler
    bounds: np.ndarray  # the minimum and the maximum of each scaled column of the training rows

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return self.scaler.schema

    @property
    def column_names(self) -> tuple[str, ...]:
        parts = self.scaler.structured_parts
        return self.scaler.column_order + (parts.column_names if parts else ())

    @property
    def pair_cost(self) -> float:
        return self.scaler.structured_parts.pair_cost if self.scaler.structured_parts else 0.0

    @cached_property
    def max_leads(self) -> dict[int, float]:
        """The scaled maximum lead time of each date that has one, by the index of its feature."""
        return {
            index: float(column.options[MAX_LEAD_OPTION] / self.scaler.scales[index])
            for index, column in enumerate(self.scaler.columns)
            if MAX_LEAD_OPTION in column.options
        }

    def extract_features(self, data: Dataset, thread_count: int = 1) -> FeatureMatrix:
        return self.scaler.extract_features(data, thread_count)

    def extrapolate_trends(self, features: FeatureMatrix) -> np.ndarray | float:
        """Continue the base model's slope over the outer half of each range that a number exceeds."""
        low, high = self.bounds
        is_number = (self.scaler.category_counts == 0) & (high > low)
        clipped = np.where(is_number, features.numbers.clip(low, high), features.numbers)
        overshoots = np.abs(features.numbers - clipped)
        rows, columns = np.nonzero(overshoots > 0)
        if self.link is None or not len(rows):
            return 0.0
        at_bound, at_center = clipped[rows], clipped[rows]
        at_center[np.arange(len(rows)), columns] = (low + high)[columns] / 2
        scores = self.embed_rows(FeatureMatrix(np.vstack([at_bound, at_center]))).scores
        assert scores is not None
        outer, inner = np.split(self.link.predict_targets(scores), 2)
        changes = (
            TREND_FACTOR * (outer - inner) * (2 * overshoots[rows, columns] / (high - low)[columns])[:, None]
        )
        trends = np.zeros((2, len(features), changes.shape[1]))
        np.add.at(trends[0], rows, np.minimum(changes, 0))
        np.add.at(trends[1], rows, np.maximum(changes, 0))
        return trends

    def flag_out_of_range(self, features: FeatureMatrix) -> np.ndarray:
        """Flag the rows with a number that is outside its column's range by more than that range's length."""
        low, high = self.bounds
        is_outside = (features.numbers < 2 * low - high) | (features.numbers > 2 * high - low)
        return is_outside[:, (self.scaler.category_counts == 0) & (high > low)].any(axis=1)
