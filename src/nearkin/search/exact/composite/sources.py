"""Indexes of one or several parts, each of which bounds those parts' share of the distance from below."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.distances import ItemFamily, Metric
from nearkin.distances.bag_metric import BagDistance, BagMetric
from nearkin.distances.composite import CompositeItems
from nearkin.distances.ragged import RaggedArray
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import TopK
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_encoded_collection
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.exact.composite.parts import PartwiseCollection
from nearkin.search.exact.dense.collection import DenseCollection

PLANE_SAMPLE_SIZE = 1000
RELATIVE_MARGIN, CHORD_MARGIN = 1e-9, 1e-12  # cover the rounding of a distance
_ANGLES = np.arange(4) * np.pi / 4
# In the plane, the sum of |x . u| over these four vectors u is between 0.92 |x| and |x|.
_OCTAGON_AXES = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]) * np.sin(np.pi / 8)


class CandidateSource(ABC):
    """For present values, `offset + scale * (distance in index)` <= the weighted distance in `parts`."""

    index: Collection
    scale, offset = 1.0, 0.0

    def __init__(self, collection: PartwiseCollection, parts: Sequence[int]) -> None:
        self.parts, self._exact_options = list(parts), IndexOptions(n_jobs=collection.options.n_jobs)

    @abstractmethod
    def project_items(self, items: CompositeItems) -> ItemSequence:
        """Return `items` as `index` takes them."""

    def find_candidates(
        self, request: SearchRequest[CompositeItems], row_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's nearest rows in `index`, and a lower bound in `parts` for all other rows."""
        queries = self.project_items(request.queries)
        distances, rows = self.index.search(
            SearchRequest(queries, request.allowed_mask, request.allowed_count), TopK(row_count)
        )
        bounds = self.scale * distances[:, -1]
        return rows, self.offset + bounds * (1 - RELATIVE_MARGIN * np.sign(bounds))


class PartSource(CandidateSource):
    """One part, under its own metric."""

    def __init__(self, collection: PartwiseCollection, parts: Sequence[int]) -> None:
        super().__init__(collection, parts)
        (part,) = parts
        self.scale = collection.metric.weights[part]
        self.index = create_encoded_collection(
            collection.items.parts[part], collection.metric.metrics[part], self._exact_options
        )

    def project_items(self, items: CompositeItems) -> ItemSequence:
        return items.parts[self.parts[0]]


class NormSource(CandidateSource):
    """One L1 or L2 part, followed by geographic locations, under a single norm.

    A location is projected on a plane: projection <= chord <= arc. Under L2 the parts add in squares:
    sqrt(a^2 + b^2) <= a + b.
    """

    def __init__(self, collection: PartwiseCollection, parts: Sequence[int]) -> None:
        super().__init__(collection, parts)
        metric, (dense_part, *location_parts) = collection.metric, parts
        dense_metric, self.scale = metric.metrics[dense_part], metric.weights[dense_part]
        self._projections = {}
        for part in location_parts:
            chord_weight = (metric.metrics[part].chord_scale or 0) * metric.weights[part]
            plane = _fit_plane(collection.items.parts[part])
            axes = plane @ _OCTAGON_AXES if dense_metric.norm_order == 1 else plane
            self._projections[part] = chord_weight / self.scale * axes
            self.offset -= CHORD_MARGIN * chord_weight
        points, column_count = (
            self.project_items(collection.items),
            collection.items.parts[dense_part].shape[1],
        )
        proxy_metric = dense_metric.with_appended_columns(column_count, points.shape[1] - column_count)
        self.index = DenseCollection(points, proxy_metric, collection.options)

    def project_items(self, items: CompositeItems) -> np.ndarray:
        projected = (
            np.einsum("ij,jk->ik", items.parts[part], axes) for part, axes in self._projections.items()
        )
        return np.hstack([items.parts[self.parts[0]], *projected], dtype=np.float64)


