"""Quantize rows to bytes, with statistics that bound a distance. docs/error-bounds.md has the proofs.

A tile computes an exact integer `score` from two codes, and passes the row if

    scale * score + A * size + B * error + C >= 0.

(scale, size, error) are the stats of the stored row. (A, B, C) is the threshold, which `compute_threshold`
derives from a radius and the stats of the query. Every row within that radius must pass. Whatever cannot be
quantized gets NaN, which always passes.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from nearkin.distances.term_metric import ClosedForm, ClosedFormKind
from nearkin.distances.tracing import Operand
from nearkin.kernels.tiles import Tile, select_byte_tile, select_product_tile
from nearkin.search.exact.dense.int8.rounding import (
    MAX_MAGNITUDE,
    CodeFormat,
    compute_rounding_margin,
    round_rows_scaled,
    round_rows_to_grid,
)
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

MAX_CODE_SIZE = 1 << 16  # keeps scores within 32 bits, and the rounding margin small
MAX_INDICATORS = 16  # per nominal column
SAMPLE_VALUES = 1 << 18

type Threshold = tuple[Operand | float, Operand | float, Operand | float]  # traced into the kernels


class QuantizedRows(NamedTuple):
    codes: np.ndarray
    stats: np.ndarray  # a few floats per row


class Quantizer(Protocol):
    tile: Tile
    code_size: int  # bytes per row, padded for the tile
    compute_threshold: Callable[..., Threshold]  # of (radius, *query_stats)

    def quantize_items(self, rows: np.ndarray) -> QuantizedRows:
        """Quantize embedded stored rows. Their stats are (scale, size, error)."""

    def quantize_queries(self, rows: np.ndarray) -> QuantizedRows:
        """Quantize embedded queries. Their stats are the `query_stats` of `compute_threshold`."""


def fit_quantizer(space: VectorSpace, rows: np.ndarray) -> Quantizer | None:
    """Fit a quantizer on a sample of `rows`. Return None if there is none for this metric and data."""
    form = space.metric.get_closed_form(space.column_count)
    if form is None:
        return None
    sample = sample_embedded_rows(space, rows)
    quantizer: Quantizer
    if form.kind.counts_bits:
        if not _is_binary(sample).all():
            return None
        quantizer = BitQuantizer(form)
    elif form.kind in (ClosedFormKind.L1, ClosedFormKind.LINF):
        quantizer = GridQuantizer(form, sample)
    else:
        quantizer = ScaledQuantizer(form, sample)
    return quantizer if quantizer.code_size <= MAX_CODE_SIZE else None


def sample_embedded_rows(space: VectorSpace, rows: np.ndarray) -> np.ndarray:
    """Return enough of `rows` to fit a `Normalizer`."""
    return space.embed_rows(sample_rows(rows, min(1024, max(64, SAMPLE_VALUES // space.column_count))))


def pad_to_multiple(count: int, multiple: int) -> int:
    return count + -count % multiple


def _is_binary(rows: np.ndarray) -> np.ndarray:
    return ((rows == 0) | (rows == 1)).all(axis=1)


class Normalizer:
    """Float32 coordinates in which the closed form is a plain norm, and a typical row is centered and near 1.

    The coordinates are `(expand_nominal(rows) - center) * column_scales`, each within 2 ** -22 of its exact
    value or infinite. They measure distances multiplied by `unit`, a power of two.

    A nominal column becomes indicators. Categories may share one, which only makes rows seem nearer.
    """

    def __init__(self, form: ClosedForm, sample: np.ndarray) -> None:
        (self._nominal_columns,) = np.nonzero(form.nominal_mask)
        category_counts = sample[:, self._nominal_columns].max(axis=0) + 1.0
        self._indicator_counts = np.clip(category_counts, 2, MAX_INDICATORS).astype(int)
        # A mismatch changes two indicators, so each is scaled to carry half of its term.
        indicator_scale = {ClosedFormKind.L2: 0.5**0.5, ClosedFormKind.L1: 0.5}.get(form.kind, 1)
        nominal_scales = form.column_scales[self._nominal_columns] * indicator_scale
        scales = np.concatenate(
            [form.column_scales[~form.nominal_mask], np.repeat(nominal_scales, self._indicator_counts)]
        )
        sample = self.expand_nominal(sample)
        middle = len(sample) // 2
        center = np.sort(sample, axis=0)[middle] * (form.kind != ClosedFormKind.INNER_PRODUCT)
        with np.errstate(over="ignore"):
            magnitudes = np.sort(np.abs((sample - center.astype(np.float64)) * scales).max(axis=1))
        first_nonzero = min(int(np.searchsorted(magnitudes, 0, "right")), len(magnitudes) - 1)
        typical_magnitude = magnitudes[max(middle, first_nonzero)]
        self.unit = float(np.ldexp(1.0, np.clip(-np.frexp(typical_magnitude)[1], -1000, 1000)))
        scales = scales * self.unit
        fits_float32 = sample.dtype != np.float64 and (np.abs(np.frexp(scales)[1]) < 100).all()
        dtype = np.float32 if fits_float32 else np.float64
        self.center, self.column_scales = center.astype(dtype), scales.astype(dtype)

    @property
    def has_nominal_columns(self) -> bool:
        return len(self._nominal_columns) > 0

    def expand_nominal(self, rows: np.ndarray) -> np.ndarray:
        """Replace the nominal columns with indicator columns at the end."""
        if not self.has_nominal_columns:
            return rows
        indicators = [
            (rows[:, column] % count)[:, None] == np.arange(count)
            for column, count in zip(self._nominal_columns, self._indicator_counts, strict=True)
        ]
        return np.ascontiguousarray(np.hstack([np.delete(rows, self._nominal_columns, axis=1), *indicators]))


class ScaledQuantizer:
    """For L2 and inner products. A row x becomes x' = scale * code, with error >= |x - x'|.

    The score is the inner product of the codes.
    """

    def __init__(self, form: ClosedForm, sample: np.ndarray) -> None:
        self._normalizer = Normalizer(form, sample)
        self._is_l2 = form.kind == ClosedFormKind.L2
        column_count = len(self._normalizer.center)
        self.tile = select_product_tile(column_count)
        self.code_size = pad_to_multiple(column_count, self.tile.row_alignment)
        self.compute_threshold = compute_l2_threshold if self._is_l2 else _compute_product_threshold
        self._margin = compute_rounding_margin(self.code_size)

    def quantize_items(self, rows: np.ndarray) -> QuantizedRows:
        codes, stats = self._round_rows(rows, CodeFormat.for_items(self.tile))
        return QuantizedRows(codes, compute_item_stats(stats, self._margin, self._is_l2))

    def quantize_queries(self, rows: np.ndarray) -> QuantizedRows:
        return self._round_rows(rows, CodeFormat.for_queries(self.tile))

    def _round_rows(self, rows: np.ndarray, code_format: CodeFormat) -> QuantizedRows:
        normalizer = self._normalizer
        codes, stats = np.empty((len(rows), self.code_size), np.uint8), np.empty((len(rows), 5))
        stats[:, 3], stats[:, 4] = normalizer.unit, self._margin
        values = np.zeros(self.code_size, np.float32)
        rows = normalizer.expand_nominal(rows)
        round_rows_scaled(
            rows, normalizer.center, normalizer.column_scales, code_format, values, codes, stats
        )
        return QuantizedRows(codes, stats)


def compute_item_stats(rounding_stats: np.ndarray, margin: float, is_l2: bool = True) -> np.ndarray:
    """Convert each row's (scale, norm, error), from `round_row`, to its (scale, size, error)."""
    scale, norm, error = rounding_stats.T[:3].astype(np.float64)
    low, high = 1 - margin, 1 + margin
    size = low * norm**2 - high * error**2 if is_l2 else high * norm + error
    return np.stack([scale, size, error], axis=1)


