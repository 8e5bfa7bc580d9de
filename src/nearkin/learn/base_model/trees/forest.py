"""Regression trees as arrays, and their evaluation.

Each outcome of a split leaves a set of the tree's leaves possible, which is a bit mask. A row's leaf is the
intersection of the masks of all splits, so no tree is traversed and nothing branches.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.arrays.rows import split_into_blocks
from nearkin.learn.base_model.trees.arrays import TreeArrays
from nearkin.search.core.compilation import should_compile
lazy from nearkin.learn.base_model.trees.kernel import BLOCK_ROWS, sum_leaf_values, sum_path_changes

VALUE_RESOLUTION = 2.0**-20  # Sums of such multiples are exact in float64, in any order.
SPLITS_PER_TERM, TERMS_PER_TRAVERSED_SPLIT = 2, 2  # in the cost unit of `should_compile`


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees padded to one size, of which tree t adds to output `t % output_count`.

    A tree's nodes are its splits, each before its children, and then its leaves. A row goes to the right
    child if its input exceeds the threshold. Both children of a padding split are the first leaf.
    """

    split_inputs: np.ndarray  # trees x splits
    thresholds: np.ndarray
    children: np.ndarray  # trees x splits x 2
    node_values: np.ndarray  # trees x nodes: the mean value of the training rows that reach the node
    output_count: int

    @classmethod
    def from_leaves(
        cls,
        split_inputs: np.ndarray,
        thresholds: np.ndarray,
        children: np.ndarray,
        leaf_values: np.ndarray,
        leaf_row_counts: np.ndarray,
        output_count: int,
    ) -> Self:
        """Derive the splits' values, and round the float64 `thresholds` without changing any outcome."""
        trees, padding = np.arange(len(children))[:, None], np.zeros(split_inputs.shape)
        values = np.hstack([padding, np.round(leaf_values / VALUE_RESOLUTION) * VALUE_RESOLUTION])
        counts = np.hstack([padding, leaf_row_counts + 1e-9])
        for split in reversed(range(split_inputs.shape[1])):
            nodes = trees, children[:, split]
            counts[:, split] = counts[nodes].sum(axis=1)
            values[:, split] = (values[nodes] * counts[nodes]).sum(axis=1) / counts[:, split]
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
        return cls(
            split_inputs.astype(np.uint16),
            rounded,
            children.astype(np.uint8),
            values.astype(np.float32),
            output_count,
        )

    def compute_sums(self, inputs: np.ndarray) -> np.ndarray:
        """Return rows x outputs, for the float32 `inputs` x rows."""
        row_count, arrays = inputs.shape[1], self._arrays
        sums = np.zeros((self.output_count, row_count))
        if should_compile(self, row_count * self.thresholds.size // SPLITS_PER_TERM):
            sum_leaf_values(arrays, inputs, np.empty(BLOCK_ROWS, np.uint32), sums)
            return sums.T
        trees = np.arange(len(self.thresholds))[:, None]
        for block in split_into_blocks(row_count, self.thresholds.size // 4):
            goes_right = inputs[:, block].take(self.split_inputs, axis=0) > self.thresholds[:, :, None]
            masks = goes_right * (arrays.left_masks ^ arrays.right_masks)[:, :, None]
            masks ^= arrays.left_masks[:, :, None]
            values = arrays.leaf_values[trees, np.bitwise_count(np.bitwise_and.reduce(masks, axis=1) - 1)]
            sums[:, block] = values.reshape(-1, self.output_count, values.shape[1]).sum(axis=0)
        return sums.T

    def compute_contributions(self, inputs: np.ndarray) -> np.ndarray:
        """Return rows x inputs x outputs, which sum to `compute_sums` minus the values of the roots.

        Each split on a row's path credits its input with the change in the node's value.
        """
        (input_count, row_count), (tree_count, split_count) = inputs.shape, self.thresholds.shape
        shape, changes = (row_count, input_count, self.output_count), self._edge_changes
        if should_compile(self, row_count * self.thresholds.size * TERMS_PER_TRAVERSED_SPLIT):
            transposed = np.zeros(shape[::-1])
            sum_path_changes(self._arrays, changes, inputs, np.empty(BLOCK_ROWS, np.uint32), transposed)
            return np.ascontiguousarray(transposed.T)
        contributions = np.zeros(shape)
        for block in split_into_blocks(row_count, 4 * tree_count):
            out, values = contributions[block].reshape(-1), inputs[:, block].T.ravel()
            trees, rows = np.divmod(
                np.arange(tree_count * len(values) // input_count), len(values) // input_count
            )
            splits = trees * split_count
            while len(splits):
                cells = rows * input_count + self.split_inputs.take(splits)
                edges = 2 * splits + (values.take(cells) > self.thresholds.take(splits))
                outputs = cells * self.output_count + trees % self.output_count
                out += np.bincount(outputs, changes.take(edges), len(out))
                nodes = self.children.take(edges)
                (active,) = np.nonzero(nodes < split_count)
                trees, rows = trees.take(active), rows.take(active)
                splits = trees * split_count + nodes.take(active)
        return contributions

    @cached_property
    def _edge_changes(self) -> np.ndarray:
        """Trees x splits x 2: the value of each child minus that of its split."""
        values, trees = self.node_values.astype(np.float64), np.arange(len(self.children))[:, None, None]
        return np.ascontiguousarray(values[trees, self.children] - values[:, : self.children.shape[1], None])

    @cached_property
    def _arrays(self) -> TreeArrays:
        tree_count, split_count = self.thresholds.shape
        trees, leaf_sets = np.arange(tree_count)[:, None], np.zeros(self.node_values.shape, np.uint32)
        leaf_sets[:, split_count:] = 1 << np.arange(split_count + 1)
        for split in reversed(range(split_count)):
            leaf_sets[:, split] = np.bitwise_or.reduce(leaf_sets[trees, self.children[:, split]], axis=1)
        left, right = (leaf_sets[trees, self.children[:, :, side]] for side in range(2))
        return TreeArrays(
            self.split_inputs.copy(),  # A loaded array may be read-only, which would be another kernel.
            self.thresholds.copy(),
            self.children.copy(),
            leaf_sets[:, :1] & (left | ~right),
            leaf_sets[:, :1] & (right | ~left),
            self.node_values[:, split_count:].astype(np.float64, order="C"),
        )
