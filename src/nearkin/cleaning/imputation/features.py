"""The numeric features of an encoded matrix, and the conversion between circular values and coordinates."""

from itertools import pairwise

import numpy as np

from nearkin.prepare.scaling import Scaler

MAX_INDICATORS = 8  # for each categorical column, of its most frequent levels
MAX_LINEAR_SCORE = 3.0  # Beyond this, a z-score grows only logarithmically.


class FeatureMap:
    """Column j becomes the features `feature_slices[j]`: a z-score, indicators, or a point on a circle.

    `periods` is 0 for a column that is not circular.
    """

    def __init__(
        self, sample: np.ndarray, scaler: Scaler, is_categorical: np.ndarray, periods: np.ndarray
    ) -> None:
        self._scaler, self._periods = scaler, periods
        self._indicator_codes = {
            column: _find_frequent_codes(sample[:, column]) for column in np.flatnonzero(is_categorical)
        }
        widths = np.where(periods > 0, 2, 1)
        widths[is_categorical] = [len(codes) for codes in self._indicator_codes.values()]
        self.feature_columns = np.repeat(np.arange(len(widths)), widths)
        self.feature_starts = np.cumsum(widths) - widths
        self.feature_slices = [slice(*ends) for ends in pairwise([0, *np.cumsum(widths).tolist()])]

    def compute_features(self, matrix: np.ndarray) -> np.ndarray:
        """Return the features of `matrix`, with NaN for missing values."""
        scores = self._scaler.transform(matrix)
        is_extreme = np.abs(scores) > MAX_LINEAR_SCORE
        excess = np.minimum(np.abs(scores[is_extreme]), 1e9) - MAX_LINEAR_SCORE
        scores[is_extreme] = np.sign(scores[is_extreme]) * (MAX_LINEAR_SCORE + np.log1p(excess))
        features = scores.take(self.feature_columns, axis=1).astype(np.float64, copy=False)
        for column, codes in self._indicator_codes.items():
            values = matrix[:, column, None]
            features[:, self.feature_slices[column]] = np.where(
                np.isnan(values), np.nan, 2.0 * (values == codes)
            )
        for column in np.flatnonzero(self._periods):
            features[:, self.feature_slices[column]] = embed_on_circle(
                matrix[:, column], self._periods[column]
            )
        return features


def embed_on_circle(values: np.ndarray, period: float) -> np.ndarray:
    """Return the cosine and sine of each value's phase."""
    phases = values * (2 * np.pi / period)
    return np.column_stack([np.cos(phases), np.sin(phases)])


def decode_from_circle(points: np.ndarray, period: float, observed_values: np.ndarray) -> np.ndarray:
    """Return the value in the direction of each point, within the range of `observed_values`.

    A value that differs from an observed one only by rounding becomes that one.
    """
    levels = np.unique(observed_values)
    start = (levels[0] + levels[-1] - period) / 2
    values = start + (np.arctan2(points[:, 1], points[:, 0]) * (period / (2 * np.pi)) - start) % period
    tolerance = 1e-12 * period
    next_levels = levels[np.searchsorted(levels[:-1], values - tolerance)]
    return np.where(
        np.abs(next_levels - values) <= tolerance, next_levels, values.clip(levels[0], levels[-1])
    )


def _find_frequent_codes(values: np.ndarray) -> np.ndarray:
    codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return codes[np.argsort(-counts, kind="stable")[:MAX_INDICATORS]] if len(codes) else np.zeros(1)
