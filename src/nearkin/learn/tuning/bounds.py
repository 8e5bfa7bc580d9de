"""Infer the range that each numeric target can take."""

from typing import NamedTuple, Self

import numpy as np

MIN_REPEAT_COUNT, MIN_REPEAT_FRACTION = 3, 0.01  # An extreme that so many rows attain is a bound.
MIN_POINT_MASS_RATIO = 3  # to the median count of a distinct value
MIN_SKEWNESS = 0.3
SCALE_ENDS, MIN_SCALE_USAGE = (1, 10, 100), 0.9  # proportions, marks and percentages


class TargetBounds(NamedTuple):
    """Each has a row of lower and a row of upper bounds, which may be infinite."""

    interpolation: np.ndarray  # for every prediction, and for intervals within the columns' ranges
    extrapolation: np.ndarray  # the bounds that no trend crosses, since the targets accumulate at them

    @classmethod
    def from_targets(cls, y: np.ndarray) -> Self:
        return cls(*np.stack([_infer_bounds(column) for column in y.T], axis=2))

    def extend_to(self, y: np.ndarray) -> TargetBounds:
        """Remove the bounds that the new targets `y` violate."""
        extremes = np.stack([y.min(axis=0), y.max(axis=0)])
        unbounded = np.array([[-np.inf], [np.inf]])
        return TargetBounds(
            *(np.where(extremes.clip(*bounds) == extremes, bounds, unbounded) for bounds in self)
        )


def _infer_bounds(y: np.ndarray) -> np.ndarray:
    values, counts = np.unique(y, return_counts=True)
    extremes, unbounded = values[[0, -1]], np.array([-np.inf, np.inf])
    conventional = unbounded.copy()
    if values[0] >= 0:
        ends = (end for end in SCALE_ENDS if MIN_SCALE_USAGE * end <= values[-1] <= end)
        conventional[:] = 0, next(ends, np.inf)
    elif values[-1] <= 0:
        conventional[1] = 0
    is_repeated = counts[[0, -1]] >= max(MIN_REPEAT_COUNT, MIN_REPEAT_FRACTION * len(y))
    interpolation = np.where(is_repeated, extremes, conventional)
    has_point_mass = is_repeated & (counts[[0, -1]] >= MIN_POINT_MASS_RATIO * np.median(counts))
    deviations = (y - y.mean()) / (np.ptp(y) or 1)
    skewness = (deviations**3).mean() / max(deviations.std() ** 3, 1e-300)
    has_short_tail = np.array([skewness, -skewness]) > MIN_SKEWNESS
    return np.stack(
        [interpolation, np.where(has_point_mass, extremes, np.where(has_short_tail, conventional, unbounded))]
    )
