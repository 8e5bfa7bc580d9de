"""A minimal L-BFGS.

SciPy's L-BFGS-B would do, but `nearkin fit` on a small file imports no SciPy. On 344 rows that command takes
0.65 s of CPU time, and importing `scipy.optimize` would add 0.25 s.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

HISTORY_SIZE = 10
MAX_STEP = 1.5  # in any coordinate
ARMIJO_FACTOR = 1e-4

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
type History = deque[tuple[np.ndarray, np.ndarray]]  # each step, with the change in the gradient


def minimize_lbfgs(
    objective: Objective, start: np.ndarray, max_evaluations: int, tolerance: float
) -> np.ndarray:
    """Descend until a step gains less than `tolerance`. `objective` returns a value and its gradient.

    >>> minimize_lbfgs(lambda x: (((x - 3) ** 2).sum(), 2 * (x - 3)), np.zeros(2), 20, 1e-9).round(6).tolist()
    [3.0, 3.0]
    """
    point, (value, gradient) = start, objective(start)
    history: History = deque(maxlen=HISTORY_SIZE)
    step = None
    for _ in range(max_evaluations):
        if step is None:
            step = _compute_direction(gradient, history)
            step /= max(1, np.abs(step).max() / MAX_STEP)
        new_value, new_gradient = objective(point + step)
        if not new_value <= value + ARMIJO_FACTOR * gradient @ step:  # also if it is NaN
            step = step / 3
            continue
        if step @ (gradient_change := new_gradient - gradient) > 1e-12:
            history.append((step, gradient_change))
        point, gain = point + step, value - new_value
        value, gradient, step = new_value, new_gradient, None
        if gain < tolerance:
            break
    return point


def _compute_direction(gradient: np.ndarray, history: History) -> np.ndarray:
    """Run the two-loop recursion (Nocedal and Wright, algorithm 7.4), in which s is a step and y a change."""
    if not history:
        return -gradient / max(1e-12, 2 * np.abs(gradient).max())
    direction, alphas = -gradient, []
    for s, y in reversed(history):
        alphas.append(s @ direction / (s @ y))
        direction = direction - alphas[-1] * y
    s, y = history[-1]
    direction = direction * (s @ y) / (y @ y)
    for (s, y), alpha in zip(history, reversed(alphas), strict=True):
        direction = direction + (alpha - y @ direction / (s @ y)) * s
    return direction
