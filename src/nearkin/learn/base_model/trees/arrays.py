"""The arrays that evaluate a forest."""

from typing import NamedTuple

import numpy as np


class TreeArrays(NamedTuple):
    """A row for each tree. A mask has a bit for each leaf that is possible after that outcome of a split."""

    split_inputs: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    left_masks: np.ndarray
    right_masks: np.ndarray
    leaf_values: np.ndarray
