"""The storage of composite items, and the distances within each part."""

from copy import copy
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np

from nearkin.distances.composite import CompositeItems, CompositeMetric
from nearkin.distances.ragged import RaggedArray
from nearkin.search.core.buffers import RowBuffer
from nearkin.search.core.collection import Collection
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_encoded_collection


class PartwiseCollection(Collection[CompositeItems]):
    """Composite items, with no search of their own.

    Attributes
    ----------
    part_collections
        The collection of each part.
    active_parts
        The indices of the parts with a positive weight, or [0] if there is none.
    """

    metric: CompositeMetric

    def __init__(self, items: CompositeItems, metric: CompositeMetric, options: IndexOptions) -> None:
        super().__init__(metric.encode_items(items), metric, options)
        self._missing_mask = RowBuffer(self.items.missing_mask)
        self.active_parts = [part for part, weight in enumerate(metric.weights) if weight > 0] or [0]
        # The scan has threads, so its parts do not. A single active part is searched with the user's options.
        serial_options = IndexOptions(n_jobs=1)
        self.part_collections = [
            create_encoded_collection(
                part_items, part_metric, options if self.active_parts == [part] else serial_options
            )
            for part, (part_items, part_metric) in enumerate(zip(items.parts, metric.metrics, strict=True))
        ]

    def append_items(self, new_items: CompositeItems) -> None:
        self.part_collections = [
            collection.with_appended_items(part_items)
            for collection, part_items in zip(self.part_collections, new_items.parts, strict=True)
        ]
        self._missing_mask = self._missing_mask.with_rows(new_items.missing_mask)
        parts = tuple(collection.items for collection in self.part_collections)
        self.items = CompositeItems(parts, self._missing_mask.rows)

    def with_live_mask(self, live_mask: np.ndarray) -> Self:
        changed = copy(self)
        changed.part_collections = [part.with_live_mask(live_mask) for part in self.part_collections]
        return changed

    def with_selected_rows(self, rows: np.ndarray) -> Self:
        return type(self)(self.export_items(self.items[rows]), self.metric, self.options)

    def export_items(self, items: CompositeItems) -> CompositeItems:
        """A missing part holds a copy of another row's, and that row may have been removed."""
        parts = map(_renew_placeholders, items.parts, items.missing_mask.T)
        return CompositeItems(tuple(parts), items.missing_mask)

    def get_structure_state(self) -> list[object]:
        return [collection.get_structure_state() for collection in self.part_collections]

    def restore_structure_state(self, state: object) -> None:
        if isinstance(state, list):
            for collection, part_state in zip(self.part_collections, state, strict=False):
                collection.restore_structure_state(part_state)

    def prepare_kernels(self, queries: CompositeItems, pair_count: int) -> None:
        for part in self.active_parts:
            self.part_collections[part].prepare_kernels(queries.parts[part], pair_count)

    def mark_incomplete_rows(self, items: CompositeItems) -> np.ndarray:
        """Return a mask of the `items` in which an active part is missing."""
        return reduce(np.logical_or, (items.missing_mask[:, part] for part in self.active_parts))

    def compute_distance_matrix(self, queries: CompositeItems) -> np.ndarray:
        return self.metric.sum_weighted_parts(
            {part: self.compute_part_distance_matrix(part, queries) for part in self.active_parts}
        )

    def compute_paired_distances(
        self, queries: CompositeItems, query_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        return self.metric.sum_weighted_parts(
            {
                part: self.compute_part_paired_distances(part, queries, query_rows, item_rows)
                for part in self.active_parts
            }
        )

    def compute_part_distance_matrix(self, part: int, queries: CompositeItems) -> np.ndarray:
        """Return the unweighted distance in one `part` from each query to each item."""
        distances = self.part_collections[part].compute_distance_matrix(queries.parts[part])
        return self._apply_missing_distances(part, queries, distances)

    def compute_part_lower_bounds(self, part: int, queries: CompositeItems) -> np.ndarray | None:
        """Return a lower bound on `compute_part_distance_matrix`, or None if the part has no cheap one."""
        bounds = self.part_collections[part].compute_lower_bounds(queries.parts[part])
        return None if bounds is None else self._apply_missing_distances(part, queries, bounds)

    def compute_part_paired_distances(
        self, part: int, queries: CompositeItems, query_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        """Return the unweighted distance in one `part` from `query_rows[i]` to `item_rows[i]` for each i."""
        collection = self.part_collections[part]
        distances = collection.compute_paired_distances(queries.parts[part], query_rows, item_rows)
        query_mask, item_mask = (
            queries.missing_mask[query_rows, part],
            self.items.missing_mask[item_rows, part],
        )
        return self.metric.apply_missing_distances(part, distances, query_mask, item_mask)

    def _apply_missing_distances(self, part: int, queries: CompositeItems, matrix: np.ndarray) -> np.ndarray:
        query_mask, item_mask = queries.missing_mask[:, part, None], self.items.missing_mask[:, part]
        return self.metric.apply_missing_distances(part, matrix, query_mask, item_mask)


def _renew_placeholders(part: np.ndarray | RaggedArray, is_missing: np.ndarray) -> np.ndarray | RaggedArray:
    """Fill each missing row of `part` from the present row before it, or else the first; or with zeros."""
    if not is_missing.any():
        return part
    (present_rows,) = np.nonzero(~is_missing)
    if len(present_rows):
        return part[present_rows[np.maximum(np.cumsum(~is_missing) - 1, 0)]]
    if not isinstance(part, RaggedArray):
        return np.zeros_like(part)
    return part if part.weights is not None else replace(part, values=np.zeros_like(part.values))
