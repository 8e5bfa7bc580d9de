"""The rows of one or two lists, as fields and as whole-row vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array, vstack

from nearkin.arrays.hashing import mix_bits
from nearkin.cleaning.linkage.alignment import ColumnPair
from nearkin.cleaning.linkage.columns import Role
from nearkin.cleaning.linkage.conflicts import GLOBAL_KEY_KEYWORDS
from nearkin.cleaning.linkage.fields import (
    CoordinateField,
    Field,
    QuantityField,
    StructuredField,
    TextField,
    compute_pair_cosines,
    compute_row_norms,
)
from nearkin.cleaning.linkage.terms import (
    TermExtractor,
    count_terms,
    extract_codes,
    extract_ngrams,
    weight_terms,
)
from nearkin.data.name_hints import ends_with_keyword, suggests_identifier
from nearkin.kernels.threads import map_items
from nearkin.progress import track_progress

LONG_TEXT_WEIGHT = 0.4  # the norm of a description, relative to that of a row's short fields together
MISPLACED_SIMILARITY = 0.7  # of a value that the other row has in another column


class RowVectors(NamedTuple):
    """A row's vector is the sum of its values' vectors. It is formed on demand, to save memory."""

    fields: Sequence[TextField]
    value_vectors: csr_array  # the values of all `fields`, one field after another

    @classmethod
    def from_matrices(cls, fields: Sequence[TextField], matrices: Sequence[csr_array]) -> Self:
        return cls(fields, vstack(matrices, format="csr"))

    def get_vectors(self, rows: np.ndarray) -> csr_array:
        indices = np.column_stack([field.value_indices[rows] for field in self.fields])
        is_present = indices >= 0
        indices += np.cumsum([0, *(len(field.values) for field in self.fields[:-1])], dtype=np.int32)
        offsets = np.append(0, is_present.sum(axis=1).cumsum()).astype(np.int32)
        shape = len(rows), self.value_vectors.shape[0]
        return (
            csr_array((np.ones(offsets[-1], np.float32), indices[is_present], offsets), shape)
            @ self.value_vectors
        )


class Comparisons(NamedTuple):
    """Similarities from 0 to 1 for pairs of rows. NaN means that a row has nothing to compare."""

    whole_rows: np.ndarray
    codes: np.ndarray
    fields: np.ndarray  # a column for each of `Records.paired_fields`


@dataclass(frozen=True, eq=False)
class Records:
    """The rows of `left` followed by those of `right`. For a single list, `left_count` is the row count."""

    fields: list[Field]
    paired_fields: list[Field]  # those that every list has
    left_count: int
    row_count: int
    thread_count: int

    @classmethod
    def from_columns(
        cls, pairs: Sequence[ColumnPair], left_count: int, right_count: int, thread_count: int
    ) -> Self:
        fields, paired_fields = [], []
        built = map_items(lambda pair: _build_field(pair, left_count, right_count), pairs, thread_count)
        for pair, field in zip(pairs, built, strict=True):
            if field is not None:
                fields.append(field)
                if pair.left and (pair.right or not right_count):
                    paired_fields.append(field)
        return cls(fields, paired_fields, left_count, left_count + right_count, thread_count)

    @property
    def is_one_list(self) -> bool:
        return self.left_count == self.row_count

    @property
    def text_fields(self) -> list[TextField]:
        return [field for field in self.fields if isinstance(field, TextField)]

    @property
    def short_fields(self) -> list[TextField]:
        return [field for field in self.text_fields if not field.is_long]

    @cached_property
    def row_hashes(self) -> np.ndarray:
        """Equal for rows that are equal after normalization, and independent of the columns' order."""
        return self.hash_fields(self.fields)

    def hash_fields(self, fields: Sequence[Field]) -> np.ndarray:
        salted = (mix_bits(field.row_hashes + field.row_hashes.sum()) for field in fields)
        return sum(salted, np.zeros(self.row_count, np.uint64))

    def compute_completeness(self) -> np.ndarray:
        """Return the information in each row's values, relative to a typical row of its list."""
        information = np.zeros(self.row_count)
        for field in self.short_fields or self.fields:
            information += np.append(np.log1p(self.row_count / field.value_counts), 0)[field.value_indices]
        lists = (values for values in np.split(information, [self.left_count]) if len(values))
        return np.concatenate([values / (np.median(values) or 1) for values in lists])

    @cached_property
    def row_vectors(self) -> RowVectors | None:
        """None if there is no text."""
        if not (fields := self.text_fields):
            return None
        matrices = self.compute_term_vectors(fields, extract_ngrams)
        squared_norms = [np.square(compute_row_norms(matrix)) for matrix in matrices]
        short_total = sum(
            squares @ field.value_counts for field, squares in zip(fields, squared_norms, strict=True)
            if not field.is_long
        )  # fmt: skip
        long_norm = LONG_TEXT_WEIGHT * np.sqrt(short_total / self.row_count or 1)
        for field, matrix, squares in zip(fields, matrices, squared_norms, strict=True):
            if field.is_long:
                matrix.data *= np.repeat(long_norm / np.sqrt(squares), np.diff(matrix.indptr))
            field.vectors = matrix
        return RowVectors.from_matrices(fields, matrices)

    def compute_term_vectors(
        self, fields: Sequence[TextField], extract_terms: TermExtractor
    ) -> list[csr_array]:
        matrices = count_terms(fields, extract_terms, self.thread_count)
        weight_terms(fields, matrices)
        return matrices

    def compare_rows(self, first: np.ndarray, second: np.ndarray, cosines: np.ndarray) -> Comparisons:
        """Compare pairs of rows. `cosines` has those of their `row_vectors`, or NaN where unknown."""
        similarities = np.empty((len(first), len(self.paired_fields)), np.float32, order="F")

        def compare_field(index: int) -> None:
            field, column = self.paired_fields[index], similarities[:, index]
            column[:] = field.compare_rows(first, second, self.thread_count)
            self._credit_misplaced_values(field, first, second, column)

        with track_progress("Comparing records", 2) as advance:
            whole_rows, is_unknown = cosines.copy(), np.isnan(cosines)
            if self.row_vectors and is_unknown.any():
                whole_rows[is_unknown] = compute_pair_cosines(
                    self.row_vectors.get_vectors, first[is_unknown], second[is_unknown], self.thread_count
                )
            advance(1)
            codes = self._compare_codes(first, second)
            advance(1)
        map_items(compare_field, range(len(self.paired_fields)), self.thread_count, "Comparing columns")
        structured = similarities[:, [isinstance(field, StructuredField) for field in self.paired_fields]]
        if structured.size or not self.row_vectors:  # They stand in for the text that the rows lack.
            parts = np.column_stack([structured, whole_rows])
            whole_rows = np.nansum(parts, axis=1) / np.maximum(1, np.isfinite(parts).sum(axis=1))
        return Comparisons(whole_rows, codes, similarities)

    def _compare_codes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        similarities = np.full(len(first), np.nan, np.float32)
        if fields := self.short_fields:
            matrices = self.compute_term_vectors(fields, extract_codes)
            has_code = np.zeros(self.row_count, bool)
            for field, matrix in zip(fields, matrices, strict=True):
                has_code |= np.append(np.diff(matrix.indptr) > 0, False)[field.value_indices]
            pairs, vectors = has_code[first] & has_code[second], RowVectors.from_matrices(fields, matrices)
            similarities[pairs] = compute_pair_cosines(
                vectors.get_vectors, first[pairs], second[pairs], self.thread_count
            )
        return similarities

    def _credit_misplaced_values(
        self, field: Field, first: np.ndarray, second: np.ndarray, similarities: np.ndarray
    ) -> None:
        """Raise the similarity where a row has the other's value in another column, as swapped names do."""
        if not (isinstance(field, TextField) and field.is_identifying):
            return
        (pairs,) = np.nonzero(similarities < MISPLACED_SIMILARITY)
        a, b = first[pairs], second[pairs]
        a_hashes, b_hashes = field.row_hashes[a], field.row_hashes[b]
        for other in self.short_fields:
            if other is not field and other.is_identifying and other.has_words == field.has_words:
                is_misplaced = (a_hashes == other.row_hashes[b]) | (b_hashes == other.row_hashes[a])
                similarities[pairs[is_misplaced]] = MISPLACED_SIMILARITY


