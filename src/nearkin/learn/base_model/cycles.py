"""The position of a date, a clock time or an angle within each of its cycles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.columns import Column
from nearkin.columns.cycles import WEEK, list_periods, may_have_cycles

SEGMENT_COUNT, WEEK_SEGMENT_COUNT = 24, 28  # Whole hours and whole days then fall on knots.
# A float32 feature resolves a date to about a minute, so midnight must not be where the phase wraps.
VALUE_SHIFT, VALUE_DECIMALS = 0.003, 2


class Cycle(NamedTuple):
    """`phase = (feature * frequency + offset) % 1`, for the feature in `column`."""

    column: int
    frequency: float
    offset: float
    segment_count: int  # of the cycle's effect in the additive model


class CycleArrays(NamedTuple):
    """Several cycles, to evaluate together."""

    columns: np.ndarray
    frequencies: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_cycles(cls, cycles: Sequence[Cycle]) -> CycleArrays:
        columns, frequencies, offsets, _ = np.array(cycles, np.float64).reshape(-1, len(Cycle._fields)).T
        return cls(columns.astype(np.intp), frequencies, offsets)

    def compute_phases(self, numbers: np.ndarray) -> np.ndarray:
        """Return a column of phases for each cycle."""
        return compute_phases(numbers.take(self.columns, axis=1), self.frequencies, self.offsets)


def compute_phases(
    values: np.ndarray, frequency: np.ndarray | float, offset: np.ndarray | float
) -> np.ndarray:
    """Return float32 phases from 0 to 1. A missing value stays NaN."""
    turns = values.astype(np.float64) * frequency + offset
    return (turns - np.floor(turns)).astype(np.float32)


def find_cycles(
    columns: Sequence[Column], centers: np.ndarray, scales: np.ndarray, numbers: np.ndarray
) -> tuple[Cycle, ...]:
    """Return the cycles of the features `numbers`, which are `(encoded cells - centers) / scales`."""
    cycles = []
    for index, (column, center, scale) in enumerate(
        zip(columns, centers.tolist(), scales.tolist(), strict=True)
    ):
        if not may_have_cycles(column):
            continue
        values = (numbers[:, index].astype(np.float64) * scale + center).round(VALUE_DECIMALS)
        for period in list_periods(column, values):
            segment_count = WEEK_SEGMENT_COUNT if period == WEEK else SEGMENT_COUNT
            cycles.append(Cycle(index, scale / period, (center + VALUE_SHIFT) / period % 1, segment_count))
    return tuple(cycles)