class CosineBagSource(CandidateSource):
    """Several bags under the cosine distance, such as texts, as one bag in one inverted index.

    With each bag normalized to the length sqrt(w), sum(w * (1 - cosine)) = sum(w) - the joined bags' product.
    """

    def __init__(self, collection: PartwiseCollection, parts: Sequence[int]) -> None:
        super().__init__(collection, parts)
        weights = np.array(collection.metric.weights)[self.parts]
        self.scale, self.offset = weights.sum(), weights.sum() * (1 - RELATIVE_MARGIN)
        self._norms = np.sqrt(weights / weights.sum())
        self._vocabularies = [np.unique(collection.items.parts[part].values) for part in parts]
        self.index = create_encoded_collection(
            self.project_items(collection.items), _BagProduct(), self._exact_options
        )

    def project_items(self, items: CompositeItems) -> RaggedArray:
        """Replace keys by their ranks in the joined vocabularies. Unknown keys add nothing to a product."""
        row_blocks, key_blocks, weight_blocks, first_key = [], [], [], 0
        for part, vocabulary, norm in zip(self.parts, self._vocabularies, self._norms, strict=True):
            bags = items.parts[part]
            rows, ranks = bags.item_indices, np.searchsorted(vocabulary[:-1], bags.values)
            factors, is_known = (
                norm / np.sqrt(np.bincount(rows, bags.weights**2)),
                vocabulary[ranks] == bags.values,
            )
            row_blocks.append(rows[is_known])
            key_blocks.append(first_key + ranks[is_known])
            weight_blocks.append((bags.weights * factors[rows])[is_known])
            first_key += len(vocabulary)
        rows, keys, weights = map(np.concatenate, (row_blocks, key_blocks, weight_blocks))
        order = np.argsort(rows, kind="stable")
        return RaggedArray.from_lengths(np.bincount(rows, minlength=len(items)), keys[order], weights[order])


@dataclass(frozen=True)
class _BagProduct(BagMetric):
    @property
    def bag_distance(self) -> BagDistance:
        return "dot"


type SourcePlan = tuple[type[CandidateSource], list[int]]


def plan_sources(collection: PartwiseCollection) -> list[SourcePlan]:
    """Divide the active parts among as few sources as possible, since a joint bound is tighter than a sum.

    There are none if a part holds series, which only the scan's lower bounds can avoid measuring.
    """
    metrics, parts = collection.metric.metrics, collection.active_parts
    if any(metrics[part].item_family == ItemFamily.SERIES for part in parts):
        return []
    if len(norm_parts := find_norm_parts(metrics, parts)) == len(parts):
        return [(NormSource, norm_parts)]
    complete_parts = [part for part in parts if not collection.items.missing_mask[:, part].any()]
    cosine_parts = [part for part in complete_parts if _is_bag_cosine(metrics[part])]
    joint_plans: list[SourcePlan] = [
        (NormSource, find_norm_parts(metrics, complete_parts)),
        (CosineBagSource, cosine_parts),
    ]
    plans = [plan for plan in joint_plans if len(plan[1]) > 1]
    joined_parts = {part for _, source_parts in plans for part in source_parts}
    return plans + [(PartSource, [part]) for part in parts if part not in joined_parts]


def find_norm_parts(metrics: Sequence[Metric], parts: Sequence[int]) -> list[int]:
    """Return those of `parts` that a `NormSource` can join."""
    locations = [part for part in parts if metrics[part].chord_scale is not None]
    norms = [part for part in parts if part not in locations and metrics[part].norm_order in (1, 2)]
    return [norms[0], *locations] if norms else []


def _is_bag_cosine(metric: Metric) -> bool:
    return isinstance(metric, BagMetric) and metric.bag_distance == "cosine"


def _fit_plane(points: np.ndarray) -> np.ndarray:
    """Return, as columns, the first two principal axes of points in three dimensions."""
    sample = points[:: 1 + len(points) // PLANE_SAMPLE_SIZE]
    centered = sample - sample.mean(axis=0)
    return np.linalg.eigh(centered.T @ centered).eigenvectors[:, 1:]