def _build_field(pair: ColumnPair, left_count: int, right_count: int) -> Field | None:
    """Return None for a column that can be no evidence."""
    column = pair.left or pair.right
    assert column is not None
    null = column.values.clear(1)  # the value of every row of a list that lacks the column
    left, right = (
        (side.values, side.indices) if side else (null, np.zeros(count, np.int32))
        for side, count in zip(pair, (left_count, right_count), strict=True)
    )
    values = pl.concat([left[0].alias(""), right[0].alias("")], rechunk=True)
    indices = np.concatenate([left[1], right[1] + len(left[0])])
    if not values.count():
        return None
    if column.role is Role.STRUCTURED:
        return StructuredField(column.name, values, indices, column.column.structured_kind)
    is_geographic = any(side.column.traits.is_geographic for side in pair if side)
    numeric_type = CoordinateField if is_geographic else QuantityField
    field = (TextField if column.role is Role.TEXT else numeric_type)(column.name, values, indices)
    # A key that each source assigns by itself never repeats, and its digits would only add noise.
    is_local_key = suggests_identifier(column.name) and not ends_with_keyword(
        column.name, GLOBAL_KEY_KEYWORDS
    )
    is_unshared_key = is_local_key and field.value_counts.max() == 1
    return None if is_unshared_key and not column.column.is_user_specified else field
