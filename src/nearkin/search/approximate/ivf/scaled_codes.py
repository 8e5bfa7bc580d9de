"""The codes for L2 and inner products: a row is normalized, optionally projected, and rounded to bytes.

Unlike the exact filter's, these codes serve only for estimates, and a query's is computed inside the search
kernel. The projection multiplies bytes too, so a row gets the same code alone or in any batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.distances.tracing import Operand
from nearkin.kernels.compiler import Kernel, jit_inline, jit_reassociate, jit_subroutine
from nearkin.kernels.copying import copy_values
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import Tile, configure_tile_registers
from nearkin.search.approximate.ivf.query_codes import (
    NO_PACKED_ROWS,
    PackedRows,
    QueryCodes,
    QueryGroup,
    count_widening_intervals,
    estimate_group,
)
from nearkin.search.exact.dense.int8.quantizers import QuantizedRows, Threshold
from nearkin.search.exact.dense.int8.rounding import MAX_CODE, CodeFormat, round_row

# Of a norm times the largest code. It is below the limit of `round_row`, so whatever can be encoded as a
# query can be stored too.
MAX_SCALED_NORM = 2.0**26
SCALE, SIZE, UNIT = range(3)  # a query's stats. The size is about its squared norm.


class Encoding(NamedTuple):
    """A row's coordinates are `(row - center) * column_scales`, projected on the `axes` if there are any."""

    center: np.ndarray
    column_scales: np.ndarray
    unit: float  # The coordinates measure distances multiplied by this.
    has_unit_norm: bool  # Whether the row is first divided by its norm.
    axes: PackedRows = NO_PACKED_ROWS


class EncodingScratch(NamedTuple):
    coordinates: np.ndarray  # of one row, before the projection, padded with zeros
    group: QueryGroup  # of rows to project
    projected: np.ndarray  # a row for each slot of the group


