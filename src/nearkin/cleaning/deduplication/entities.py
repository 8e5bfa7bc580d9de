"""Group the rows of a list of records by entity, with the record linkage engine."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from nearkin.arrays.distinct import DistinctRows
from nearkin.cleaning.linkage.alignment import ColumnPair
from nearkin.cleaning.linkage.columns import read_list_columns
from nearkin.cleaning.linkage.fields import MAX_CHANCE_AGREEMENT
from nearkin.cleaning.linkage.one_list import estimate_duplicate_probabilities, group_rows
from nearkin.cleaning.linkage.pair_table import (
    build_pair_table,
    build_similarity_columns,
    find_uncertain_pairs,
)
from nearkin.cleaning.linkage.records import Records
from nearkin.cleaning.linkage.scoring import CandidatePairs
from nearkin.data import Table, TableColumn, find_column
from nearkin.learn.settings import Settings


class Entities(NamedTuple):
    table: Table
    records: Records
    distinct: DistinctRows
    pairs: CandidatePairs  # of the distinct rows
    probabilities: np.ndarray
    labels: np.ndarray  # the entity of each distinct row

    @classmethod
    def from_table(cls, table: Table, settings: Settings) -> Self | None:
        """Return None unless the rows are records: they have a column of names or the like, and another."""
        overrides = settings.column_overrides
        if settings.id is not None:
            overrides[find_column(table.column_names, settings.id)] = "ignore"
        if table.column_count < 2 or not any(map(_may_hold_names, table)):
            return None
        columns = [
            ColumnPair(column, None) for column in read_list_columns(table, overrides, settings.thread_count)
        ]
        records = Records.from_columns(columns, len(table), 0, settings.thread_count)
        has_names = any(field.is_identifying and field.has_words for field in records.short_fields)
        if not has_names or sum(field.is_identifying for field in records.fields) < 2:
            return None
        distinct = DistinctRows.from_hashes(records.row_hashes)
        pairs = CandidatePairs.from_records(records, distinct.first_indices)
        probabilities = estimate_duplicate_probabilities(
            pairs, records.fields, len(table) - len(distinct.counts)
        )
        return cls(table, records, distinct, pairs, probabilities, group_rows(pairs, probabilities))

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray | pl.Series]:
        """Return for each of `rows` its likeliest match in its group, and their similarities."""
        distinct, indices = self.distinct, self.distinct.inverse[rows]
        pair_indices, partners = (values[indices] for values in self._find_best_pairs())
        first_copies, last_copies = distinct.first_indices[indices], np.zeros(len(distinct.counts), np.int64)
        np.maximum.at(last_copies, indices, rows)
        # The first of several equal rows shows the link to the rest of the group, if there is one.
        is_copy = (first_copies != rows) | (pair_indices < 0)
        copies = np.where(first_copies != rows, first_copies, last_copies[indices])
        pair_indices[is_copy] = -1
        similarities = build_similarity_columns(self.records, self.pairs, pair_indices)
        for field, (name, values) in zip(self.records.paired_fields, similarities.items(), strict=True):
            similarities[name] = values.set(pl.Series(is_copy & (field.value_indices[rows] >= 0)), 1)
        return {
            "match_probability": np.append(self.probabilities, 1)[pair_indices],
            "matched_row": np.where(is_copy, copies, distinct.first_indices[partners]),
            **similarities,
        }

    def list_uncertain_pairs(self) -> pl.DataFrame:
        pairs, indices = self.pairs, find_uncertain_pairs(self.probabilities)
        rows = np.sort([pairs.rows[pairs.first[indices]], pairs.rows[pairs.second[indices]]], axis=0)
        return build_pair_table(
            self.records, pairs, self.probabilities, indices, (self.table, self.table), *rows
        )

    def _find_best_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each distinct row's likeliest pair within its group, and that pair's other row; or -1."""
        first, second = self.pairs.first, self.pairs.second
        (inner,) = np.nonzero(self.labels[first] == self.labels[second])
        inner = inner[np.argsort(-self.probabilities[inner], kind="stable")]
        ends = np.column_stack([first[inner], second[inner]]).ravel()
        best_ends = DistinctRows.from_hashes(ends).first_indices
        pair_indices, partners = np.full((2, len(self.labels)), -1)
        pair_indices[ends[best_ends]], partners[ends[best_ends]] = inner[best_ends // 2], ends[best_ends ^ 1]
        return pair_indices, partners


def _may_hold_names(cells: TableColumn) -> bool:
    """A cheap necessary condition, which spares a table of measurements the normalization."""
    values = cells.values.alias("")
    is_text = values.dtype in (pl.String, pl.Categorical)
    return is_text and values.n_unique() >= min(values.count() / 2.5, 1 / MAX_CHANCE_AGREEMENT)
