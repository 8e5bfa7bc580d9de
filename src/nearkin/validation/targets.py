"""Target values with their sample weights."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.data.hashing import hash_groups, hash_value_ranks


class WeightedTargets(NamedTuple):
    """The values to predict, and the weight of each row."""

    values: np.ndarray  # a class code for each row, or a row of numbers
    weights: np.ndarray
    class_count: int  # 0 for regression

    @classmethod
    def from_unweighted(cls, y: np.ndarray, is_classification: bool) -> Self:
        """Wrap a vector of class codes or numbers, with weights of 1."""
        if is_classification:
            return cls(y.astype(np.int64), np.ones(len(y)), int(y.max()) + 1)
        return cls(y[:, None], np.ones(len(y)), 0)

    def take_rows(self, indices: np.ndarray | slice) -> Self:
        return self._replace(values=self.values[indices], weights=self.weights[indices])

    def compute_mean(self) -> np.ndarray:
        """Return the weighted frequency of each class, or the weighted mean of each target."""
        fractions = self.weights / self.weights.sum()
        if self.class_count:
            return np.bincount(self.values, fractions, self.class_count)
        return (fractions[:, None] * self.values).sum(axis=0)

    def compute_std(self) -> np.ndarray:
        """Return each target's weighted standard deviation, or 1 for a constant target."""
        deviations = self.values - self.compute_mean()
        largest = np.abs(deviations).max(axis=0) + np.finfo(float).tiny  # Unscaled squares might overflow.
        std = largest * np.sqrt(np.average((deviations / largest) ** 2, axis=0, weights=self.weights))
        return np.where(std > 0, std, 1)

    @property
    def has_variation(self) -> bool:
        return bool((self.values != self.values[:1]).any())


def hash_targets(row_hashes: np.ndarray, targets: WeightedTargets) -> np.ndarray:
    """Hash each row's target, independently of the labels' spelling and the numbers' unit."""
    if targets.class_count:
        return hash_groups(row_hashes, targets.values, targets.weights)
    return hash_value_ranks(targets.values)
