"""Turn neighbors into an estimate. Nothing here searches, so the neighbors may come from any index."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from nearkin.errors import InputError
from nearkin.validation.leave_one_out import compute_prior_share
from nearkin.validation.ties import TIE_TOLERANCE

type KernelName = Literal["uniform", "distance", "inverse_square", "exponential", "gaussian"]
type KernelFunction = Callable[[np.ndarray], np.ndarray]
type Kernel = KernelName | Literal["power"] | KernelFunction  # Only tuning selects "power".

KERNEL_NAMES: tuple[str, ...] = get_args(KernelName.__value__)
INVERSE_KERNEL_EXPONENTS = {"distance": 1, "inverse_square": 2}
SMOOTH_KERNEL_EXPONENTS = {"exponential": 1, "gaussian": 2}


class Neighborhoods(NamedTuple):
    """The neighbors of a block of queries, nearest first, including all that tie with the k-th."""

    query_indices: np.ndarray
    distances: np.ndarray
    point_indices: np.ndarray
    weights: np.ndarray  # each neighbor's sample weight times its vote fraction
    values: np.ndarray  # a class code, or an adjusted value for each target
    priors: np.ndarray  # each query's estimate without neighbors
    target_std: np.ndarray | float = 0.0  # the standard deviation of the targets that a point merges


class VoteResult(NamedTuple):
    """A counted vote. Each query's `weights` and `prior_weights` sum to 1."""

    neighborhoods: Neighborhoods
    weights: np.ndarray
    prior_weights: np.ndarray
    estimates: np.ndarray  # a probability for each class, or a number for each target

    @property
    def is_empty(self) -> bool:
        """Whether these queries have no point within the radius. Each has a placeholder of weight 0."""
        return not (self.weights[:1].any() or self.prior_weights[:1].any())

    def compute_weighted_std(self) -> np.ndarray:
        """Return the weighted root mean square deviation of the neighbors' values from each estimate."""
        neighborhoods = self.neighborhoods
        deviations = np.hypot(neighborhoods.values - self.estimates[:, None], neighborhoods.target_std)
        return np.hypot.reduce(deviations * np.sqrt(self.weights)[:, :, None], axis=1)


