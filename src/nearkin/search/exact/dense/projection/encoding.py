"""Round rows to bytes twice: at full width, and after a projection. docs/error-bounds.md has the errors."""

from typing import NamedTuple

import numpy as np

from nearkin.distances import TermMetric
from nearkin.kernels.compiler import Kernel, jit_reassociate
from nearkin.kernels.products import DOT_BYTES, FLOAT_TILE_COLUMNS, FLOAT_TILE_ROWS, multiply_float_tile
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.tiles import Tile, select_product_tile
from nearkin.search.exact.dense.int8.quantizers import Normalizer, pad_to_multiple
from nearkin.search.exact.dense.int8.rounding import (
    MAX_WRAPPING_BYTES,
    CodeFormat,
    compute_rounding_margin,
    round_row,
)
from nearkin.search.exact.dense.projection.basis import limit_spectral_norm

LEADING_AXES = FLOAT_TILE_COLUMNS  # on which rows are grouped into cells
FULL, PROJECTED = range(2)  # the two widths
FULL_ITEM_FORMAT = CodeFormat(max_code=63, offset=64)  # for which `compute_int8_dot` is fastest


class EncodedRows(NamedTuple):
    full_codes: np.ndarray
    projected_codes: np.ndarray
    stats: np.ndarray  # [row, (FULL, PROJECTED), (scale, norm, error)], as from `round_row`
    points: np.ndarray  # the coordinates on the `LEADING_AXES`
    point_errors: np.ndarray

    def select_rows(self, rows: slice) -> "EncodedRows":
        return EncodedRows(*(array[rows] for array in self))


class Projection(NamedTuple):
    """What the kernel needs to map a row to `((row * row_scale - center) * column_scales) @ axes.T`."""

    has_unit_norm: bool  # `row_scale` brings each row to length 1. Otherwise it is 1.
    center: np.ndarray
    column_scales: np.ndarray
    axis_panels: np.ndarray  # [panel, column, axis]: first the leading axes, then the rotated axes
    relative_error: float  # bounds the error of either float32 product, as a fraction of the row's length


class ProjectedEncoder:
    """Projects on the span of `axes`, which are orthonormal and ordered by descending variance."""

    def __init__(self, metric: TermMetric, normalizer: Normalizer, axes: np.ndarray) -> None:
        axis_count, column_count = axes.shape
        self._metric, self._normalizer = metric, normalizer
        self.tile = select_projected_tile(axis_count)
        self.code_size = pad_to_multiple(axis_count, self.tile.row_alignment)
        self.full_code_size = pad_to_multiple(column_count, DOT_BYTES)
        self.margin = compute_rounding_margin(max(self.code_size, self.full_code_size))
        # A random rotation spreads the variance over all bytes, which lowers the rounding error.
        rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((axis_count, axis_count)))[0]
        panels = np.concatenate(
            [_split_into_panels(axes[:LEADING_AXES]), _split_into_panels(rotation @ axes)]
        )
        axis_panels = allocate_aligned_zeros(panels.shape, np.float32)
        axis_panels[:] = panels
        self._projection = Projection(
            metric.has_unit_norm_embedding,
            normalizer.center.astype(np.float64),
            normalizer.column_scales.astype(np.float64),
            axis_panels,
            compute_rounding_margin(column_count) * axis_count**0.5,
        )

    def allocate_rows(self, row_count: int) -> EncodedRows:
        return EncodedRows(
            allocate_aligned_zeros((row_count, self.full_code_size), np.uint8),
            np.empty((row_count, self.code_size), np.uint8),
            np.empty((row_count, 2, 3), np.float32),
            np.empty((row_count, LEADING_AXES), np.float32),
            np.empty(row_count, np.float32),
        )

    def encode_items(self, items: np.ndarray, rows: np.ndarray, out: EncodedRows) -> None:
        """Encode `items[rows]` into `out`."""
        self._encode_rows(
            self._projection, items, rows, (FULL_ITEM_FORMAT, CodeFormat.for_items(self.tile)), out
        )

    def encode_queries(self, queries: np.ndarray) -> EncodedRows:
        return self._encode_queries(self._projection, queries)

    def compute_points(self, queries: np.ndarray) -> np.ndarray:
        """Return only the leading coordinates, which takes a fraction of the time."""
        projection = self._projection._replace(axis_panels=self._projection.axis_panels[:1])
        return self._encode_queries(projection, queries).points

    def _encode_queries(self, projection: Projection, queries: np.ndarray) -> EncodedRows:
        encoded, formats = self.allocate_rows(len(queries)), (CodeFormat(), CodeFormat.for_queries(self.tile))
        self._encode_rows(projection, queries, np.arange(len(queries)), formats, encoded)
        return encoded

    def _encode_rows(
        self,
        projection: Projection,
        items: np.ndarray,
        rows: np.ndarray,
        formats: tuple[CodeFormat, CodeFormat],
        out: EncodedRows,
    ) -> None:
        metric, normalizer = self._metric, self._normalizer
        if normalizer.has_nominal_columns or (metric.has_embedding and not projection.has_unit_norm):
            items = normalizer.expand_nominal(metric.embed_rows(items.take(rows, axis=0)))
            rows = np.arange(len(rows))
        values = np.zeros((FLOAT_TILE_ROWS, self.full_code_size), np.float32)
        projected = np.zeros(
            (FLOAT_TILE_ROWS, LEADING_AXES + self.code_size + FLOAT_TILE_COLUMNS), np.float32
        )
        _project_and_round(projection, items, rows, formats, values, projected, out)


