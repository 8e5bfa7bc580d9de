"""The coarse quantizer of method="lsh": the lists are the buckets of a locality-sensitive hash.

Each bit of the hash says on which side of a hyperplane a row falls. Gaussian normals preserve Euclidean
distances and angles, Cauchy ones preserve Manhattan distances, and single columns preserve Hamming distances.
Each hyperplane lies at the median, so that its bit halves the rows. A query also probes buckets other than
its own (multi-probe LSH, Lv et al., 2007): a bucket's distance sums, over the bits that differ, the squared
distance of the query from the hyperplane.
"""

import numpy as np

from nearkin.distances.term_metric import ClosedForm, ClosedFormKind
from nearkin.kernels.compiler import Kernel, jit_reassociate
from nearkin.search.approximate.ivf.encoder import QueryEncoder
from nearkin.search.approximate.ivf.query_codes import NO_PACKED_ROWS, QueryCodes
from nearkin.search.approximate.protocols import require_valid_state
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

BUCKET_ROWS = 64
MIN_BITS, MAX_BITS = 5, 12
SAMPLE_ROWS = 4096
TIE_BREAK = (
    0.013  # Sampled bits are all equally far from their hyperplanes; tied buckets are probed together.
)
POWER_ITERATIONS = 4
CANDIDATE_HYPERPLANES = 256


class LshQuantizer:
    """`parameters` has one row per bit: the normal of its hyperplane, followed by its offset."""

    method_name = "lsh"
    centroids = NO_PACKED_ROWS

    def __init__(self, space: VectorSpace, encoder: QueryEncoder, parameters: np.ndarray) -> None:
        bit_count = len(parameters)
        require_valid_state(
            parameters.shape[1:] == (space.column_count + 1,) and MIN_BITS <= bit_count <= MAX_BITS
        )
        self.parameters, self.list_count = parameters, 1 << bit_count
        self.ranking_bytes = 32 * (parameters.size + self.list_count)

    @classmethod
    def fit(
        cls, space: VectorSpace, encoder: QueryEncoder, rows: np.ndarray, form: ClosedForm
    ) -> "LshQuantizer":
        bit_count = int(np.clip(round(np.log2(len(rows) / BUCKET_ROWS)), MIN_BITS, MAX_BITS))
        sample = space.embed_rows(sample_rows(rows, SAMPLE_ROWS))
        sample = sample[encoder.encode_queries(sample).quantized_mask].astype(np.float64)
        with np.errstate(
            all="ignore"
        ):  # If a degenerate sample gives poor hyperplanes, calibration shows it.
            normals = _NORMAL_SAMPLERS[form.kind](sample, form.column_scales, np.random.default_rng(0))
            projections = sample @ normals.T
            is_binary = form.kind == ClosedFormKind.MISMATCHES
            offsets = np.full(len(normals), 0.5) if is_binary else np.median(projections, axis=0)
            margins = projections - offsets
            hyperplanes = np.column_stack([normals, offsets])[_select_bits(margins, bit_count)]
            hyperplanes /= np.median(np.abs(margins).max(axis=1))
        return cls(space, encoder, np.nan_to_num(hyperplanes))

    def assign_lists(self, points: np.ndarray, codes: QueryCodes) -> np.ndarray:
        """Return the bucket of each embedded row."""
        normals, offsets = self.parameters[:, :-1], self.parameters[:, -1]
        return (points @ normals.T > offsets) @ (1 << np.arange(len(offsets)))

    def compute_list_distances(self, points: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with the distance from each embedded row to each bucket."""
        _compute_bucket_distances(points, self.parameters, out)


def _draw_gaussian_normals(
    sample: np.ndarray, column_scales: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Normals biased towards the principal components, and orthogonal if there are enough columns."""
    centered = (sample - np.median(sample, axis=0)) * column_scales
    magnitudes = np.abs(centered).max(axis=1, keepdims=True)
    centered /= np.where(magnitudes > 0, magnitudes, 1)  # so that outliers weigh no more than other rows
    basis = rng.standard_normal((len(column_scales), min(MAX_BITS, len(column_scales))))
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(centered.T @ (centered @ basis))[0]
    rotation = np.linalg.qr(rng.standard_normal((MAX_BITS, basis.shape[1])))[0]  # equalizes the variances
    return rotation @ basis.T * column_scales


def _draw_cauchy_normals(
    sample: np.ndarray, column_scales: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    normals = rng.standard_cauchy((CANDIDATE_HYPERPLANES, len(column_scales)))
    return normals / np.linalg.norm(normals, axis=1, keepdims=True) * column_scales


def _draw_axis_normals(sample: np.ndarray, column_scales: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    columns = np.resize(rng.permutation(len(column_scales)), (CANDIDATE_HYPERPLANES, 1))
    return 1.0 * (columns == np.arange(len(column_scales)))


_NORMAL_SAMPLERS = {
    ClosedFormKind.L2: _draw_gaussian_normals,
    ClosedFormKind.L1: _draw_cauchy_normals,
    ClosedFormKind.MISMATCHES: _draw_axis_normals,
}


def _select_bits(margins: np.ndarray, bit_count: int) -> list[int]:
    """Greedily select the hyperplanes that leave the fewest pairs of rows in the same bucket."""
    candidate_bits, buckets, selected = (margins > 0).T, np.zeros(len(margins), np.int64), []
    for _ in range(bit_count):
        collision_counts = [np.square(np.bincount(2 * buckets + bits)).sum() for bits in candidate_bits]
        selected.append(int(np.argmin(collision_counts)))
        buckets = 2 * buckets + candidate_bits[selected[-1]]
    return selected


@jit_reassociate
def _project_point(point: np.ndarray, normal: np.ndarray) -> float:
    """Unlike a matrix product, this rounds identically in every batch."""
    total = 0.0
    for j in range(len(point)):
        total += point[j] * normal[j]
    return total


@Kernel
def _compute_bucket_distances(points: np.ndarray, hyperplanes: np.ndarray, out: np.ndarray) -> None:
    """Each bit doubles the table of distances: one half for the buckets in which it is 0, and one for 1."""
    for query in range(len(out)):
        distances = out[query]
        distances[0] = 0
        for bit in range(len(hyperplanes)):
            margin = _project_point(points[query], hyperplanes[bit]) - hyperplanes[bit, -1]
            penalty = min(margin * margin, 1e30) * (1 + bit * TIE_BREAK)
            zero_penalty, one_penalty = (
                np.float32(penalty * (margin > 0)),
                np.float32(penalty * (margin <= 0)),
            )
            zero_half, one_half = distances[: 1 << bit], distances[1 << bit :]
            for bucket in range(len(zero_half)):
                one_half[bucket] = zero_half[bucket] + one_penalty
                zero_half[bucket] += zero_penalty
