"""Round coordinates to bytes, and bound the error. docs/error-bounds.md accounts for each margin."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline, jit_reassociate, jit_subroutine
from nearkin.kernels.tiles import Tile

MAX_MAGNITUDE = 2.0**30  # Norms within this factor of 1 neither overflow nor underflow in the float32 test.
MAX_CODE = 127
# A tile that wraps keeps two 16-bit sums: of bytes 0 and 1 of every four, and of bytes 2 and 3. After
# rounding, two runs of up to 96 bytes with this norm have an inner product within 16 bits.
MAX_RUN_NORM = 176
MAX_WRAPPING_BYTES = 192


class CodeFormat(NamedTuple):
    """Bytes are `offset` plus an integer within `max_code`. `wrapping_bytes` is that of a `Tile`."""

    max_code: int = MAX_CODE
    offset: int = 0
    wrapping_bytes: int = 0

    @classmethod
    def for_items(cls, tile: Tile) -> "CodeFormat":
        return cls(tile.max_row_code, tile.row_byte_offset, tile.wrapping_bytes)

    @classmethod
    def for_queries(cls, tile: Tile) -> "CodeFormat":
        return cls(wrapping_bytes=tile.wrapping_bytes)


def compute_rounding_margin(column_count: int) -> float:
    """Return a relative error that covers every float32 rounding of a row, here and in the tile."""
    return (column_count + 64) * 2.0**-23


@Kernel
def round_rows_scaled(
    rows: np.ndarray,
    center: np.ndarray,
    column_scales: np.ndarray,
    code_format: CodeFormat,
    values: np.ndarray,
    codes: np.ndarray,
    stats: np.ndarray,
) -> None:
    """Normalize and round each row. The first three of its stats are the results of `round_row`."""
    for row in range(len(rows)):
        _normalize_row(rows[row], center, column_scales, values)
        stats[row, 0], stats[row, 1], stats[row, 2] = round_row(values, code_format, codes[row])


@jit_subroutine
def round_row(values: np.ndarray, code_format: CodeFormat, code: np.ndarray) -> tuple[float, float, float]:
    """Round the first `len(code)` float32 values. Return the scale, the rounded row's norm, and the error."""
    values, (max_code, offset, wrapping_bytes) = values[: len(code)], code_format
    scale = _compute_max_abs(values) / np.float32(max_code)
    for start in range(0, len(values) if wrapping_bytes else 0, max(1, wrapping_bytes)):
        scale = max(
            scale, _compute_max_run_norm(values[start : start + wrapping_bytes]) / np.float32(MAX_RUN_NORM)
        )
    if not scale < MAX_MAGNITUDE / 2**15:
        for j in range(len(code)):
            code[j] = offset
        return 1.0, 0.0, np.nan
    scale = max(scale, np.float32(1 / MAX_MAGNITUDE))
    code_squares, residual_squares = _round_values(values, np.float32(1) / scale, offset, code)
    norm, margin = scale * np.sqrt(np.float64(code_squares)), (len(values) + 64) * 2.0**-23
    error = scale * (np.sqrt(np.float64(residual_squares)) * (1 + margin) + 2.0**-20) + norm * 2.0**-20
    return np.float64(scale), norm, error


@Kernel
def round_rows_to_grid(
    rows: np.ndarray,
    center: np.ndarray,
    column_scales: np.ndarray,
    steps_per_unit: np.float32,
    origin: np.ndarray,
    is_l1: bool,
    values: np.ndarray,
    codes: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Round all rows to one grid. A row's error is the sum of its columns' errors, or else their maximum."""
    for row in range(len(rows)):
        _normalize_row(rows[row], center, column_scales, values)
        code = codes[row]
        for j in range(len(values)):
            value = values[j] * steps_per_unit + origin[j]
            value = np.float32(0) if value < 0 else np.float32(255) if value > 255 else value
            code[j] = np.int32(np.rint(value) if value == value else 0)
            values[j] = abs(value - np.rint(value)) + np.float32(2.0**-10)  # covers float32 rounding
        error = _compute_sum(values) if is_l1 else _compute_max_abs(values)
        errors[row] = error * (1 + len(values) * 2.0**-22)


@jit_inline
def _normalize_row(row: np.ndarray, center: np.ndarray, column_scales: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(center)):
        out[j] = (row[j] - center[j]) * column_scales[j]


@jit_inline
def _compute_max_abs(values: np.ndarray) -> np.float32:
    """NaN if any value is NaN. Non-negative floats sort as their bits do, and integer maxima vectorize."""
    bits = np.int32(0)
    for j in range(len(values)):
        bits = max(bits, np.float32(abs(values[j])).view(np.int32))
    return np.int32(bits).view(np.float32)


@jit_reassociate
def _compute_max_run_norm(values: np.ndarray) -> np.float32:
    first_squares = second_squares = np.float32(0)
    for j in range(len(values) // 4):
        first_squares += values[4 * j] * values[4 * j] + values[4 * j + 1] * values[4 * j + 1]
        second_squares += values[4 * j + 2] * values[4 * j + 2] + values[4 * j + 3] * values[4 * j + 3]
    return np.sqrt(max(first_squares, second_squares))


@jit_reassociate
def _round_values(
    values: np.ndarray, inverse_scale: np.float32, offset: int, code: np.ndarray
) -> tuple[np.float32, np.float32]:
    """Write the code, and return the sums of the squares of its bytes and of the rounding errors."""
    code_squares = residual_squares = np.float32(0)
    for j in range(len(values)):
        value = values[j] * inverse_scale
        rounded = np.rint(value)
        code[j] = np.int32(rounded) + offset
        code_squares += rounded * rounded
        residual_squares += (value - rounded) * (value - rounded)
    return code_squares, residual_squares


@jit_reassociate
def _compute_sum(values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(len(values)):
        total += values[j]
    return total
