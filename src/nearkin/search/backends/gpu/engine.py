"""Search the rows that one GPU holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
import triton

from nearkin.distances import TermMetric
from nearkin.errors import InputError
from nearkin.kernels.formula import trace_formula
from nearkin.progress import track_progress
from nearkin.search.backends.gpu.candidates import Bounds, CandidateFilter, Candidates
from nearkin.search.backends.gpu.codegen import generate_distance_function
from nearkin.search.backends.gpu.device import Device
from nearkin.search.backends.gpu.direct_scan import DirectScan
from nearkin.search.backends.gpu.rerank import NeighborPool, StoredRows
from nearkin.search.backends.gpu.rounds import plan_rounds
from nearkin.search.backends.gpu.tensor_core_filter import TensorCoreFilter
from nearkin.search.core.request import SearchRequest

MAX_ROW_COUNT = 2**31 - 2**20  # kernels use 32-bit row positions, which overshoot by less than this margin
MAX_BATCH_SLOTS = 1 << 25  # of 16 bytes each, for the candidates and the values of a batch of queries
MAX_BATCH_TERMS = 1 << 42  # about a second of the direct scan, which keeps Ctrl-C and progress responsive
SAFETY_FACTOR_GROWTH = 8
INITIAL_RADIUS_CAPACITY = 1024


class _ShuffledRows:
    """The allowed rows in a random order, and the filters over them.

    Each is complete on the GPU before it is shared, since another thread may search on another stream.
    """

    def __init__(self, stored: StoredRows, metric: TermMetric, request: SearchRequest) -> None:
        self.allowed_mask, self._stored = request.allowed_mask, stored
        device = stored.rows.device
        self.row_order = torch.randperm(
            request.allowed_count, dtype=torch.int32, device=device, generator=torch.Generator(device)
        )
        if self.allowed_mask is not None:
            self.row_order = Device(device).upload_array(self.allowed_mask).nonzero()[self.row_order, 0].int()
        self._tensor_core_filter = TensorCoreFilter.create_if_supported(stored.rows, self.row_order, metric)
        Device(device).synchronize_stream()

    def iterate_attempts(self) -> Iterator[tuple[CandidateFilter, int]]:
        """Yield a filter and a safety factor for each attempt at the remaining queries, cheapest first."""
        if self._tensor_core_filter:
            yield self._tensor_core_filter, 1
            yield self._tensor_core_filter, SAFETY_FACTOR_GROWTH
        for exponent in count():
            yield self._direct_scan, SAFETY_FACTOR_GROWTH**exponent

    @cached_property
    def _direct_scan(self) -> DirectScan:
        direct_scan = DirectScan(self._stored, self.row_order)
        Device(self.row_order.device).synchronize_stream()
        return direct_scan


class _QueryBatch(NamedTuple):
    """Some of a request's queries, encoded for one filter."""

    query_indices: torch.Tensor
    queries: torch.Tensor  # float64
    candidate_filter: CandidateFilter
    encoded_queries: tuple[torch.Tensor, ...]
    row_order: torch.Tensor

    def make_bounds(self, distances: torch.Tensor) -> Bounds:
        """Return bounds that admit every row at exactly these distances."""
        return Bounds(distances, torch.full_like(self.query_indices, MAX_ROW_COUNT))

    def find_neighbors(
        self, stored: StoredRows, bounds: Bounds, prefix_length: int, capacity: int
    ) -> NeighborPool:
        candidates = Candidates.allocate_buffers(len(self.queries), capacity, self.queries.device)
        self.candidate_filter.find_candidates(self.encoded_queries, bounds, prefix_length, candidates)
        return NeighborPool.from_candidates(candidates, self.row_order, stored, self.queries, bounds)


