"""The coarse quantizer of method="ivf". A list's distance is the estimated distance of its centroid."""

import numpy as np

from nearkin.distances.term_metric import ClosedForm, ClosedFormKind
from nearkin.kernels.compiler import Kernel
from nearkin.kernels.estimates import ESTIMATE_LANES
from nearkin.kernels.static import StaticValue
from nearkin.kernels.threads import map_slices
from nearkin.kernels.tiles import Tile, configure_tile_registers
from nearkin.search.approximate.ivf.encoder import QueryEncoder
from nearkin.search.approximate.ivf.query_codes import (
    CHUNKS_PER_TASK,
    PackedRows,
    QueryCodes,
    QueryGroup,
    estimate_group,
    load_query,
)
from nearkin.search.approximate.protocols import require_valid_state
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

LISTS_PER_SQRT_ROWS = 2
MAX_LISTS = 1 << 14
SAMPLES_PER_LIST = 40
ITERATIONS = 6
CHUNK_LIST_DISTANCES = 1 << 19


class KMeansQuantizer:
    """`parameters` are the centroids."""

    method_name = "ivf"

    def __init__(self, space: VectorSpace, encoder: QueryEncoder, parameters: np.ndarray) -> None:
        self.parameters, self.list_count, self._encoder = parameters, len(parameters), encoder
        is_aligned = self.list_count > 0 and self.list_count % ESTIMATE_LANES == 0
        require_valid_state(parameters.shape[1:] == (space.column_count,) and is_aligned)
        self.ranking_bytes = self.list_count * encoder.quantizer.code_size
        self.centroids = encoder.pack_rows(space, parameters)

    @classmethod
    def fit(
        cls, space: VectorSpace, encoder: QueryEncoder, rows: np.ndarray, form: ClosedForm
    ) -> "KMeansQuantizer":
        """Run Lloyd's algorithm on a sample of `rows`, assigning by the 8-bit estimates."""
        lane_groups = max(1, round(LISTS_PER_SQRT_ROWS * len(rows) ** 0.5 / ESTIMATE_LANES))
        list_count = min(MAX_LISTS, ESTIMATE_LANES * lane_groups)
        points, codes = _encode_sample(space, encoder, sample_rows(rows, SAMPLES_PER_LIST * list_count))
        rng = np.random.default_rng(0)
        centroids = points[np.resize(rng.permutation(len(points)), list_count)].astype(np.float64)
        for remaining in reversed(range(ITERATIONS)):
            current = cls(space, encoder, _project_centroids(form.kind, centroids))
            list_ids = current._assign_in_chunks(points, codes, space.thread_count)
            sizes, centroids = np.bincount(list_ids, minlength=list_count), np.zeros_like(centroids)
            _accumulate_means(points, list_ids, 1 / np.maximum(sizes, 1), centroids)
            # A nearly empty cluster restarts at a random point, which most likely lies in a large cluster.
            (restarted,) = np.nonzero(sizes <= (len(points) // (8 * list_count) if remaining > 1 else 0))
            centroids[restarted] = points[rng.integers(len(points), size=len(restarted))]
        return cls(space, encoder, _project_centroids(form.kind, centroids))

    def assign_lists(self, points: np.ndarray, codes: QueryCodes) -> np.ndarray:
        """Return the nearest list of each embedded row."""
        return self.estimate_list_distances(codes).argmin(axis=1)

    def estimate_list_distances(self, codes: QueryCodes) -> np.ndarray:
        """Return a row for each query, and a column for each list."""
        encoder, group, query_count = self._encoder, self._encoder.allocate_group(), len(codes.codes)
        out = np.empty((query_count + len(group.codes), self.list_count), np.float32)
        _estimate_list_distances(encoder.tile, encoder.threshold, self.centroids, codes, group, out)
        return out[:query_count]

    def _assign_in_chunks(self, points: np.ndarray, codes: QueryCodes, thread_count: int) -> np.ndarray:
        def assign_chunk(chunk: slice) -> np.ndarray:
            return self.assign_lists(points[chunk], codes.select_queries(chunk))

        chunk_size = CHUNK_LIST_DISTANCES // self.list_count
        return np.concatenate(map_slices(assign_chunk, len(points), chunk_size, thread_count))


def _encode_sample(
    space: VectorSpace, encoder: QueryEncoder, rows: np.ndarray
) -> tuple[np.ndarray, QueryCodes]:
    """Return the embeddings and the codes of those `rows` that can be quantized."""
    points = np.empty((len(rows), space.column_count), np.promote_types(space.items.dtype, np.float32))

    def encode_chunk(chunk: slice) -> QueryCodes:
        points[chunk] = space.embed_rows(rows[chunk])
        return encoder.encode_queries(points[chunk])

    chunks = map_slices(encode_chunk, len(rows), CHUNKS_PER_TASK * space.chunk_row_count, space.thread_count)
    codes = QueryCodes(*map(np.concatenate, zip(*chunks, strict=True)))
    keep_mask = codes.quantized_mask
    return (points, codes) if keep_mask.all() else (points[keep_mask], codes.select_queries(keep_mask))


def _project_centroids(kind: ClosedFormKind, means: np.ndarray) -> np.ndarray:
    """Turn cluster means into centroids that the metric can measure."""
    if kind == ClosedFormKind.MISMATCHES:
        return np.rint(means)
    if kind == ClosedFormKind.INNER_PRODUCT:  # Equal norms, or the longest centroid would take every row.
        norms = np.linalg.norm(means, axis=1, keepdims=True)
        return means / np.where(norms > 0, norms, 1) * np.median(norms)
    return means


@Kernel
def _accumulate_means(
    points: np.ndarray, list_ids: np.ndarray, inverse_sizes: np.ndarray, means: np.ndarray
) -> None:
    for index in range(len(points)):
        point, mean, weight = points[index], means[list_ids[index]], inverse_sizes[list_ids[index]]
        for j in range(len(point)):
            mean[j] += weight * point[j]


@Kernel
def _estimate_list_distances(
    tile: Tile,
    threshold: StaticValue,
    centroids: PackedRows,
    queries: QueryCodes,
    group: QueryGroup,
    out: np.ndarray,
) -> None:
    configure_tile_registers(tile, True)
    for start in range(0, len(queries.codes), tile.query_count):
        group_size = min(tile.query_count, len(queries.codes) - start)
        for slot in range(group_size):
            load_query(threshold, group, slot, queries, start + slot)
        estimate_group(tile, centroids, group, group_size, out[start:])
    configure_tile_registers(tile, False)
