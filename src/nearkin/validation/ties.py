"""The tie rule: rows at the k-th distance share equally what the nearer rows leave of k."""

import numpy as np

TIE_TOLERANCE = 1e-11  # Distances whose relative difference is smaller are equal.
FLOAT32_TIE_TOLERANCE = 1e-5


def compute_vote_fractions(
    distances: np.ndarray, k: int, slot_counts: np.ndarray | None = None
) -> np.ndarray:
    """Return the fraction of its vote that each neighbor casts, for rows of sorted `distances`.

    A neighbor fills one of the k slots, or as many as `slot_counts` says.

    >>> compute_vote_fractions(np.array([[1.0, 2, 2, 3]]), k=2).tolist()
    [[1.0, 0.5, 0.5, 0.0]]
    """
    fractions, kth_distances = np.zeros(distances.shape), distances[:, min(k, distances.shape[1]) - 1, None]
    fractions[:, :k] = 1
    # That is the result of most rows: those with no tie across the k-th column, and one slot for each voter.
    needs_sharing = distances[:, k : k + 1] <= kth_distances + _compute_margins(kth_distances, TIE_TOLERANCE)
    if slot_counts is not None:
        needs_sharing = np.concatenate([needs_sharing, slot_counts[:, :k] != 1], axis=1)
    if np.count_nonzero(needs_sharing):
        (rows,) = np.nonzero(needs_sharing.any(axis=1))
        fractions[rows] = _share_votes(distances[rows], k, None if slot_counts is None else slot_counts[rows])
    return fractions


def _share_votes(distances: np.ndarray, k: int, slot_counts: np.ndarray | None) -> np.ndarray:
    if slot_counts is None:
        kth_distances = distances[:, k - 1, None]
    else:
        is_incomplete = slot_counts[:, :-1].cumsum(axis=1) < k * (1 - TIE_TOLERANCE)
        kth_distances = distances[np.arange(len(distances)), is_incomplete.sum(axis=1)][:, None]
    is_nearer, is_within, tied_fractions = split_at_kth_distance(distances, kth_distances, k, slot_counts)
    return np.where(is_nearer, 1, is_within * tied_fractions)


def split_at_kth_distance(
    distances: np.ndarray,
    kth_distances: np.ndarray,
    k: int,
    slot_counts: np.ndarray | None = None,
    tolerance: float = TIE_TOLERANCE,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return masks of the nearer neighbors and of those nearer or tied, and a tied one's vote fraction."""
    margins = _compute_margins(kth_distances, tolerance)
    is_nearer, is_within = distances < kth_distances - margins, distances <= kth_distances + margins
    nearer_slots, within_slots = _count_slots(is_nearer, slot_counts), _count_slots(is_within, slot_counts)
    free_slots = k - nearer_slots
    return is_nearer, is_within, free_slots / np.maximum(within_slots - nearer_slots, free_slots)


def average_over_ties(distances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Replace each neighbor's value by the mean over the neighbors at the same distance.

    For every k, a query's first k results have the sum of `values * compute_vote_fractions(distances, k)`.
    The last two axes of `values` match the sorted `distances`.

    >>> average_over_ties(np.array([[1.0, 2, 2, 3]]), np.array([[1.0, 0, 1, 0]])).tolist()
    [[1.0, 0.5, 0.5, 0.0]]
    """
    is_start = np.ones(distances.shape, bool)
    previous = distances[:, :-1]
    is_start[:, 1:] = distances[:, 1:] > previous + TIE_TOLERANCE * np.abs(previous)
    if is_start.all():
        return values
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=distances.size)
    means = np.add.reduceat(values.reshape(-1, distances.size), starts, axis=1) / lengths.astype(values.dtype)
    return np.repeat(means, lengths, axis=1).reshape(values.shape)


def _compute_margins(distances: np.ndarray, tolerance: float) -> np.ndarray:
    """Return finite margins, so that infinite distances tie too."""
    return tolerance * np.minimum(np.abs(distances), np.finfo(distances.dtype).max)


def _count_slots(mask: np.ndarray, slot_counts: np.ndarray | None) -> np.ndarray:
    return np.add.reduce(mask if slot_counts is None else mask * slot_counts, axis=1, keepdims=True)
