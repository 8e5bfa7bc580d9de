"""Copy arrays inside kernels."""

import numpy as np

from nearkin.kernels.compiler import jit_inline


@jit_inline
def copy_values(source: np.ndarray, target: np.ndarray) -> None:
    """Copy `source` to the start of `target`, without the overlap check of Numba's slice assignment."""
    for j in range(len(source)):
        target[j] = source[j]
