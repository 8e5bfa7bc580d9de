"""The encoder for items that need no column kinds: a matrix, or a list of strings, sets and the like."""

from dataclasses import dataclass
from typing import Self, TypeGuard

import numpy as np

from nearkin.arrays.rows import count_rows, is_matrix, is_sparse
from nearkin.data import Dataset
from nearkin.data.conversion import ItemValues
from nearkin.distances import ItemFamily, Metric, MetricLike, resolve_metric
from nearkin.distances.hamming import Mismatches
from nearkin.distances.row_validation import MAX_EXACT_INTEGER, to_numeric_rows
from nearkin.errors import InputError
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.prepare.scaling import ScaleMethod, Scaler


@dataclass(frozen=True, eq=False)
class ItemEncoder(Encoder[ItemValues]):
    """Passes items to the metric as they are, or a matrix after scaling."""

    metric: Metric
    feature_count: int | None  # of a matrix
    scaler: Scaler | None = None
    schema = None

    @classmethod
    def fit(
        cls, items: ItemValues, metric: MetricLike, scale: ScaleMethod | None, repeats: np.ndarray | None
    ) -> tuple[Self, ItemValues]:
        """Fit the scaler and the metric. Also returns the features of `items`."""
        resolved, feature_count, scaler = resolve_metric(metric, items), None, None
        if is_sparse(items) or (is_matrix(items) and resolved.item_family == ItemFamily.DENSE):
            feature_count = items.shape[1]
        if _should_round_integers(items, resolved) and not _has_merging_integers(items):
            items = items.astype(np.float64)
        if scale:
            if not is_matrix(items):
                raise InputError(
                    f"A sparse matrix or a list of items cannot be scaled. Omit scale={scale!r}."
                )
            scaler = Scaler.fit(items, scale, repeats)
            items = scaler.transform(items)
        encoder = cls(resolved.fit(items), feature_count, scaler)
        encoder._validate_values(items, "training rows")
        return encoder, items

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(f"x{index}" for index in range(self.feature_count or 0))

    def extract_features(self, data: Dataset, thread_count: int = 1) -> ItemValues:
        items = data.to_items().values
        if self.feature_count is None:
            return items
        matrix = items if is_sparse(items) or is_matrix(items) else self._convert_to_matrix(items)
        if matrix.shape[1] != self.feature_count:
            raise InputError(
                f"The data has {matrix.shape[1]} columns, but the fit had {self.feature_count}. "
                "Pass the same columns."
            )
        if _should_round_integers(matrix, self.metric):
            matrix = matrix.astype(np.float64)
        if self.scaler:
            matrix = self.scaler.transform(matrix)
        self._validate_values(matrix, "queries")
        return matrix

    def embed_rows(self, features: ItemValues, thread_count: int = 1) -> Embedding:
        return Embedding(features)

    def compute_column_distances(self, first: ItemValues, second: ItemValues) -> np.ndarray:
        if not (self.feature_count and is_matrix(first) and is_matrix(second)):
            return np.empty((count_rows(first), 0))
        return self.metric.compute_column_differences(first, second, np.zeros(self.feature_count, bool))

    def _convert_to_matrix(self, items: ItemValues) -> np.ndarray:
        return to_numeric_rows(items, "queries", self.metric.name, allow_nan=True)

    def _validate_values(self, items: ItemValues, role: str) -> None:
        """Let the metric reject a non-finite value now, while its row still has the user's row number."""
        if not (self.feature_count and is_matrix(items)) or isinstance(items, np.memmap):
            return
        if not np.isfinite(items).all():
            self.metric.encode_items(items, role)


def _should_round_integers(items: ItemValues, metric: Metric) -> TypeGuard[np.ndarray]:
    """Whether `items` hold quantities beyond float64's precision, such as times, which a metric rejects."""
    is_measured = metric.item_family == ItemFamily.DENSE and not isinstance(metric, Mismatches)
    if not (is_measured and type(items) is np.ndarray and is_matrix(items) and items.dtype.kind in "iu"):
        return False
    return max(int(items.max(initial=0)), -int(items.min(initial=0))) >= MAX_EXACT_INTEGER


def _has_merging_integers(matrix: np.ndarray) -> bool:
    """Whether rounding to float64 makes two distinct values of a column equal."""
    return any(not np.diff(np.unique(column).astype(np.float64)).all() for column in matrix.T)