@dataclass(frozen=True)
class VotingRule:
    """How many neighbors vote, and with what weights."""

    k: int
    kernel: Kernel = "uniform"
    bandwidth: float = 1.0
    shrinkage: float = 0.0  # the prior's weight, where a typical nearest row has weight 1
    distance_offset: float = 0.0  # The kernel "power" is `(distance + distance_offset) ** (-1 / bandwidth)`.
    class_ranks: tuple[int, ...] = ()  # The lowest wins a tie that nothing else breaks. Default: class codes.
    radius: float | None = (
        None  # If given, all points within it vote, and `k` is only a default for searches.
    )

    def evaluate_kernel(self, distances: np.ndarray) -> np.ndarray:
        """Return the kernel weight of each of a query's sorted `distances`."""
        if not isinstance(self.kernel, str):
            return _validate_kernel_weights(self.kernel(distances), distances.shape)
        if self.kernel == "uniform":
            return np.ones_like(distances)
        nearest = distances[:, :1]
        if self.kernel in INVERSE_KERNEL_EXPONENTS:
            if (nearest < 0).any():
                raise InputError(
                    f"weights={self.kernel!r} needs distances of at least 0, but the metric gave "
                    f'{nearest.min():g}. Use "uniform" or "exponential".'
                )
            # Relative to the nearest distance, so that an exact match takes all the weight.
            ratios = np.divide(nearest, distances, out=np.ones_like(distances), where=distances > nearest)
            return ratios ** INVERSE_KERNEL_EXPONENTS[self.kernel]
        with np.errstate(invalid="ignore", over="ignore"):  # Distances may be infinite.
            if self.kernel == "power":
                return np.fmin((nearest + self.distance_offset) / (distances + self.distance_offset), 1) ** (
                    1 / self.bandwidth
                )
            exponents = (nearest - distances) / self.bandwidth
            if self.kernel == "gaussian":
                exponents *= np.abs(distances + nearest) / self.bandwidth
            return np.exp(np.fmin(exponents, 0, out=exponents), out=exponents)

    def count_votes(self, neighborhoods: Neighborhoods, class_frequencies: np.ndarray | None) -> VoteResult:
        """Average the neighbors' values and the prior. `class_frequencies` is None for regression."""
        weights = neighborhoods.weights * self.evaluate_kernel(neighborhoods.distances)
        total_weights = np.add.reduce(weights, axis=1, keepdims=True)
        if callable(self.kernel) and not total_weights.all():
            nearest_distance = neighborhoods.distances[total_weights.argmin(), 0]
            raise InputError(
                "The `weights` function gave weight 0 to all neighbors of a row, of which the nearest is at "
                f"distance {nearest_distance:g}. Return a positive weight for at least the nearest."
            )
        prior_weights = compute_prior_share(total_weights, self.shrinkage)
        weights /= total_weights / (1 - prior_weights)
        estimates = prior_weights * neighborhoods.priors
        if class_frequencies is None:
            estimates += np.add.reduce(weights[:, :, None] * neighborhoods.values, axis=1)
        else:
            estimates += _sum_weights_by_class(neighborhoods.values, weights, len(class_frequencies))
            np.minimum(estimates, 1, out=estimates)
            self._break_class_ties(estimates, neighborhoods, class_frequencies)
        return VoteResult(neighborhoods, weights, prior_weights, estimates)

    def _break_class_ties(
        self, probabilities: np.ndarray, neighborhoods: Neighborhoods, class_frequencies: np.ndarray
    ) -> None:
        """Where classes tie, raise the winner's probability by one ulp, so that `argmax` selects it."""
        max_probabilities = np.maximum.reduce(probabilities, axis=1)
        is_tied = probabilities >= max_probabilities[:, None] * (1 - TIE_TOLERANCE)
        if np.count_nonzero(is_tied) == len(is_tied):
            return
        (queries,) = np.nonzero(is_tied.sum(axis=1) > 1)
        is_tied = is_tied[queries]
        class_distances = np.full(is_tied.shape, np.inf)
        distances = np.where(neighborhoods.weights[queries] > 0, neighborhoods.distances[queries], np.inf)
        np.minimum.at(
            class_distances, (np.arange(len(queries))[:, None], neighborhoods.values[queries]), distances
        )
        winners = select_tie_winners(is_tied, class_distances, class_frequencies, self.class_ranks)
        probabilities[queries, winners] = np.nextafter(max_probabilities[queries], np.inf)


def select_tie_winners(
    is_tied: np.ndarray,
    class_distances: np.ndarray,
    class_frequencies: np.ndarray,
    class_ranks: tuple[int, ...] = (),
) -> np.ndarray:
    """Return each query's tied class with the nearest member, then the more frequent, then the lower rank."""
    ranks = np.array(class_ranks or range(len(class_frequencies)))
    for criterion in (np.minimum(class_distances, np.finfo(float).max / 2), -class_frequencies, ranks):
        minima = np.where(is_tied, criterion, np.inf).min(axis=1, keepdims=True)
        is_tied = is_tied & (criterion <= minima + TIE_TOLERANCE * np.abs(minima))
    return is_tied.argmax(axis=1)


def _sum_weights_by_class(codes: np.ndarray, weights: np.ndarray, class_count: int) -> np.ndarray:
    bin_count = len(codes) * class_count
    bins = codes if len(codes) == 1 else codes + np.arange(0, bin_count, class_count)[:, None]
    return np.bincount(bins.ravel(), weights.ravel(), bin_count).reshape(-1, class_count)


def _validate_kernel_weights(weights: np.ndarray, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Check the result of a user's kernel. Infinite weights, if any, take the whole vote."""
    weights = np.asarray(weights, np.float64)
    if weights.shape != expected_shape or not (weights >= 0).all():
        raise InputError(
            "The `weights` function must return a number of at least 0 for each distance. For shape "
            f"{expected_shape}, it gave shape {weights.shape} and minimum {weights.min(initial=np.inf):g}."
        )
    is_infinite = np.isinf(weights)
    return np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, weights)
