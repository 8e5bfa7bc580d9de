"""A weighted sum of metrics, each on one part of an item, such as a row's numbers, text and coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nearkin.distances.base import ItemFamily, Metric
from nearkin.errors import InputError


@dataclass(frozen=True, eq=False)
class CompositeItems:
    """Items that consist of several parts.

    Attributes
    ----------
    parts : tuple
        For each part, all items' values as encoded by that part's metric: an array or a `RaggedArray`.
    missing_mask : ndarray of bool, of shape (n_items, n_parts)
        True where an item lacks a part, which then holds a placeholder.
    """

    parts: tuple[Any, ...]
    missing_mask: np.ndarray

    def __post_init__(self) -> None:
        lengths = [len(part) for part in self.parts]
        if self.missing_mask.shape[1:] != (len(lengths),) or any(length != len(self) for length in lengths):
            raise InputError(
                "missing_mask needs a column for each part, and each part the same number of rows; "
                f"got shape {self.missing_mask.shape} and parts of lengths {lengths}."
            )

    def __len__(self) -> int:
        return len(self.missing_mask)

    def __getitem__(self, rows: slice | np.ndarray) -> "CompositeItems":
        return CompositeItems(tuple(part[rows] for part in self.parts), self.missing_mask[rows])

    def prepend_dense_part(self, rows: np.ndarray) -> "CompositeItems":
        """Return the items with a numeric matrix as their new first part."""
        missing_mask = np.column_stack([np.zeros(len(self), bool), self.missing_mask])
        return CompositeItems((np.ascontiguousarray(rows, np.float64), *self.parts), missing_mask)


@dataclass(frozen=True)
class CompositeMetric(Metric[CompositeItems]):
    """The distance `sum(weights[p] * metrics[p](a.parts[p], b.parts[p]))` between `CompositeItems`.

    Parameters
    ----------
    metrics : sequence of Metric
        The fitted metric of each part.
    weights : sequence of float
        The non-negative weight of each part.
    missing_distances : sequence of float
        For each part, the distance between a missing value and a present one. Two missing values are at 0.

    Examples
    --------
    >>> import nearkin as nk
    >>> metric = CompositeMetric((nk.Manhattan(), nk.Chebyshev()), weights=(1, 10), missing_distances=(0, 0))
    >>> parts = np.array([[0.0], [2.0]]), np.array([[0.0, 0.0], [1.0, 3.0]])
    >>> nk.pairwise(CompositeItems(parts, np.zeros((2, 2), bool)), metric=metric)[0].tolist()
    [0.0, 32.0]
    """

    name: ClassVar[str] = "a composite metric"
    item_family: ClassVar[ItemFamily] = ItemFamily.COMPOSITE
    metrics: Sequence[Metric]
    weights: Sequence[float]
    missing_distances: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "metrics", tuple(self.metrics))
        for option in ("weights", "missing_distances"):
            values = np.array(getattr(self, option), np.float64)
            if values.shape != (len(self.metrics),) or not (np.isfinite(values) & (values >= 0)).all():
                raise InputError(
                    f"{option} must be a finite number >= 0 for each of {len(self.metrics)} parts; "
                    f"got {values.tolist()}."
                )
            object.__setattr__(self, option, tuple(values.tolist()))

    @property
    def axioms(self) -> frozenset[str]:
        # A missing value can break the triangle inequality, and a zero weight the identity axiom.
        return frozenset({"non-negativity", "symmetry"}).intersection(*(part.axioms for part in self.metrics))

    def encode_items(self, items: object, role: str = "items") -> CompositeItems:
        if not isinstance(items, CompositeItems) or len(items.parts) != len(self.metrics):
            received = (
                f"{len(items.parts)} parts" if isinstance(items, CompositeItems) else type(items).__name__
            )
            raise InputError(
                f"The {role} must be CompositeItems with {len(self.metrics)} parts; got {received}."
            )
        return items

    def compute_distances(self, a: CompositeItems, b: CompositeItems) -> np.ndarray:
        distances_by_part = {}
        for part, metric in enumerate(self.metrics):
            distances = metric.compute_distances(a.parts[part], b.parts[part])
            distances_by_part[part] = self.apply_missing_distances(
                part, distances, a.missing_mask[:, part], b.missing_mask[:, part]
            )
        return self.sum_weighted_parts(distances_by_part)

    def apply_missing_distances(
        self, part: int, distances: np.ndarray, first_is_missing: np.ndarray, second_is_missing: np.ndarray
    ) -> np.ndarray:
        """Overwrite one part's `distances` where either item's value is missing, and return them."""
        if second_is_missing.any():
            np.copyto(distances, self.missing_distances[part], where=second_is_missing)
        if first_is_missing.any():
            np.copyto(distances, self.missing_distances[part] * ~second_is_missing, where=first_is_missing)
        return distances

    def sum_weighted_parts(self, distances_by_part: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return the weighted sum of some parts' distances.

        The order of addition is fixed, so the sum is monotone in each part even after rounding.
        """
        first, *others = sorted(distances_by_part, key=lambda part: (self.weights[part] == 1, part))
        total = self.weights[first] * distances_by_part[first]
        for part in others:
            weight, distances = self.weights[part], distances_by_part[part]
            total += distances if weight == 1 else weight * distances
        return total
