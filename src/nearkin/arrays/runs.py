"""Runs of consecutive elements in a flat array."""

import numpy as np


def mark_run_starts(*sorted_keys: np.ndarray) -> np.ndarray:
    """Return a mask of the positions where any key differs from its predecessor.

    >>> mark_run_starts(np.array([4, 4, 7])).tolist()
    [True, False, True]
    """
    is_start = np.zeros(len(sorted_keys[0]), bool)
    is_start[:1] = True
    for keys in sorted_keys:
        is_start[1:] |= keys[1:] != keys[:-1]
    return is_start


def enumerate_runs(lengths: np.ndarray) -> np.ndarray:
    """Return each element's position within its run.

    >>> enumerate_runs(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def has_duplicates(keys: np.ndarray) -> bool:
    """Return whether any two of the unsorted `keys` are equal."""
    return not mark_run_starts(np.sort(keys)).all()
