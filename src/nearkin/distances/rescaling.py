"""Keep the squares of very large and very small ragged values in range, by an exact power-of-two scale."""

from dataclasses import replace

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.distances.row_validation import FLOAT64_MAX
from nearkin.errors import RowError

MAX_SAFE_EXPONENT = 100
MAX_SCALED_VALUE = 1e140


def compute_max_abs(values: np.ndarray) -> float:
    """Return the largest magnitude: 0 for an empty array, and NaN if any value is NaN."""
    return float(np.maximum(values.max(initial=0), -values.min(initial=0)))


def choose_value_scale(values: np.ndarray) -> float:
    """Return 1 if the largest magnitude is within 2 ** ±MAX_SAFE_EXPONENT, or else a power of two near it."""
    exponent = int(np.frexp(compute_max_abs(values))[1])
    return 1.0 if abs(exponent) <= MAX_SAFE_EXPONENT else 2.0 ** (exponent - 1)


def check_and_rescale(
    items: RaggedArray, scale: float, role: str, metric_name: str, max_abs: float = MAX_SCALED_VALUE
) -> RaggedArray:
    """Divide the weights of bags, or else the values, by `scale`. The results must not exceed `max_abs`."""
    numbers = items.values if items.weights is None else items.weights
    limit = min(max_abs * scale, FLOAT64_MAX)
    if not compute_max_abs(numbers) <= limit:
        index = np.argwhere(~(np.abs(numbers) <= limit))[0]
        row, value = int(np.searchsorted(items.offsets, index[0], side="right")) - 1, numbers[tuple(index)]
        if items.weights is None:
            position = f"step {index[0] - items.offsets[row]}"
        else:
            position = f"column {items.values[index[0]]}"
        if np.isfinite(value):
            problem = f"{value:g}, and {metric_name} takes values up to {limit:g} here. Rescale the data"
        else:
            value_text = "NaN" if np.isnan(value) else value
            problem = f"{value_text}, for which {metric_name} is undefined. Fill or drop it"
        raise RowError(row, f", {position} of the {role} is {problem}.")
    if scale == 1:
        return items
    if items.weights is None:
        return replace(items, values=numbers / scale)
    return replace(items, weights=numbers / scale)