def compute_l2_threshold(
    radius: Operand, scale: Operand, norm: Operand, error: Operand, unit: Operand, margin: Operand
) -> Threshold:
    # |q' - x'| <= radius + error(q) + error(x), squared, and divided by 2 * scale(q).
    widened = (radius * unit + error) * (1 + margin)
    return -0.5 / scale, widened / scale, (widened * widened - (1 - margin) * norm * norm) * 0.5 / scale


def _compute_product_threshold(
    radius: Operand, scale: Operand, norm: Operand, error: Operand, unit: Operand, margin: Operand
) -> Threshold:
    # -radius <= q.x <= q'.x' + error(q) |x| + |q'| error(x), divided by scale(q).
    widened = (radius + margin * abs(radius) + 1e-300) * unit * unit
    return (error + margin * norm) / scale, (1 + margin) * norm / scale, widened / scale


class GridQuantizer:
    """For L1 and L-infinity. All rows share one grid of 256 steps per column.

    The score is the sum, or the maximum, of the codes' absolute differences. Values outside the grid are
    clipped, which moves no two rows further apart.
    """

    def __init__(self, form: ClosedForm, sample: np.ndarray) -> None:
        self._normalizer = normalizer = Normalizer(form, sample)
        self._is_l1 = form.kind == ClosedFormKind.L1
        self.tile = select_byte_tile(form.kind)
        self.code_size = pad_to_multiple(len(normalizer.center), self.tile.row_alignment)
        self.compute_threshold = _compute_grid_threshold
        with np.errstate(all="ignore"):
            values = (normalizer.expand_nominal(sample) - normalizer.center) * normalizer.column_scales
            values = np.sort(np.nan_to_num(values), axis=0)
            trim_count = len(values) // 256  # A few outliers should not coarsen the grid.
            low, high = np.clip(values[[trim_count, -1 - trim_count]], -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self._steps_per_unit = np.float32(255 / max(1.25 * (high - low).max(), 1 / MAX_MAGNITUDE))
        self._origin = np.rint(127.5 - (low + high) / 2 * self._steps_per_unit).astype(np.float32)

    @property
    def distance_margin(self) -> float:
        """A row within about this of the bound passes: each of two roundings errs by a quarter step."""
        step = 1 / self._normalizer.unit / float(self._steps_per_unit)
        return step / 2 * (len(self._origin) if self._is_l1 else 1)

    def quantize_items(self, rows: np.ndarray) -> QuantizedRows:
        codes, errors = self._round_rows(rows)
        return QuantizedRows(codes, np.stack([np.full(len(rows), -1.0), np.zeros(len(rows)), errors], axis=1))

    def quantize_queries(self, rows: np.ndarray) -> QuantizedRows:
        codes, errors = self._round_rows(rows)
        constants = np.broadcast_to([self._normalizer.unit, self._steps_per_unit], (len(rows), 2))
        return QuantizedRows(codes, np.column_stack([errors, constants]))

    def _round_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        normalizer = self._normalizer
        codes, errors = np.zeros((len(rows), self.code_size), np.uint8), np.empty(len(rows))
        round_rows_to_grid(
            normalizer.expand_nominal(rows),
            normalizer.center,
            normalizer.column_scales,
            self._steps_per_unit,
            self._origin,
            self._is_l1,
            np.empty(len(self._origin), np.float32),
            codes,
            errors,
        )
        return codes, errors


def _compute_grid_threshold(
    radius: Operand, error: Operand, unit: Operand, steps_per_unit: Operand
) -> Threshold:
    # score <= radius + error(q) + error(x), in steps of the grid.
    return 0, 1, (radius * unit * steps_per_unit + error) * (1 + 2.0**-18)


class BitQuantizer:
    """For the closed forms on rows of zeros and ones. The score is the number of ones in common."""

    def __init__(self, form: ClosedForm) -> None:
        self._column_scale = form.column_scales[0]
        self.tile = select_byte_tile(form.kind)
        self.code_size = pad_to_multiple(-(-len(form.column_scales) // 8), self.tile.row_alignment)
        self.compute_threshold: Callable[..., Threshold] = {
            ClosedFormKind.MISMATCHES: _compute_mismatch_threshold,
            ClosedFormKind.JACCARD: _compute_jaccard_threshold,
            ClosedFormKind.OVERLAP: _compute_overlap_threshold,
        }[form.kind]

    def quantize_items(self, rows: np.ndarray) -> QuantizedRows:
        codes, popcounts = self._pack_bits(rows)
        return QuantizedRows(codes, np.stack([np.ones(len(rows)), popcounts, np.zeros(len(rows))], axis=1))

    def quantize_queries(self, rows: np.ndarray) -> QuantizedRows:
        codes, popcounts = self._pack_bits(rows)
        return QuantizedRows(codes, np.stack([popcounts, np.full(len(rows), self._column_scale)], axis=1))

    def _pack_bits(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = np.zeros((len(rows), self.code_size), np.uint8)
        codes[:, : -(-rows.shape[1] // 8)] = np.packbits(rows != 0, axis=1)
        return codes, np.where(_is_binary(rows), np.bitwise_count(codes).sum(axis=1), np.nan)


def _compute_mismatch_threshold(radius: Operand, popcount: Operand, column_scale: Operand) -> Threshold:
    # popcount(q) + popcount(x) - 2 * score <= radius / column_scale.
    # The left side is an integer, so a margin of 0.5 admits no further row.
    return -0.5, 0, (radius / column_scale + 0.5 - popcount) / 2


def _compute_overlap_threshold(radius: Operand, popcount: Operand, column_scale: Operand) -> Threshold:
    # 1 - column_scale * score <= radius. The score is an integer, so a margin of 0.5 admits no further row.
    return 0, 0, (radius - 1) / column_scale + 0.5


def _compute_jaccard_threshold(radius: Operand, popcount: Operand, column_scale: Operand) -> Threshold:
    # 1 - score / (popcount(q) + popcount(x) - score) <= radius, solved for the score.
    fraction = np.where(radius < 1, (1 - radius) / (2 - radius), 0) * (1 - 2.0**-18)
    return -fraction, 0, -fraction * popcount
