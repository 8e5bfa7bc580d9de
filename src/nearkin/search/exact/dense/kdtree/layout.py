"""The arrays of a k-d tree."""

from typing import NamedTuple

import numpy as np

SPLITS_PER_NODE = 3
FANOUT = 1 << SPLITS_PER_NODE
LANES = 32  # rows of a leaf that are measured together, in one sweep
MAX_LEAF_SIZE = 2 * LANES  # A node for fewer rows would be mostly empty.


class TreeArrays(NamedTuple):
    rows: np.ndarray  # in leaf order
    columns: np.ndarray  # [column, index into rows]: the embedded coordinates
    boxes: np.ndarray  # [node, (low, high), column, child]
    offsets: np.ndarray  # [node, child]: the start of each child in rows, and the stop of the last
    children: np.ndarray  # [node, child]: a node, or 0 for a leaf
    nonempty_masks: np.ndarray  # [node]: a bit for each child that has rows
