"""The filter for Euclidean distances and inner products: float16 codes, multiplied on the tensor cores.

A pair passes if `code(query) . code(row) - offset(row)` reaches the query's threshold. Every row within the
bound does, as `docs/error-bounds.md` proves. Below, a and b are the scaled query and row, and a' and b' their
codes.
"""

# mypy: allow-untyped-defs

from math import sqrt
from typing import NamedTuple, Self

import numpy as np
import torch
import triton
import triton.language as tl

from nearkin.distances import TermMetric
from nearkin.distances.term_metric import ClosedForm, ClosedFormKind
from nearkin.distances.tracing import Operand, trace_function
from nearkin.search.backends.gpu.candidates import (
    POSITIONS_PER_WORD_GROUP,
    Bounds,
    Candidates,
    record_candidates,
)
from nearkin.search.backends.gpu.codegen import generate_scalar_function
from nearkin.search.backends.gpu.device import Device
from nearkin.search.backends.gpu.reductions import LAUNCH_OPTIONS

SAMPLE_ROW_COUNT = 1024
TYPICAL_CODE = 2.0**6
MAX_CODE = 2.0**15
MIN_CODE = 2.0**-14  # smaller float16 values are subnormal and less precise, so they are flushed to zero
RELATIVE_ROUNDING_ERROR = 1 / 2000  # float16 rounds by 1 / 2048; the excess covers every float64 step
ADDITION_ERROR = 2.0**-22  # the most that a tensor core loses in one addition, relative to sum(|terms|)

MAX_COLUMN_COUNT = 1 << 20
MAX_BLOCK_COLUMNS = 128  # in one matrix product
QUANTIZE_BLOCK_VALUES = 2048
BLOCK_ROWS = 128
MIN_TENSOR_CORE_CAPABILITY = (8, 0)  # on earlier GPUs, Triton multiplies float32 copies in shared memory


class FilterTile(NamedTuple):
    """The queries and columns of one matrix product with `BLOCK_ROWS` rows, and how it is scheduled."""

    query_count: int
    max_column_count: int
    warp_count: int
    stage_count: int
    program_count: int  # enough to keep every multiprocessor busy until the end


TENSOR_CORE_TILE = FilterTile(128, MAX_BLOCK_COLUMNS, warp_count=4, stage_count=2, program_count=4096)
FLOAT32_TILE = FilterTile(32, 16, warp_count=4, stage_count=1, program_count=4096)


def select_filter_tile(capability: tuple[int, int]) -> FilterTile:
    """Return a tile that fits the shared memory of every GPU of this compute capability."""
    return FLOAT32_TILE if capability < MIN_TENSOR_CORE_CAPABILITY else TENSOR_CORE_TILE


def compute_l2_threshold(
    bound: Operand, query_norm: Operand, max_row_norm: Operand, scale: Operand, column_count: int
) -> Operand:
    # If |a - b| <= radius, then |b| <= |a| + radius, so |a' - b'| <= code_radius.
    radius = bound * scale
    code_radius = (
        radius
        + _bound_quantization_error(query_norm, column_count)
        + _bound_quantization_error(query_norm + radius, column_count)
    )
    # |a' - b'| <= code_radius is equivalent to a'.b' - |b'|^2 / 2 >= (|a'|^2 - code_radius^2) / 2.
    summation_error = _bound_summation_error(column_count) * (query_norm**2 + (query_norm + code_radius) ** 2)
    return (query_norm**2 - code_radius**2) / 2 - summation_error


def compute_inner_product_threshold(
    bound: Operand, query_norm: Operand, max_row_norm: Operand, scale: Operand, column_count: int
) -> Operand:
    # |a.b - a'.b'| <= |a - a'| |b| + |a'| |b - b'|, unless a code was clipped.
    query_error, row_error = (
        _bound_quantization_error(norm, column_count) for norm in (query_norm, max_row_norm)
    )
    min_product = -bound * scale * scale - query_error * (max_row_norm + row_error) - query_norm * row_error
    summation_error = _bound_summation_error(column_count) * (query_norm * max_row_norm + abs(min_product))
    return np.where(np.maximum(query_norm, max_row_norm) < MAX_CODE, min_product - summation_error, -np.inf)


def _bound_quantization_error(norm: Operand, column_count: int) -> Operand:
    return RELATIVE_ROUNDING_ERROR * norm + 2 * MIN_CODE * sqrt(column_count)


def _bound_summation_error(column_count: int) -> float:
    relative_error = ADDITION_ERROR * (column_count + 8)
    return relative_error / (1 - relative_error)  # the allowance is itself one of the terms


