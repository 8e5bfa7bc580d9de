"""Score how well each query's nearest other rows predict its target."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nearkin.validation.targets import WeightedTargets
from nearkin.validation.ties import FLOAT32_TIE_TOLERANCE, average_over_ties, split_at_kth_distance

MAX_PRIOR_SHARE = 0.5  # The neighbors always hold at least half of a vote's weight.

type ClassLoss = Literal["log", "brier"]


def compute_prior_share(total_weights: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the prior's share of a vote in which the neighbors have `total_weights`."""
    return np.minimum(shrinkage / (total_weights + shrinkage), MAX_PRIOR_SHARE)


class LeaveOneOutScorer:
    """Computes the loss of a vote for several neighbor counts at once.

    Parameters
    ----------
    distances : ndarray of shape (query_count, search_k)
        Each query's sorted distances to rows other than itself and its group.
    query_targets, neighbor_targets : WeightedTargets
        The targets of the queries, and of each query's neighbors.
    neighbor_counts : sequence of int
        The values of k to score.
    priors : ndarray of shape (query_count, output_count), optional
        Each query's estimate without neighbors; for classes, only the probability of its true class.
        Shrinkage requires it, and the loss "log" for classes.
    loss : {"log", "brier"}
        The loss for classes. For numbers it is the squared error in standard deviations.
    tapered : bool
        Whether a neighbor's weight falls linearly with its rank.

    Examples
    --------
    >>> y = WeightedTargets.from_unweighted(np.array([0, 0, 1]), is_classification=True)
    >>> neighbors = y.take_rows(np.array([[1, 2]]))
    >>> scorer = LeaveOneOutScorer(np.array([[1.0, 2]]), y.take_rows([0]), neighbors, [1, 2], loss="brier")
    >>> scorer.compute_losses().tolist()
    [[0.0], [0.5]]
    """

    def __init__(
        self,
        distances: np.ndarray,
        query_targets: WeightedTargets,
        neighbor_targets: WeightedTargets,
        neighbor_counts: Sequence[int] | np.ndarray,
        *,
        priors: np.ndarray | None = None,
        loss: ClassLoss = "log",
        tapered: bool = False,
    ) -> None:
        self._is_log_loss = bool(query_targets.class_count) and loss == "log"
        y_true, values = query_targets.values, neighbor_targets.values
        # An outcome is linear in the vote: the true class's probability, or the error in each output.
        if self._is_log_loss:
            outcomes = (values == y_true[:, None])[None]
        elif query_targets.class_count:
            outcomes, priors = _compute_class_errors(y_true, values, query_targets.class_count), None
        else:
            scales = query_targets.compute_std() * np.sqrt(y_true.shape[1])
            outcomes = np.moveaxis((values - y_true[:, None]) / scales, 2, 0)
            priors = None if priors is None else (priors - y_true) / scales
        self._prior_outcomes = None if priors is None else priors.T.astype(np.float32)[:, :, None]
        weights = neighbor_targets.weights.astype(np.float32)
        self._weights = average_over_ties(distances, weights)
        self._weighted_outcomes = average_over_ties(distances, weights * outcomes.astype(np.float32))
        remaining_slots = np.asarray(neighbor_counts) - np.arange(distances.shape[1])[:, None]
        self._rank_weights = remaining_slots.clip(0, None if tapered else 1).astype(np.float32)
        self._query_weights = query_targets.weights / query_targets.weights.sum()

    def compute_losses(
        self, kernel_weights: np.ndarray | None = None, shrinkages: Sequence[float] | np.ndarray = (0,)
    ) -> np.ndarray:
        """Return the mean loss for each neighbor count (rows) and each shrinkage (columns)."""
        # The floor avoids subnormal float32 numbers, which are slow.
        kernel = (
            np.float32(1) if kernel_weights is None else np.maximum(kernel_weights, 1e-20).astype(np.float32)
        )
        total_weights = (kernel * self._weights) @ self._rank_weights + np.float32(1e-35)
        means = (kernel * self._weighted_outcomes) @ self._rank_weights / total_weights
        losses = []
        for shrinkage in shrinkages:
            outcomes = means
            if shrinkage:
                assert self._prior_outcomes is not None
                outcomes = means + compute_prior_share(total_weights, shrinkage) * (
                    self._prior_outcomes - means
                )
            query_losses = _compute_log_loss(outcomes[0]) if self._is_log_loss else (outcomes**2).sum(axis=0)
            losses.append(self._query_weights @ query_losses)
        return np.stack(losses, axis=1)


def score_distance_matrix(distances: np.ndarray, outputs: np.ndarray, k: int) -> float:
    """Return the leave-one-out R² of a uniform vote, from all distances instead of sorted neighbors.

    Row i of the float32 `distances` belongs to row i of `outputs`, and its diagonal is overwritten. With
    one-hot `outputs`, the result is the Brier skill score.
    """
    np.fill_diagonal(distances, np.inf)
    kth_distances = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
    is_nearer, is_within, tied_fractions = split_at_kth_distance(
        distances, kth_distances, k, tolerance=FLOAT32_TIE_TOLERANCE
    )
    nearer_sums, within_sums = (mask.astype(np.float32) @ outputs for mask in (is_nearer, is_within))
    y_pred, y_true = (
        (nearer_sums + tied_fractions * (within_sums - nearer_sums)) / k,
        outputs[: len(distances)],
    )
    return float(1 - np.square(y_pred - y_true).sum() / np.square(y_true - outputs.mean(axis=0)).sum())


def _compute_class_errors(y_true: np.ndarray, neighbor_codes: np.ndarray, class_count: int) -> np.ndarray:
    """Return each neighbor's one-hot code minus its query's, with the classes on the first axis."""
    codes = np.column_stack([y_true, neighbor_codes])
    if class_count > codes.shape[1]:  # Renumber each query's classes, so that memory ignores `class_count`.
        codes, class_count = (codes[:, :, None] == codes[:, None]).argmax(axis=2), codes.shape[1]
    one_hot = (codes == np.arange(class_count)[:, None, None]).astype(np.float32)
    return one_hot[:, :, 1:] - one_hot[:, :, :1]


def _compute_log_loss(probabilities: np.ndarray) -> np.ndarray:
    """Add the loss of one wrong label, so that a sample without errors does not lead to certainty."""
    return -np.log(probabilities.clip(1e-9, 1)) - np.log((1 - probabilities).clip(1e-7, 1)) / len(
        probabilities
    )
