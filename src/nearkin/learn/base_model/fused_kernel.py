"""The compiled evaluation of an additive model's summands. NumPy sums them, in the same order either way.

Indices are unsigned, to avoid Numba's test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline

type Tables = tuple[np.ndarray, np.ndarray]  # the fields of `StackedTables`


class SegmentArrays(NamedTuple):
    """The fields of `Segments`, for a binary search within each effect."""

    effect_starts: np.ndarray  # the first segment of each effect, and the end of the last
    knots: np.ndarray  # `origins` in float32
    origins: np.ndarray
    inverse_widths: np.ndarray
    table_rows: np.ndarray  # in the main tables or in the factors' tables


@Kernel
def evaluate_terms(
    segments: SegmentArrays,
    main_tables: Tables,
    factor_tables: Tables,
    term_factors: np.ndarray,
    inputs: np.ndarray,
    factors: np.ndarray,
    main_values: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Fill `main_values` (rows x effects x scores) and `terms`. `factors` is scratch space for one row."""
    main_count, width = main_values.shape[1], factor_tables[0].shape[1]
    for row in range(len(inputs)):
        for effect in range(main_count):
            table_row, fraction = _locate_cell(segments, effect, inputs[row, effect])
            _interpolate_row(main_tables, table_row, fraction, main_values[row, effect])
        for effect in range(main_count, inputs.shape[1]):
            table_row, fraction = _locate_cell(segments, effect, inputs[row, effect])
            _interpolate_row(
                factor_tables, table_row, np.float32(fraction), factors[(effect - main_count) * width :]
            )
        for term in range(terms.shape[1]):
            terms[row, term] = factors[term_factors[0, term]] * factors[term_factors[1, term]]


@jit_inline
def _locate_cell(segments: SegmentArrays, effect: int, value: np.float32) -> tuple[int, float]:
    """Return the table row of the segment that holds `value`, and the fraction toward the next row."""
    segment = segments.effect_starts[effect]
    count = segments.effect_starts[effect + 1] - segment
    while count > 1:
        half = count >> np.uint64(1)
        segment += half * np.uint64(segments.knots[segment + half] <= value)
        count -= half
    return segments.table_rows[segment], (value - segments.origins[segment]) * segments.inverse_widths[
        segment
    ]


@jit_inline
def _interpolate_row(tables: Tables, row: int, fraction: float | np.float32, out: np.ndarray) -> None:
    values, steps = tables
    for index in range(values.shape[1]):
        out[index] = steps[row, index] * fraction + values[row, index]
