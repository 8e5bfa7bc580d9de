"""Dynamic time warping."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from nearkin.checks import check_integer
from nearkin.distances.base import ItemFamily
from nearkin.distances.ragged import RaggedArray, RaggedMetric, get_lengths, to_item_list
from nearkin.distances.rescaling import check_and_rescale, choose_value_scale
from nearkin.distances.row_validation import MAX_EXACT_INTEGER, check_exact_integer
from nearkin.errors import InputError, RowError
from nearkin.log import log_warning

_LAYOUT_ADVICE = "Give each series a row for each step and a column for each channel."


@dataclass(frozen=True)
class DTW(RaggedMetric):
    """The square root of the minimum sum of squared differences, over all monotone alignments of two series.

    A series is a list of numbers, or an array with a row (or a grid) for each time step.

    Parameters
    ----------
    window : int, optional
        The largest shift between aligned steps (the Sakoe-Chiba radius). It widens to the difference of the
        two lengths where that is larger. By default there is no limit.

    Attributes
    ----------
    channel_count : int or None
        The number of values in a step. Set by `fit`.
    value_scale : float
        The power of two by which encoded values were divided. Set by `fit`.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 1, 2, 2], [0, 0, 1, 2], metric=nk.DTW(window=1))
    0.0
    >>> nk.distance([0, 3], [0, 1, 3], metric="dtw")
    1.0
    """

    name: ClassVar[str] = "dtw"
    item_family: ClassVar[ItemFamily] = ItemFamily.SERIES
    window: int | None = None
    channel_count: int | None = field(default=None, repr=False)
    value_scale: float = field(default=1.0, repr=False)

    def __post_init__(self) -> None:
        if self.window is not None:
            object.__setattr__(self, "window", check_integer(self.window, 0, "DTW's window, in steps,"))

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset({"non-negativity", "symmetry"})

    def fit(self, items: object) -> Self:
        if self.channel_count is not None:
            return self
        steps = _to_ragged_series(items, "items").values
        return replace(self, channel_count=steps.shape[1], value_scale=choose_value_scale(steps))

    def encode_items(self, items: object, role: str = "items") -> RaggedArray:
        series = _to_ragged_series(items, role)
        channel_count = self.channel_count or series.values.shape[1]
        if len(series) and series.values.shape[1] != channel_count:
            raise InputError(
                f"The {role} have {series.values.shape[1]} channels, but the items have {channel_count}. "
                + _LAYOUT_ADVICE
            )
        series = RaggedArray(series.offsets, series.values.reshape(-1, channel_count))
        return check_and_rescale(series, self.value_scale, role, self.name)

    def compute_distances(self, a: RaggedArray, b: RaggedArray) -> np.ndarray:
        costs = np.fromiter(map(self._compute_alignment_cost, a, b), np.float64, len(a))
        return np.sqrt(costs) * self.value_scale

    def _compute_alignment_cost(self, a: np.ndarray, b: np.ndarray) -> float:
        """Fill the cost matrix by anti-diagonals, since the cells of one do not depend on each other."""
        n, m = len(a), len(b)
        band = n + m if self.window is None else max(self.window, abs(n - m))
        second_previous, previous = np.full((2, n + 1), np.inf)  # cell (i, j) is at index i + 1
        second_previous[0] = 0
        for diagonal in range(n + m - 1):
            first = max(0, diagonal - m + 1, (diagonal - band + 1) // 2)
            i = np.arange(first, min(n - 1, diagonal, (diagonal + band) // 2) + 1)
            # Unlike `sum`, `cumsum` adds the channels in order, as the kernels do.
            step_costs = np.cumsum((a[i] - b[diagonal - i]) ** 2, axis=1)[:, -1]
            current = np.full(n + 1, np.inf)
            current[i + 1] = step_costs + np.minimum(
                np.minimum(previous[i], previous[i + 1]), second_previous[i]
            )
            second_previous, previous = previous, current
        return previous[n]


def _to_ragged_series(items: object, role: str) -> RaggedArray:
    """Return a copy of all the time steps, with a column for each channel or grid cell."""
    series = _convert_to_float(items, role)
    if max(series.values.max(initial=0), -series.values.min(initial=0)) >= MAX_EXACT_INTEGER:
        is_frame = hasattr(items, "columns")
        for row, item in enumerate(np.asarray(items) if is_frame else to_item_list(items, role, "series")):
            for cell in np.asarray(item, dtype=object).flat:
                check_exact_integer(cell, row, f" of the {role}")
    return series


def _convert_to_float(items: object, role: str) -> RaggedArray:
    if hasattr(items, "columns"):
        items = np.asarray(items)
    if isinstance(items, np.ndarray) and items.ndim > 1 and items.size and items.dtype.kind in "biuf":
        steps = np.ma.filled(items.astype(np.float64, order="C"), np.nan).view(np.ndarray)
        series_count, length = items.shape[:2]
        if items.ndim == 3 and length == 1 and items.shape[2] > 1:
            log_warning(
                f"The {role} have shape {items.shape}, so each series is one step of {items.shape[2]:,} "
                "channels. If the last axis is time, pass array.swapaxes(1, 2)."
            )
        return RaggedArray(np.arange(series_count + 1) * length, steps.reshape(series_count * length, -1))
    matrices = [
        _to_step_matrix(item, row, role) for row, item in enumerate(to_item_list(items, role, "series"))
    ]
    for row, matrix in enumerate(matrices):
        if matrix.shape[1] != matrices[0].shape[1]:
            raise RowError(
                row,
                f" of the {role} has {matrix.shape[1]} channels, but row 0 has {matrices[0].shape[1]}. "
                + _LAYOUT_ADVICE,
            )
    steps = np.concatenate(matrices) if matrices else np.empty((0, 1))
    return RaggedArray.from_lengths(get_lengths(matrices), steps)


def _to_step_matrix(item: object, row: int, role: str) -> np.ndarray:
    try:
        series = item.filled(np.nan) if isinstance(item, np.ma.MaskedArray) else np.asarray(item)
        if series.ndim and series.size and series.dtype.kind in "biufO":
            return np.ascontiguousarray(series, np.float64).reshape(len(series), -1)
    except (TypeError, ValueError):
        pass
    raise RowError(
        row,
        f" of the {role} is {item!r:.40}, not a series of at least one number. "
        "Write a single series as [[1, 2, 3]].",
    )
