"""Order columns and category codes by content, so that names and positions cannot influence a result.

The method is color refinement (Weisfeiler and Leman): a row's color is a hash of its cells' colors, and the
color of a column or category is a hash of its rows' colors. Whatever still ties afterwards is, in practice,
interchangeable, and keeps its input order.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays.hashing import (
    combine_hashes,
    fold_to_words,
    hash_matrix_rows,
    mix_bits,
    shuffle_by_content,
)
from nearkin.arrays.rows import split_into_blocks
from nearkin.arrays.runs import has_duplicates, mark_run_starts

MAX_REFINEMENT_ROUNDS = 4
QUICK_CHECK_COLUMN_COUNT = 4  # A few continuous columns already prove that all rows are distinct.


class CanonicalOrder(NamedTuple):
    """A permutation of a matrix's columns, and of the codes in each categorical column."""

    column_order: np.ndarray
    code_maps: dict[int, np.ndarray]  # from an input column's index to the new code of each old code

    def apply_in_place(self, matrix: np.ndarray) -> None:
        """Recode and permute the columns of `matrix`."""
        for block in split_into_blocks(*matrix.shape):
            rows = matrix[block]
            for column, code_map in self.code_maps.items():
                rows[:, column] = code_map[rows[:, column].astype(np.intp)]
            rows[:] = rows.take(self.column_order, axis=1)


def find_canonical_order(
    matrix: np.ndarray,
    category_counts: np.ndarray,
    context: np.ndarray | None = None,
    class_codes: np.ndarray | None = None,
) -> CanonicalOrder:
    """Find an order that depends only on the set of distinct rows.

    Column j holds codes from 0 to `category_counts[j] - 1`, or numbers if that count is 0. `context` is a
    hash of each row's other content. It and `class_codes` distinguish what the matrix alone leaves tied.
    """
    context = np.zeros(len(matrix), np.uint64) if context is None else context
    labels = np.zeros(len(matrix), np.intp) if class_codes is None else class_codes
    if has_duplicates(hash_matrix_rows(matrix[:, :QUICK_CHECK_COLUMN_COUNT])):
        row_hashes = combine_hashes(hash_matrix_rows(matrix), context, labels)
        if has_duplicates(row_hashes):
            rows = shuffle_by_content(row_hashes, distinct=True)
            matrix, context, labels = matrix[rows], context[rows], labels[rows]
    coloring = _Coloring(matrix, category_counts, context, labels)
    tie_count = coloring.count_ties()
    for _ in range(MAX_REFINEMENT_ROUNDS if tie_count else 0):
        coloring.refine_colors()
        previous_count, tie_count = tie_count, coloring.count_ties()
        if tie_count in (0, previous_count):
            break
    return coloring.build_order()


def rank_codes_by_content(
    row_hashes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return a rank for each code from 0 to `codes.max()` that follows from the rows that have the code.

    Repeating a row has the same effect as multiplying its weight.
    """
    hashes, code_count = mix_bits(row_hashes), int(codes.max(initial=-1)) + 1
    weights = np.ones(len(codes)) if weights is None else weights
    min_hashes = np.full(code_count, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(min_hashes, codes, hashes)
    # Rounding to float32 keeps the order of summation from deciding a tie.
    totals = np.bincount(codes, weights, code_count)
    mean_hashes = np.bincount(codes, weights * hashes, code_count) / np.where(totals > 0, totals, 1)
    return np.argsort(np.lexsort((totals.astype(np.float32), mean_hashes.astype(np.float32), min_hashes)))


class _Coloring:
    """The colors of the columns and categories. The class labels are a last, hidden, categorical column."""

    def __init__(
        self, matrix: np.ndarray, category_counts: np.ndarray, context: np.ndarray, labels: np.ndarray
    ) -> None:
        self._is_numeric, self._context = category_counts == 0, context
        self._numbers = matrix if self._is_numeric.all() else matrix.compress(self._is_numeric, axis=1)
        self._label_column = matrix.shape[1]
        self._codes = {j: matrix[:, j].astype(np.int32) for j in np.flatnonzero(category_counts).tolist()}
        self._counts = {j: np.bincount(c, minlength=category_counts[j]) for j, c in self._codes.items()}
        self._codes[self._label_column], self._counts[self._label_column] = labels, np.bincount(labels)
        self._category_colors = {column: mix_bits(counts) for column, counts in self._counts.items()}
        self._column_colors = np.zeros(matrix.shape[1] + 1, np.uint64)
        words = self._numbers.view(f"u{matrix.itemsize}")
        self._column_colors[:-1][self._is_numeric] = words.sum(axis=0, dtype=np.uint64)
        self._color_categorical_columns()

    def count_ties(self) -> int:
        """Count the columns and used categories that share their color with an earlier one."""
        color_sets = [self._column_colors[:-1]]
        color_sets += [
            colors[self._counts[column] > 0]
            for column, colors in self._category_colors.items()
            if column != self._label_column
        ]
        return sum(len(colors) - int(mark_run_starts(np.sort(colors)).sum()) for colors in color_sets)

    def refine_colors(self) -> None:
        row_colors = self._compute_row_colors()
        numeric_colors = mix_bits(self._column_colors[:-1][self._is_numeric])
        for block in split_into_blocks(*self._numbers.shape):
            numeric_colors += row_colors[block] @ fold_to_words(self._numbers[block])
        self._column_colors[:-1][self._is_numeric] = numeric_colors
        for column in self._codes:
            self._refine_categories(column, row_colors)
        self._color_categorical_columns()

    def build_order(self) -> CanonicalOrder:
        """Sort by color. The most frequent category of a column gets code 0.

        Ties are broken one column at a time, and each choice recolors the rows, so that categories which
        occur together in two columns get consistent codes.
        """
        column_order = np.argsort(self._column_colors[:-1], kind="stable")
        row_colors = self._compute_row_colors() if self.count_ties() else None
        code_maps = {}
        for column in column_order[~self._is_numeric[column_order]].tolist():
            if row_colors is not None:
                self._refine_categories(column, row_colors)
            code_maps[column] = np.argsort(np.lexsort((self._category_colors[column], -self._counts[column])))
            if row_colors is not None:
                row_colors = mix_bits(combine_hashes(row_colors, code_maps[column][self._codes[column]]))
        return CanonicalOrder(column_order, code_maps)

    def _compute_row_colors(self) -> np.ndarray:
        numeric_colors = hash_matrix_rows(self._numbers, self._column_colors[:-1][self._is_numeric])
        row_colors = combine_hashes(self._context, numeric_colors)
        for column, codes in self._codes.items():
            row_colors += mix_bits(self._category_colors[column] + self._column_colors[column])[codes]
        return mix_bits(row_colors)

    def _refine_categories(self, column: int, row_colors: np.ndarray) -> None:
        self._category_colors[column] = mix_bits(self._category_colors[column])
        np.add.at(self._category_colors[column], self._codes[column], row_colors)

    def _color_categorical_columns(self) -> None:
        for column, colors in self._category_colors.items():
            if column != self._label_column:
                self._column_colors[column] = mix_bits(colors[self._counts[column] > 0]).sum()
