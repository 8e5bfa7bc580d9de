"""Linear or logistic ridge regression that chooses a penalty for each group of terms by the evidence."""

from typing import NamedTuple

import numpy as np

LINEAR_ITERATIONS, LOGISTIC_ITERATIONS, WARM_START_ITERATIONS = 4, 6, 3
VARIANCE_POOLING = 0.25  # how far a group's log variance is shrunk toward that of its term type
MIN_PENALTY_PER_ROW = 2e-6  # float32 products cannot resolve less
MAX_STEP_HALVINGS = 12
# A large design keeps its Gram matrix, the main cost, until the rows' Hessians change by this fraction.
LARGE_DESIGN_CELLS, MAX_HESSIAN_DRIFT = 8_000_000, 0.2


class RidgeFit(NamedTuple):
    """A fit at its optimum. The first term is the intercept, which has the minimum penalty."""

    design: np.ndarray
    coefficients: np.ndarray
    hessian: np.ndarray
    row_gradients: np.ndarray  # the first derivative of each row's loss by its score
    row_hessians: np.ndarray  # the second derivative
    group_variances: np.ndarray  # the prior variance of each group's coefficients
    noise_variance: float

    def predict_training_rows(self) -> np.ndarray:
        return self.design @ self.coefficients.astype(np.float32)

    def refit_without_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the coefficients without `rows`: exact for a linear fit, one Newton step for a logistic."""
        design = self.design[rows]
        hessian = self.hessian - _compute_gram_matrix(design, self.row_hessians[rows])
        return self.coefficients + np.linalg.solve(hessian, design.T @ self.row_gradients[rows])


def fit_ridge(
    design: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    term_groups: np.ndarray,
    group_types: np.ndarray,
    is_logistic: bool,
    warm_start: RidgeFit | None = None,
) -> RidgeFit:
    """Alternate Newton steps on the coefficients with MacKay's updates of the penalties.

    `y` has a column for each output, of unit variance or of 0 and 1. `term_groups` assigns each term after
    the intercept to a group, and `group_types` each group to a type. `warm_start` is a fit of the first terms
    and groups alone.
    """
    row_count, output_count = y.shape
    group_count, min_penalty = int(term_groups.max()) + 1, MIN_PENALTY_PER_ROW * row_count
    coefficients = np.zeros((design.shape[1], output_count))
    variances = np.full(group_count, (4 if is_logistic else 0.5) / group_count)
    noise_variance, iteration_count = (1.0, LOGISTIC_ITERATIONS) if is_logistic else (0.3, LINEAR_ITERATIONS)
    if warm_start:
        variances[: len(warm_start.group_variances)] = warm_start.group_variances
        coefficients[: len(warm_start.coefficients)] = warm_start.coefficients
        noise_variance, iteration_count = warm_start.noise_variance, WARM_START_ITERATIONS
    elif is_logistic:
        positive_rate = np.average(y[:, 0], weights=weights)
        coefficients[0] = np.log(positive_rate / (1 - positive_rate))
    scores = (design @ coefficients.astype(np.float32)).astype(np.float64)
    row_hessians = np.zeros(row_count)  # those in `gram_matrix`
    max_drift = MAX_HESSIAN_DRIFT if design.size > LARGE_DESIGN_CELLS else 0
    for iteration in range(iteration_count + 1):
        penalties = np.insert(
            np.maximum(noise_variance / variances, min_penalty)[term_groups], 0, min_penalty
        )
        row_gradients, new_hessians = _compute_derivatives(scores, y, weights, is_logistic)
        if iteration == 0 or np.abs(new_hessians - row_hessians).sum() > max_drift * new_hessians.sum():
            row_hessians, gram_matrix = new_hessians, _compute_gram_matrix(design, new_hessians)
        hessian = gram_matrix + np.diag(penalties)
        gradient = design.T @ row_gradients + penalties[:, None] * coefficients
        inverse = np.linalg.inv(hessian) if iteration < iteration_count else None
        step = np.linalg.solve(hessian, gradient) if inverse is None else inverse @ gradient
        score_step, step_size = design @ step.astype(np.float32), 1.0
        if is_logistic:
            step_size = _search_step_size(scores, score_step, coefficients, step, y, weights, penalties)
        coefficients, scores = coefficients - step_size * step, scores - step_size * score_step
        if inverse is not None:
            degrees_of_freedom = np.bincount(
                term_groups, np.clip(1 - penalties * inverse.diagonal(), 1e-9, 1)[1:]
            )
            variances = _estimate_variances(coefficients[1:], term_groups, group_types, degrees_of_freedom)
            if not is_logistic:
                squared_error = float(weights @ ((scores - y) ** 2).mean(axis=1))
                noise_variance = squared_error / max(1, weights.sum() - degrees_of_freedom.sum())
    row_gradients, _ = _compute_derivatives(scores, y, weights, is_logistic)
    return RidgeFit(design, coefficients, hessian, row_gradients, row_hessians, variances, noise_variance)


def apply_sigmoid(scores: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(scores / 2)


def _estimate_variances(
    coefficients: np.ndarray, term_groups: np.ndarray, group_types: np.ndarray, degrees_of_freedom: np.ndarray
) -> np.ndarray:
    """Apply MacKay's update: a group's sum of squares over its effective number of parameters."""
    squares = np.bincount(term_groups, (coefficients**2).mean(axis=1)) + 1e-18
    pooled = np.bincount(group_types, squares) / np.maximum(
        np.bincount(group_types, degrees_of_freedom), 1e-9
    )
    return (squares / degrees_of_freedom) ** (1 - VARIANCE_POOLING) * pooled[group_types] ** VARIANCE_POOLING


def _compute_derivatives(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray, is_logistic: bool
) -> tuple[np.ndarray, np.ndarray]:
    y_pred = apply_sigmoid(scores) if is_logistic else scores
    row_hessians = weights * (y_pred * (1 - y_pred))[:, 0] if is_logistic else weights
    return (weights[:, None] * (y_pred - y)).astype(np.float32), row_hessians


def _compute_gram_matrix(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scaled = design * np.sqrt(weights + 1e-12, dtype=np.float32)[:, None]
    return (scaled.T @ scaled).astype(np.float64)


def _search_step_size(
    scores: np.ndarray,
    score_step: np.ndarray,
    coefficients: np.ndarray,
    step: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
) -> float:
    """Halve the step until the loss falls, since a full Newton step can diverge on separable classes."""

    def compute_loss(step_size: float) -> float:
        new_scores = (scores - step_size * score_step)[:, 0]
        log_loss = weights @ (np.logaddexp(0, new_scores) - y[:, 0] * new_scores)
        return log_loss + penalties @ (coefficients - step_size * step)[:, 0] ** 2 / 2

    initial_loss, step_sizes = compute_loss(0), 0.5 ** np.arange(MAX_STEP_HALVINGS)
    return next((size for size in step_sizes if compute_loss(size) <= initial_loss), 0.0)
