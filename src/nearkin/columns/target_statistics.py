"""Statistics of the target, from which a structured kind can derive a metric."""

from typing import NamedTuple, Self

import numpy as np

MAX_EFFECT_DIMENSIONS = 8
PSEUDO_COUNT = 5  # rows with no effect that are added to each code


class TargetStatistics(NamedTuple):
    """A vector of class codes or numbers, with an element for each value of a column."""

    values: np.ndarray
    is_classification: bool

    @classmethod
    def from_values(cls, y: np.ndarray, is_classification: bool) -> Self:
        """Numbers are scaled so that their squares cannot overflow."""
        return cls(y if is_classification else y / (np.abs(y).max() or 1), is_classification)

    def compute_explained_variance(self, codes: np.ndarray) -> float:
        """Return the fraction of the target's variance between the groups `codes`, minus its chance level."""
        _, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        row_count = len(groups)
        if self.is_classification:  # Sum the variances of the class indicators.
            _, labels, class_sizes = np.unique(self.values, return_inverse=True, return_counts=True)
            cells, cell_sizes = np.unique(groups * len(class_sizes) + labels, return_counts=True)
            baseline = class_sizes @ class_sizes / row_count
            between, total = (
                (cell_sizes**2 / sizes[cells // len(class_sizes)]).sum() - baseline,
                row_count - baseline,
            )
        else:
            centered = self.values - self.values.mean()
            between, total = (np.bincount(groups, centered) ** 2 / sizes).sum(), centered @ centered
        return between / total - (len(sizes) - 1) / (row_count - 1) if total > 0 else 0.0

    def compute_code_effects(self, codes: np.ndarray, code_count: int) -> np.ndarray:
        """Return, for each column of `codes` and each code, how its rows' targets differ from the mean.

        A rare code is shrunk toward no effect, and so is a column that explains no more than chance.
        """
        if self.is_classification:
            outputs = np.equal.outer(self.values, np.unique(self.values)).astype(np.float64)
        else:
            outputs = self.values[:, None].astype(np.float64)
        outputs -= outputs.mean(axis=0)
        if outputs.shape[1] > 1:  # The class indicators sum to 1, so one direction is redundant.
            directions = np.linalg.eigh(outputs.T @ outputs)[1][:, 1:]
            outputs = outputs @ directions[:, -MAX_EFFECT_DIMENSIONS:]
        effects = np.empty((codes.shape[1], code_count, outputs.shape[1]), np.float32)
        for index, column in enumerate(codes.T.astype(np.int64)):
            sizes = np.bincount(column, minlength=code_count)
            sums = np.column_stack([np.bincount(column, output, code_count) for output in outputs.T])
            explained = max(0.0, self.compute_explained_variance(column))
            reliability = explained / (explained + np.count_nonzero(sizes) / len(column))
            effects[index] = reliability * sums / (sizes[:, None] + PSEUDO_COUNT)
        return effects
