"""Project wide rows on their leading principal axes, as few as still rank the neighbors well.

The lists, the centroids and the graph then hold only the projected *points*. Reranking makes up for the rest.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin.distances.minkowski import Euclidean
from nearkin.kernels.threads import map_slices
from nearkin.search.approximate.ivf.costs import REFERENCE_WORKLOAD
from nearkin.search.approximate.ivf.encoder import QueryEncoder
from nearkin.search.approximate.ivf.query_codes import CHUNKS_PER_TASK
from nearkin.search.approximate.ivf.scaled_codes import Encoding
from nearkin.search.approximate.protocols import require_valid_state
from nearkin.search.exact.dense.projection.basis import fit_principal_axes
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

DIMENSION_STEP = 64  # a cache line of codes, and a whole number of every tile's panels
MAX_DIMENSION = 512
DIMENSION_FRACTIONS = (
    0.4,
    2 / 3,
)  # of the columns. Fewer axes are much faster to fit, so they are tried first.
SAMPLE_ROWS = 4096
MAX_COORDINATE = 2**16  # in magnitude, so that no float32 sum overflows
MAX_RANK_INFLATION = 2  # of the last true neighbor among the estimates, on average
RERANKS_PER_RANK = 3.5  # The stopping rule overshoots, and a graph needs a wider beam.
RERANK_NANOSECONDS, RERANK_BYTES_PER_NANOSECOND = 60, 12
READ_ROWS_PER_SQRT_ROWS = 5  # the centroids, and the rows of a few lists
READ_BYTES_PER_NANOSECOND = 60  # of codes, for a single query


class Projection(NamedTuple):
    """`encoder` takes the user's rows, and `point_encoder` gives the same codes from their points."""

    axes: np.ndarray | None
    encoder: QueryEncoder
    point_encoder: QueryEncoder

    @classmethod
    def from_axes(cls, space: VectorSpace, encoder: QueryEncoder, axes: np.ndarray | None) -> Self:
        """`encoder` is for all columns. `axes` may come from a file. With None, points are embedded rows."""
        if axes is None:
            return cls(None, encoder, encoder)
        quantizer, column_count = encoder.kernel_quantizer, space.column_count
        require_valid_state(quantizer is not None and axes.dtype == np.float32 and axes.ndim == 2)
        require_valid_state(axes.shape[1] == column_count and len(axes) > 0 == len(axes) % DIMENSION_STEP)
        assert quantizer is not None

        def create_plain_encoder(dimension: int) -> QueryEncoder:
            center, scales = np.zeros(dimension, np.float32), np.ones(dimension, np.float32)
            return encoder.with_encoding(Encoding(center, scales, quantizer.encoding.unit, False), dimension)

        packed_axes = create_plain_encoder(column_count).pack_rows(space._replace(metric=Euclidean()), axes)
        projecting_encoder = encoder.with_encoding(quantizer.encoding._replace(axes=packed_axes), len(axes))
        return cls(axes, projecting_encoder, create_plain_encoder(len(axes)))

    def project_space(self, space: VectorSpace) -> VectorSpace:
        """Return the space whose items are the points of `space.items`."""
        quantizer = self.encoder.kernel_quantizer
        if self.axes is None or quantizer is None:
            return space
        points = np.empty((len(space.items), len(self.axes)), np.float32)
        map_slices(
            lambda chunk: quantizer.project_rows(space.items[chunk], points[chunk]),
            len(points),
            CHUNKS_PER_TASK * space.chunk_row_count,
            space.thread_count,
        )
        return space._replace(items=points, metric=Euclidean())


def fit_axes(
    space: VectorSpace, encoder: QueryEncoder, rows: np.ndarray, pilot_rows: np.ndarray, neighbors: np.ndarray
) -> np.ndarray | None:
    """Return the axes that make a query cheapest, or None to keep all columns.

    `neighbors[i]` are the nearest `rows` of `pilot_rows[i]`, in order.
    """
    quantizer, column_count = encoder.kernel_quantizer, space.column_count
    limits = {
        min(MAX_DIMENSION, int(fraction * column_count)) // DIMENSION_STEP * DIMENSION_STEP
        for fraction in DIMENSION_FRACTIONS
    } - {0}
    if quantizer is None or not limits:
        return None

    def compute_coordinates(selected_rows: np.ndarray) -> np.ndarray:
        encoding, coordinates = quantizer.encoding, np.empty((len(selected_rows), column_count), np.float32)

        def fill_chunk(chunk: slice) -> None:
            with np.errstate(all="ignore"):
                values = (space.embed_rows(selected_rows[chunk]) - encoding.center) * encoding.column_scales
                np.fmax(np.fmin(values, MAX_COORDINATE), -MAX_COORDINATE, out=coordinates[chunk])

        map_slices(fill_chunk, len(selected_rows), space.chunk_row_count, space.thread_count)
        return coordinates

    sample = compute_coordinates(sample_rows(rows, SAMPLE_ROWS))
    norms = np.sqrt(np.einsum("ij,ij->i", sample, sample))
    sample *= np.minimum(1, 2 * np.median(norms) / np.maximum(norms, 1e-30))[:, None]  # limits outliers
    queries, candidates = compute_coordinates(pilot_rows), compute_coordinates(neighbors.ravel())
    for limit in sorted(limits):
        axes = fit_principal_axes(sample, limit).astype(np.float32)
        projected_candidates = (candidates @ axes.T).reshape(*neighbors.shape, limit)
        last_ranks = _measure_last_ranks(queries @ axes.T, projected_candidates, quantizer.is_l2)
        dimension = _choose_dimension(space, len(rows), last_ranks)
        if 0 < dimension < limit:
            break
    if not dimension:
        return None
    # A rotation spreads the variance over all coordinates, so that each uses the whole range of a byte.
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((dimension, dimension)))[0]
    return rotation.astype(np.float32) @ axes[:dimension]


def _measure_last_ranks(queries: np.ndarray, candidates: np.ndarray, is_l2: bool) -> np.ndarray:
    """Return, for each multiple of `DIMENSION_STEP` axes, the mean rank of a query's last neighbor."""
    terms = np.square(queries[:, None] - candidates) if is_l2 else -queries[:, None] * candidates
    estimates = terms.reshape(*terms.shape[:2], -1, DIMENSION_STEP).sum(axis=3).cumsum(axis=2)
    last_estimates = estimates[:, : REFERENCE_WORKLOAD.k].max(axis=1, keepdims=True)
    return (estimates <= last_estimates).sum(axis=1).mean(axis=0)


def _choose_dimension(space: VectorSpace, row_count: int, last_ranks: np.ndarray) -> int:
    """Return the number of axes with the least cost of reading codes and reranking, or 0 for none."""
    dimensions, k = DIMENSION_STEP * np.arange(1, len(last_ranks) + 1), REFERENCE_WORKLOAD.k
    column_count, read_rows = space.column_count, READ_ROWS_PER_SQRT_ROWS * row_count**0.5
    rank_cost = RERANKS_PER_RANK * (RERANK_NANOSECONDS + space.items[0].nbytes / RERANK_BYTES_PER_NANOSECOND)
    costs = dimensions * (read_rows + column_count) / READ_BYTES_PER_NANOSECOND + last_ranks * rank_cost
    costs[last_ranks > MAX_RANK_INFLATION * k] = np.inf
    unprojected_cost = column_count * read_rows / READ_BYTES_PER_NANOSECOND + k * rank_cost
    return int(dimensions[costs.argmin()]) if costs.min() < unprojected_cost else 0
