"""Linear models of many sparse rows, by coordinate descent on the dual (Hsieh and others, 2008).

Numbers get the squared error, and classes the squared hinge loss, one against the rest. All outputs share
each pass over a row's terms, and a pass takes linear time.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from nearkin.distances.token_hashing import apply_splitmix64
from nearkin.kernels.compiler import Kernel
from nearkin.kernels.threads import map_slices, raise_if_cancelled
from nearkin.learn.structured_models.ridge import LinearFit

INITIAL_PENALTY, PENALTY_STEP, MAX_PENALTY_STEPS = 1.0, 3.0, 4  # relative to the mean squared norm of a row
BIAS_SQUARED_NORM = 0.25  # of the constant feature, on the same scale
TOLERANCE = 0.01  # the squared violations of a pass, relative to those of the first
MIN_PASSES, MAX_PASSES, PASS_BUDGET = 8, 100, 1e9  # The last counts multiply-adds.


class _Problem(NamedTuple):
    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    squared_norms: np.ndarray  # with the constant feature
    bias_squared_norm: float
    y: np.ndarray  # under the hinge loss, 1 or -1
    weights: np.ndarray
    is_hinge: bool


def fit_by_coordinate_descent(
    features: csr_array,
    y: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    is_hinge: bool,
    thread_count: int,
) -> LinearFit:
    """Choose the penalty on the first fold, and then fit without each fold and on all rows."""
    squared_norms = features.power(2).sum(axis=1).astype(np.float64)
    unit = float(squared_norms.mean()) or 1.0
    bias, y = BIAS_SQUARED_NORM * unit, np.ascontiguousarray(y, np.float32)
    arrays = features.indptr.astype(np.int64), features.indices.astype(np.uint32), features.data
    problem = _Problem(*arrays, squared_norms + bias, bias, y, weights.astype(np.float64), is_hinge)
    fold_masks = [folds == fold for fold in np.unique(folds)]

    def score_fold(fold_index: int, penalty: float) -> np.ndarray:
        mask = fold_masks[fold_index]
        coefficients = _solve_dual(problem, np.flatnonzero(~mask), penalty, features.shape[1])
        return features[mask] @ coefficients[:-1] + coefficients[-1]

    def compute_loss(scores: np.ndarray) -> float:
        return _compute_validation_loss(scores, y[fold_masks[0]], weights[fold_masks[0]], is_hinge)

    penalty = INITIAL_PENALTY * unit
    best_scores = score_fold(0, penalty)
    for factor in (1 / PENALTY_STEP, PENALTY_STEP):
        initial_penalty = penalty
        for _ in range(MAX_PENALTY_STEPS):
            if compute_loss(scores := score_fold(0, penalty * factor)) >= compute_loss(best_scores):
                break
            penalty, best_scores = penalty * factor, scores
        if penalty != initial_penalty:
            break

    def run_task(tasks: slice) -> np.ndarray:
        if tasks.start:
            return score_fold(tasks.start, penalty)
        return _solve_dual(problem, np.arange(len(y)), penalty, features.shape[1])

    coefficients, *fold_scores = map_slices(run_task, len(fold_masks), 1, thread_count)
    held_out_scores = np.empty(y.shape)
    for mask, scores in zip(fold_masks, [best_scores, *fold_scores], strict=True):
        held_out_scores[mask] = scores
    return LinearFit(coefficients[:-1], coefficients[-1].astype(np.float64), held_out_scores)


def _compute_validation_loss(scores: np.ndarray, y: np.ndarray, weights: np.ndarray, is_hinge: bool) -> float:
    errors = np.maximum(1 - y * scores, 0) if is_hinge else y - scores
    return float(weights @ (errors**2).sum(axis=1))


def _solve_dual(problem: _Problem, rows: np.ndarray, penalty: float, feature_count: int) -> np.ndarray:
    """Return the coefficients of a fit on `rows`, with the intercept as their last row."""
    output_count = problem.y.shape[1]
    coefficients = np.zeros((feature_count + 1, output_count), np.float32)
    duals, scores = np.zeros_like(problem.y), np.empty(output_count, np.float32)
    pass_count = int(np.clip(PASS_BUDGET / (1 + len(problem.values) * output_count), MIN_PASSES, MAX_PASSES))
    violations = []
    for index in range(pass_count):
        raise_if_cancelled()
        order = rows[np.argsort(apply_splitmix64(rows + (index << 40)))]
        violations.append(_update_duals(problem, order, float(penalty), duals, coefficients, scores))
        if violations[-1] <= TOLERANCE * violations[0]:
            break
    return coefficients


@Kernel
def _update_duals(
    problem: _Problem,
    order: np.ndarray,
    penalty: float,
    duals: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
) -> float:
    """Minimize over each dual variable of the rows in `order`. Returns the sum of squared violations."""
    violation, intercept = 0.0, coefficients[len(coefficients) - 1]
    for row in order:
        start, stop = problem.offsets[row], problem.offsets[row + 1]
        columns, values = problem.columns[start:stop], problem.values[start:stop]
        for output in range(len(scores)):
            scores[output] = intercept[output]
        for entry in range(len(values)):
            value, term_coefficients = values[entry], coefficients[columns[entry]]
            for output in range(len(scores)):
                scores[output] += value * term_coefficients[output]
        row_penalty = penalty / problem.weights[row]
        curvature = problem.squared_norms[row] + row_penalty
        for output in range(len(scores)):
            target, dual = problem.y[row, output], duals[row, output]
            step = np.float32((target - scores[output] - row_penalty * dual) / curvature)
            if problem.is_hinge and (dual + step) * target < 0:
                step = -dual
            if step != 0:
                violation += (step * curvature) ** 2
                duals[row, output] += step
                intercept[output] += step * problem.bias_squared_norm
                for entry in range(len(values)):
                    coefficients[columns[entry], output] += step * values[entry]
    return violation