class TensorCoreFilter:
    """Holds the float16 codes of the rows in `row_order`."""

    def __init__(
        self, rows: torch.Tensor, row_order: torch.Tensor, metric: TermMetric, closed_form: ClosedForm
    ) -> None:
        column_count, is_l2 = rows.shape[1], closed_form.kind == ClosedFormKind.L2
        self._capability = Device(rows.device).get_compute_capability()
        self._normalizes = metric.has_unit_norm_embedding
        is_one_block = column_count <= MAX_BLOCK_COLUMNS
        self._block_columns = (
            max(16, triton.next_power_of_2(column_count)) if is_one_block else MAX_BLOCK_COLUMNS // 2
        )
        column_scales = torch.tensor(closed_form.column_scales, device=rows.device)
        if is_l2:
            sample = rows[row_order[:SAMPLE_ROW_COUNT]].double()
            self._center, spread = self._estimate_center_and_spread(sample, column_scales)
        else:
            self._center, spread = (
                torch.zeros_like(column_scales),
                torch.stack(rows.aminmax()).double().abs().max(),
            )
        self._scale = (TYPICAL_CODE / spread).clamp(1e-100, 1e100)
        self._column_scales = column_scales * self._scale
        self._codes, half_squared_norms = self._quantize_rows(rows, row_order)
        self._max_half_squared_norm = half_squared_norms.max()
        self._offsets = half_squared_norms if is_l2 else torch.zeros_like(half_squared_norms)
        self._offsets[len(row_order) :] = np.nan  # padding reaches no threshold

        def compute_threshold(
            distance: Operand, query_norm: Operand, max_row_norm: Operand, scale: Operand
        ) -> Operand:
            compute = compute_l2_threshold if is_l2 else compute_inner_product_threshold
            return compute(
                metric.to_closed_form_bound(distance), query_norm, max_row_norm, scale, column_count
            )

        (threshold,) = trace_function(compute_threshold, 4)
        self._threshold_function = generate_scalar_function(threshold, 4)

    @classmethod
    def create_if_supported(
        cls, rows: torch.Tensor, row_order: torch.Tensor, metric: TermMetric
    ) -> Self | None:
        """Return the filter, or None if it cannot bound `metric` on these rows."""
        closed_form = metric.get_closed_form(rows.shape[1])
        if (
            closed_form is None
            or closed_form.kind not in (ClosedFormKind.L2, ClosedFormKind.INNER_PRODUCT)
            or closed_form.nominal_mask.any()
            or rows.shape[1] > MAX_COLUMN_COUNT
            or (metric.has_embedding and not metric.has_unit_norm_embedding)
        ):
            return None
        return cls(rows, row_order, metric, closed_form)

    def encode_queries(self, queries: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._quantize_rows(
            queries, torch.arange(len(queries), dtype=torch.int32, device=queries.device)
        )

    def find_candidates(
        self,
        encoded_queries: tuple[torch.Tensor, ...],
        bounds: Bounds,
        prefix_length: int,
        candidates: Candidates,
    ) -> None:
        query_count, capacity = candidates.entries.shape
        tile = select_filter_tile(self._capability)
        block_columns = min(self._block_columns, tile.max_column_count)
        query_blocks = triton.cdiv(query_count, tile.query_count)
        row_blocks = triton.cdiv(prefix_length, BLOCK_ROWS)
        rows_per_program = BLOCK_ROWS * triton.cdiv(row_blocks, triton.cdiv(tile.program_count, query_blocks))
        _filter_rows[query_blocks, triton.cdiv(prefix_length, rows_per_program)](
            *encoded_queries, bounds.distances, query_count,
            self._codes, self._offsets, prefix_length, rows_per_program,
            self._threshold_function, self._max_half_squared_norm, self._scale,
            *candidates, capacity,
            tile.query_count, BLOCK_ROWS, self._codes.shape[1], block_columns,
            num_warps=tile.warp_count, num_stages=tile.stage_count, **LAUNCH_OPTIONS,
        )  # fmt: skip

    def _estimate_center_and_spread(
        self, sample: torch.Tensor, column_scales: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the median, and the 90th percentile of the rows' largest deviation from it.

        The filter is exact with any center and spread. These make it selective.
        """
        if self._normalizes:
            sample = torch.nn.functional.normalize(sample, eps=1e-300)
        # PyTorch's `median` and `kthvalue` raise under `torch.use_deterministic_algorithms`.
        center = sample.sort(dim=0).values[(len(sample) - 1) // 2] * (column_scales > 0)
        deviations = ((sample - center) * column_scales).abs().amax(dim=1)
        return center, deviations.sort().values[-1 - len(deviations) // 10]

    def _quantize_rows(
        self, rows: torch.Tensor, row_order: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the codes of `rows[row_order]` and half their squared norms, padded with the last row's."""
        row_count, column_count = len(row_order), rows.shape[1]
        padded_row_count = row_count + -row_count % POSITIONS_PER_WORD_GROUP
        padded_column_count = column_count + -column_count % self._block_columns
        codes = rows.new_empty((padded_row_count, padded_column_count), dtype=torch.float16)
        half_squared_norms = rows.new_empty(padded_row_count, dtype=torch.float32)
        block_rows = QUANTIZE_BLOCK_VALUES // self._block_columns
        _quantize_rows[(padded_row_count // block_rows,)](
            rows, row_order, row_count, column_count,
            self._center, self._column_scales, self._normalizes, MIN_CODE, MAX_CODE,
            codes, half_squared_norms, block_rows, self._block_columns, **LAUNCH_OPTIONS,
        )  # fmt: skip
        return codes, half_squared_norms


@triton.jit
def _load_as_float64(rows, columns, column_count):
    return tl.load(rows + columns, columns < column_count, other=0).to(tl.float64)


@triton.jit(do_not_specialize=["row_count"])
def _quantize_rows(
    row_values, row_order, row_count, column_count,
    center, column_scales, NORMALIZE: tl.constexpr, MIN_CODE: tl.constexpr, MAX_CODE: tl.constexpr,
    codes, half_squared_norms, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    positions = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    lanes = tl.arange(0, BLOCK_COLUMNS)[None, :]
    rows = row_values + tl.load(row_order + tl.minimum(positions, row_count - 1)).to(tl.int64) * column_count
    row_scales = tl.full((BLOCK_ROWS, 1), 1, tl.float64)
    if NORMALIZE:
        squared_norms = tl.zeros((BLOCK_ROWS, 1), tl.float64)
        for first_column in range(0, column_count, BLOCK_COLUMNS):
            values = _load_as_float64(rows, first_column + lanes, column_count)
            squared_norms += tl.sum(values * values, axis=1, keep_dims=True)
        row_scales /= tl.sqrt(tl.where(squared_norms > 0, squared_norms, 1))
    squared_code_norms = tl.zeros((BLOCK_ROWS, 1), tl.float64)
    for first_column in range(0, column_count, BLOCK_COLUMNS):
        columns = first_column + lanes
        values = _load_as_float64(rows, columns, column_count) * row_scales
        values -= _load_as_float64(center, columns, column_count)
        values = (values * _load_as_float64(column_scales, columns, column_count)).to(tl.float32)
        values = tl.where(tl.abs(values) < MIN_CODE, 0, values)
        code = tl.minimum(tl.maximum(values, -MAX_CODE), MAX_CODE).to(tl.float16)
        tl.store(codes + positions * (tl.cdiv(column_count, BLOCK_COLUMNS) * BLOCK_COLUMNS) + columns, code)
        rounded = code.to(tl.float32)
        squared_code_norms += tl.sum((rounded * rounded).to(tl.float64), axis=1, keep_dims=True)
    tl.store(half_squared_norms + positions, (squared_code_norms / 2).to(tl.float32))


@triton.jit
def _load_norm(half_squared_norms):
    return tl.sqrt(2 * tl.load(half_squared_norms).to(tl.float64))


@triton.jit(do_not_specialize=["query_count", "prefix_length", "capacity"])
def _filter_rows(
    query_codes, query_half_squared_norms, bound_distances, query_count,
    row_codes, offsets, prefix_length, rows_per_program,
    compute_threshold: tl.constexpr, max_half_squared_norm, scale,
    entries, counts, capacity,
    BLOCK_QUERIES: tl.constexpr, BLOCK_ROWS: tl.constexpr,
    COLUMN_COUNT: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    first_query = tl.program_id(0) * BLOCK_QUERIES
    queries = first_query + tl.arange(0, BLOCK_QUERIES)
    # Padding repeats the last query, with a threshold that no row reaches.
    clamped_queries = tl.minimum(queries, query_count - 1)
    query_norms = _load_norm(query_half_squared_norms + clamped_queries)
    bound = tl.load(bound_distances + clamped_queries)
    thresholds = compute_threshold(bound, query_norms, _load_norm(max_half_squared_norm), tl.load(scale))
    thresholds = tl.where((queries < query_count) & (bound == bound), thresholds.to(tl.float32), float("inf"))
    lanes = tl.arange(0, BLOCK_COLUMNS)
    query_block = query_codes + clamped_queries[:, None] * COLUMN_COUNT + lanes[None, :]
    if COLUMN_COUNT == BLOCK_COLUMNS:
        loaded_queries = tl.load(query_block)
    first_position = tl.program_id(1) * rows_per_program
    next_offsets = tl.load(offsets + first_position + tl.arange(0, BLOCK_ROWS))
    for start in range(
        first_position, tl.minimum(prefix_length, first_position + rows_per_program), BLOCK_ROWS
    ):
        first_row = row_codes + tl.cast(start, tl.int64) * COLUMN_COUNT
        row_block = first_row + (tl.arange(0, BLOCK_ROWS)[None, :] * COLUMN_COUNT + lanes[:, None])
        # With offsets and thresholds in the accumulator, the scores never leave the tensor cores' layout.
        scores = -thresholds[:, None] - next_offsets[None, :]
        next_start = tl.where(start + BLOCK_ROWS < prefix_length, start + BLOCK_ROWS, start)
        next_offsets = tl.load(offsets + next_start + tl.arange(0, BLOCK_ROWS))
        if COLUMN_COUNT == BLOCK_COLUMNS:
            scores = tl.dot(loaded_queries, tl.load(row_block), scores)
        else:
            for column in range(0, COLUMN_COUNT, BLOCK_COLUMNS):
                scores = tl.dot(tl.load(query_block + column), tl.load(row_block + column), scores)
        record_candidates(scores >= 0, first_query, start, entries, counts, capacity)