class EstimateQuantizer:
    """A `Quantizer` of `dimension` coordinates. Its threshold is the estimate of a row at the radius."""

    def __init__(self, tile: Tile, encoding: Encoding, dimension: int, is_l2: bool) -> None:
        self.tile, self.encoding, self.dimension, self.is_l2 = tile, encoding, dimension, is_l2
        self.code_size, self._static_tile = _round_up(dimension, tile.row_alignment), StaticValue(tile)
        self.compute_threshold: Callable[..., Threshold] = (
            _compute_l2_threshold if is_l2 else _compute_product_threshold
        )

    def quantize_items(self, rows: np.ndarray) -> QuantizedRows:
        codes, _, stats = self._encode_as(rows, CodeFormat.for_items(self.tile))
        stats[:, UNIT] = 0  # Panels store float32, and need no unit.
        return QuantizedRows(codes, stats)

    def quantize_queries(self, rows: np.ndarray) -> QuantizedRows:
        codes, _, stats = self.encode_queries(rows)
        return QuantizedRows(codes, stats)

    def encode_queries(self, rows: np.ndarray) -> QueryCodes:
        return self._encode_as(rows, CodeFormat.for_queries(self.tile))

    def project_rows(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Write the projected coordinates of `rows` to `out`: NaN for those that bytes cannot represent."""
        _project_rows(self._static_tile, self.encoding, self.allocate_scratch(), rows, out)

    def allocate_codes(self, row_count: int) -> QueryCodes:
        return QueryCodes(
            np.zeros((row_count, self.code_size), np.uint8),
            np.empty((row_count, count_widening_intervals(self.tile, self.code_size)), np.int32),
            np.empty((row_count, 3)),
        )

    def allocate_scratch(self) -> EncodingScratch:
        input_size = _round_up(len(self.encoding.center), self.tile.row_alignment)
        return EncodingScratch(
            np.zeros(input_size, np.float32),
            QueryGroup.allocate(self.tile, input_size),
            np.zeros((self.tile.query_count, self.code_size), np.float32),
        )

    def _encode_as(self, rows: np.ndarray, code_format: CodeFormat) -> QueryCodes:
        codes = self.allocate_codes(len(rows))
        _encode_rows(self._static_tile, self.encoding, self.allocate_scratch(), rows, code_format, codes)
        return codes


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _compute_l2_threshold(radius: Operand, scale: Operand, size: Operand, unit: Operand) -> Threshold:
    # (|x|^2 - 2 q.x) / (2 * scale(q)), where |q - x| = radius.
    return -0.5 / scale, 0, ((radius * unit) * (radius * unit) - size) * 0.5 / scale


def _compute_product_threshold(radius: Operand, scale: Operand, size: Operand, unit: Operand) -> Threshold:
    # -q.x / scale(q), where -q.x = radius.
    return 0, 0, radius * unit * unit / scale


@Kernel
def _encode_rows(
    tile: Tile,
    encoding: Encoding,
    scratch: EncodingScratch,
    rows: np.ndarray,
    code_format: CodeFormat,
    out: QueryCodes,
) -> None:
    configure_tile_registers(tile, True)
    for start in range(0, len(rows), tile.query_count):
        encode_group(tile, encoding, scratch, rows[start : start + tile.query_count], code_format, out, start)
    configure_tile_registers(tile, False)


@Kernel
def _project_rows(
    tile: Tile, encoding: Encoding, scratch: EncodingScratch, rows: np.ndarray, out: np.ndarray
) -> None:
    configure_tile_registers(tile, True)
    for start in range(0, len(rows), tile.query_count):
        _project_group(tile, encoding, scratch, rows[start : start + tile.query_count])
        for slot in range(min(tile.query_count, len(rows) - start)):
            copy_values(scratch.projected[slot, : out.shape[1]], out[start + slot])
    configure_tile_registers(tile, False)


@jit_inline
def get_query_format(tile: Tile) -> CodeFormat:
    return CodeFormat(MAX_CODE, 0, tile.wrapping_bytes)


@jit_subroutine
def encode_group(
    tile: Tile,
    encoding: Encoding,
    scratch: EncodingScratch,
    rows: np.ndarray,
    code_format: CodeFormat,
    out: QueryCodes,
    start: int,
) -> None:
    """Encode at most one tile's count of `rows` into `out`, from index `start`."""
    is_projected = len(encoding.axes.codes) > 0
    if is_projected:
        _project_group(tile, encoding, scratch, rows)
    for slot in range(len(rows)):
        if not is_projected:
            _normalize_row(encoding, rows[slot], scratch.coordinates)
        coordinates, index = scratch.projected[slot] if is_projected else scratch.coordinates, start + slot
        out.stats[index, SCALE], out.stats[index, SIZE] = _round_coordinates(
            tile, coordinates, code_format, out.codes[index], out.initial_scores[index]
        )
        out.stats[index, UNIT] = encoding.unit


@jit_subroutine
def _project_group(tile: Tile, encoding: Encoding, scratch: EncodingScratch, rows: np.ndarray) -> None:
    group, scales = scratch.group, scratch.group.estimates  # The estimates have no other use here.
    for slot in range(len(rows)):
        _normalize_row(encoding, rows[slot], scratch.coordinates)
        scales[slot, 0], _ = _round_coordinates(
            tile,
            scratch.coordinates,
            get_query_format(tile),
            group.codes[slot],
            group.initial_scores[slot],
        )
    estimate_group(tile, encoding.axes, group, len(rows), scratch.projected)
    for slot in range(len(rows)):  # With a weight of 0, an estimate is a negated inner product.
        projected, factor = scratch.projected[slot], -scales[slot, 0]
        for j in range(len(encoding.axes.codes) * tile.row_count):
            projected[j] *= factor


@jit_subroutine
def _normalize_row(encoding: Encoding, row: np.ndarray, out: np.ndarray) -> None:
    center, column_scales = encoding.center, encoding.column_scales
    if encoding.has_unit_norm:
        squared_norm = _sum_squares(row)
        factor = 1 / np.sqrt(squared_norm) if squared_norm > 0 else 1.0
        for j in range(len(row)):
            out[j] = (row[j] * factor - center[j]) * column_scales[j]
    else:
        for j in range(len(row)):
            out[j] = (row[j] - center[j]) * column_scales[j]


@jit_reassociate
def _sum_squares(row: np.ndarray) -> float:
    total = 0.0
    for j in range(len(row)):
        total += np.float64(row[j]) * np.float64(row[j])
    return total


@jit_subroutine
def _round_coordinates(
    tile: Tile, coordinates: np.ndarray, code_format: CodeFormat, code: np.ndarray, initial_scores: np.ndarray
) -> tuple[float, float]:
    """Return the scale and the size, or NaN if the row is too large."""
    scale, norm, error = round_row(coordinates, code_format, code)
    # The kernel's counterpart of `compute_initial_scores`.
    interval_size = tile.widening_interval * tile.step_bytes
    for interval in range(len(initial_scores)):
        first, second = _sum_runs(code[interval * interval_size :][:interval_size])
        first, second = -tile.row_byte_offset * first, -tile.row_byte_offset * second
        initial_scores[interval] = first & 0xFFFF | second << 16 if tile.wraps_int16 else first + second
    if np.isnan(error) or norm * code_format.max_code > MAX_SCALED_NORM:
        return np.nan, np.nan
    # |q' - x'|^2 <= 2 error(q)^2 + 2 error(x)^2 if q = x, so equal rows are estimated at zero or below.
    return scale, norm * norm - 2 * error * error


@jit_inline
def _sum_runs(code: np.ndarray) -> tuple[int, int]:
    """Sum the signed bytes 0 and 1 of every four, and the bytes 2 and 3."""
    first = second = np.int32(0)
    for j in range(len(code) // 4):
        first = np.int32(first + np.int8(code[4 * j]) + np.int8(code[4 * j + 1]))
        second = np.int32(second + np.int8(code[4 * j + 2]) + np.int8(code[4 * j + 3]))
    return int(first), int(second)
