"""The compiled evaluation of a forest."""

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.learn.base_model.trees.arrays import TreeArrays

BLOCK_ROWS = 256
MIN_VECTORIZED_ROWS = 32


@Kernel
def sum_leaf_values(trees: TreeArrays, inputs: np.ndarray, masks: np.ndarray, sums: np.ndarray) -> None:
    """Add each tree's value to `sums` (outputs x rows). `masks` is scratch space for a block of rows."""
    row_count, tree_count = inputs.shape[1], len(trees.thresholds)
    for start in range(0, row_count, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, row_count)
        for tree in range(tree_count):
            block_sums, leaf_values = sums[tree % len(sums), start:stop], trees.leaf_values[tree]
            if stop - start < MIN_VECTORIZED_ROWS:
                for row in range(stop - start):
                    block_sums[row] += leaf_values[_find_leaf(trees, tree, inputs, start + row)]
                continue
            _mark_leaves(trees, tree, inputs, start, masks[: stop - start])
            for row in range(stop - start):
                block_sums[row] += leaf_values[np.uint64(count_trailing_zeros(masks[row]))]


@jit_inline
def _mark_leaves(trees: TreeArrays, tree: int, inputs: np.ndarray, start: int, masks: np.ndarray) -> None:
    """Set each of `masks` to the bit of the leaf of a row, from the row `start` on."""
    for row in range(len(masks)):
        masks[row] = 0xFFFFFFFF
    for split in range(trees.thresholds.shape[1]):
        values, threshold = inputs[trees.split_inputs[tree, split], start:], trees.thresholds[tree, split]
        left_mask, right_mask = trees.left_masks[tree, split], trees.right_masks[tree, split]
        for row in range(len(masks)):
            masks[row] &= right_mask if values[row] > threshold else left_mask


@jit_inline
def _find_leaf(trees: TreeArrays, tree: int, inputs: np.ndarray, row: int) -> int:
    node, split_count = 0, trees.thresholds.shape[1]
    while node < split_count:
        goes_right = inputs[trees.split_inputs[tree, node], row] > trees.thresholds[tree, node]
        node = trees.children[tree, node, np.int64(goes_right)]
    return node - split_count


@Kernel
def sum_path_changes(
    trees: TreeArrays,
    edge_changes: np.ndarray,
    inputs: np.ndarray,
    masks: np.ndarray,
    contributions: np.ndarray,
) -> None:
    """Add the `edge_changes` on each row's paths to `contributions` (outputs x inputs x rows)."""
    row_count, (tree_count, split_count) = inputs.shape[1], trees.thresholds.shape
    for start in range(0, row_count, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, row_count)
        for tree in range(tree_count):
            sums = contributions[tree % len(contributions)]
            if stop - start < MIN_VECTORIZED_ROWS:
                for row in range(start, stop):
                    node = 0
                    while node < split_count:
                        index = trees.split_inputs[tree, node]
                        side = np.int64(inputs[index, row] > trees.thresholds[tree, node])
                        sums[index, row] += edge_changes[tree, node, side]
                        node = trees.children[tree, node, side]
                continue
            _mark_leaves(trees, tree, inputs, start, masks[: stop - start])
            for split in range(split_count):
                block_sums = sums[trees.split_inputs[tree, split], start:stop]
                left_change, right_change = edge_changes[tree, split, 0], edge_changes[tree, split, 1]
                left_mask, right_mask = trees.left_masks[tree, split], trees.right_masks[tree, split]
                for row in range(len(block_sums)):  # A leaf that one outcome rules out is below the other.
                    change = 0.0 if masks[row] & right_mask else left_change
                    block_sums[row] += change if masks[row] & left_mask else right_change