class GpuEngine:
    """Searches one tensor of encoded rows. Queries and results are tensors on its device."""

    def __init__(self, rows: torch.Tensor, metric: TermMetric) -> None:
        if len(rows) > MAX_ROW_COUNT:
            raise InputError(
                f"One GPU index holds at most {MAX_ROW_COUNT:,} rows; got {len(rows):,}. "
                "Split them with Dask."
            )
        column_count, self._device, self._metric = rows.shape[1], Device(rows.device), metric
        parameters = np.ascontiguousarray(metric.get_column_parameters(column_count), np.float64)
        distance_function = generate_distance_function(trace_formula(metric, column_count))
        self._stored = StoredRows(rows, distance_function, self._device.upload_array(parameters))
        self._shuffled_rows: _ShuffledRows | None = None

    def search_top_k(self, request: SearchRequest, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the distances and rows of each query's k nearest neighbors."""
        distances = torch.empty(
            (len(request.queries), k), dtype=torch.float64, device=self._device.torch_device
        )
        rows = torch.empty_like(distances, dtype=torch.int64)

        def search_batch(batch: _QueryBatch, safety_factor: int) -> torch.Tensor:
            query_count = len(batch.queries)
            bounds = batch.make_bounds(distances.new_full((query_count,), np.inf))
            *early_rounds, last_round = plan_rounds(request.allowed_count, k, safety_factor)
            for prefix_length, capacity, bound_rank in early_rounds:
                pool = batch.find_neighbors(self._stored, bounds, prefix_length, capacity)
                pool.write_ranks(bound_rank - 1, bound_rank, *bounds)
            pool = batch.find_neighbors(self._stored, bounds, last_round.prefix_length, last_round.capacity)
            result = distances.new_empty((query_count, k)), rows.new_empty((query_count, k))
            pool.write_ranks(0, k, *result)
            distances[batch.query_indices], rows[batch.query_indices] = result
            return pool.counts < k

        def get_capacity(safety_factor: int) -> int:
            return max(capacity for _, capacity, _ in plan_rounds(request.allowed_count, k, safety_factor))

        self._search_with_retries(request, search_batch, get_capacity)
        return distances, rows

    def search_radius(self, request: SearchRequest, radii: np.ndarray) -> tuple[torch.Tensor, ...]:
        """Return flat distances and rows, and the neighbor count and query index of each segment."""
        device_radii, batch_results = self._device.upload_array(radii), []

        def search_batch(batch: _QueryBatch, safety_factor: int) -> torch.Tensor:
            bounds = batch.make_bounds(device_radii[batch.query_indices])
            pool = batch.find_neighbors(
                self._stored, bounds, request.allowed_count, get_capacity(safety_factor)
            )
            is_complete = ~pool.has_overflowed
            batch_results.append(
                (*pool.sort_neighbors(), pool.counts[is_complete], batch.query_indices[is_complete])
            )
            return ~is_complete

        def get_capacity(safety_factor: int) -> int:
            return min(request.allowed_count, safety_factor * INITIAL_RADIUS_CAPACITY)

        self._search_with_retries(request, search_batch, get_capacity)
        return tuple(map(torch.cat, zip(*batch_results, strict=True)))

    def _search_with_retries(
        self,
        request: SearchRequest,
        search_batch: Callable[[_QueryBatch, int], torch.Tensor],
        get_capacity: Callable[[int], int],
    ) -> None:
        """Pass all queries to `search_batch`, and retry those in the mask that it returns until none is left.

        Batches are limited by GPU memory and run on one stream, so the CPU driver's batching does not apply.
        """
        query_count, column_count = request.queries.shape
        with (
            torch.cuda.device_of(self._stored.rows),
            _report_small_gpu(),
            track_progress("Searching", query_count) as advance,
        ):
            pending = torch.arange(query_count, device=self._device.torch_device)
            shuffled_rows = self._get_shuffled_rows(request)
            for candidate_filter, safety_factor in shuffled_rows.iterate_attempts():
                batch_size = min(
                    MAX_BATCH_SLOTS // (get_capacity(safety_factor) + column_count),
                    MAX_BATCH_TERMS // (request.allowed_count * column_count),
                )
                failed = []
                for query_indices in pending.split(max(1, batch_size)):
                    queries = request.queries[query_indices].double()
                    encoded_queries = candidate_filter.encode_queries(queries)
                    batch = _QueryBatch(
                        query_indices, queries, candidate_filter, encoded_queries, shuffled_rows.row_order
                    )
                    failed.append(query_indices[search_batch(batch, safety_factor)])
                    advance(len(query_indices) - len(failed[-1]))
                pending = torch.cat(failed)
                if not len(pending):
                    return

    def _get_shuffled_rows(self, request: SearchRequest) -> _ShuffledRows:
        """Reuse those of the previous search if it had the same mask. Masks are never modified in place."""
        shuffled_rows = self._shuffled_rows
        if shuffled_rows is None or shuffled_rows.allowed_mask is not request.allowed_mask:
            shuffled_rows = self._shuffled_rows = _ShuffledRows(self._stored, self._metric, request)
        return shuffled_rows


@contextmanager
def _report_small_gpu() -> Iterator[None]:
    try:
        yield
    except triton.OutOfResources as error:
        raise InputError(
            f"This GPU has too little {error.name} for the search: it needs {error.required:,} and has "
            f'{error.limit:,}. Use device="cpu".'
        ) from None