def select_projected_tile(axis_count: int) -> Tile:
    """Return the product tile, with as long a widening interval as the codes allow."""
    tile = select_product_tile(axis_count)
    return (
        tile._replace(widening_interval=MAX_WRAPPING_BYTES // tile.step_bytes) if tile.wraps_int16 else tile
    )


def _split_into_panels(axes: np.ndarray) -> np.ndarray:
    padded = np.pad(limit_spectral_norm(axes), [(0, -len(axes) % FLOAT_TILE_COLUMNS), (0, 0)])
    return padded.reshape(-1, FLOAT_TILE_COLUMNS, axes.shape[1]).swapaxes(1, 2)


@Kernel
def _project_and_round(
    projection: Projection,
    items: np.ndarray,
    rows: np.ndarray,
    formats: tuple[CodeFormat, CodeFormat],
    values: np.ndarray,
    projected: np.ndarray,
    out: EncodedRows,
) -> None:
    center, column_scales = projection.center, projection.column_scales
    for start in range(0, len(rows), FLOAT_TILE_ROWS):
        count = min(FLOAT_TILE_ROWS, len(rows) - start)
        for slot in range(count):
            item, normalized = items[rows[start + slot]], values[slot]
            row_scale = _compute_inverse_norm(item) if projection.has_unit_norm else 1.0
            for j in range(len(center)):
                normalized[j] = (item[j] * row_scale - center[j]) * column_scales[j]
        for panel in range(len(projection.axis_panels)):
            multiply_float_tile(values, projection.axis_panels[panel], projected, panel * FLOAT_TILE_COLUMNS)
        for slot in range(count):
            index, coordinates = start + slot, projected[slot]
            stats = out.stats[index]
            scale, norm, error = round_row(values[slot], formats[FULL], out.full_codes[index])
            stats[FULL, 0], stats[FULL, 1], stats[FULL, 2] = scale, norm, error
            product_error = projection.relative_error * (norm + error)  # NaN if the row is too long
            out.point_errors[index] = product_error
            for axis in range(LEADING_AXES):
                out.points[index, axis] = 0 if np.isnan(product_error) else coordinates[axis]
            code = out.projected_codes[index]
            scale, norm, error = round_row(coordinates[LEADING_AXES:], formats[PROJECTED], code)
            stats[PROJECTED, 0], stats[PROJECTED, 1], stats[PROJECTED, 2] = scale, norm, error + product_error


@jit_reassociate
def _compute_inverse_norm(item: np.ndarray) -> float:
    """Return 1 for a zero vector, which stays zero as in `embed_rows`."""
    squares = 0.0
    for j in range(len(item)):
        squares += np.float64(item[j]) * np.float64(item[j])
    return 1 / np.sqrt(squares) if squares > 0 else 1.0
