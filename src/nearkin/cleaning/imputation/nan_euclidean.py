"""Impute as scikit-learn's `KNNImputer` does: all columns share one metric, and so one search."""

import numpy as np

from nearkin.arrays.rows import split_into_blocks
from nearkin.learn.settings import Settings
from nearkin.learn.voting.rule import Neighborhoods, VotingRule
from nearkin.progress import track_progress
from nearkin.search import Index
from nearkin.validation.ties import TIE_TOLERANCE, compute_vote_fractions

DEFAULT_DONOR_COUNT = 5
SEARCH_FACTOR, SEARCH_OFFSET = 3, 8  # The shared search also finds rows that lack the column.


class NanEuclideanImputer:
    """Imputes matrices like `matrix`. A row that shares no observed column with a query is no donor of it."""

    def __init__(self, matrix: np.ndarray, settings: Settings) -> None:
        self._matrix, self._has_value = matrix, ~np.isnan(matrix.T)
        observed_columns = map(np.compress, self._has_value, matrix.T, strict=True)
        self._means = np.array([cells.mean() if len(cells) else np.nan for cells in observed_columns])
        self._index = Index(matrix, settings.metric, copy=False, **settings.search_options)
        self._rule = VotingRule(settings.fixed_k or DEFAULT_DONOR_COUNT, settings.fixed_kernel or "uniform")

    def impute_columns(self, matrix: np.ndarray, is_missing: np.ndarray) -> dict[int, np.ndarray]:
        """Return the values for the cells in `is_missing`, in row order, by column index."""
        is_incomplete = is_missing.any(axis=1)
        queries, is_missing = matrix[is_incomplete], is_missing[is_incomplete]
        search_k = min(SEARCH_FACTOR * self._rule.k + SEARCH_OFFSET, len(self._matrix))
        distances, rows = self._index.search(queries, search_k)
        columns, query_indices = np.nonzero(is_missing.T)  # one entry for each cell, sorted by column
        values, is_complete = np.empty(len(columns)), np.empty(len(columns), bool)
        for block in split_into_blocks(len(columns), search_k):
            members = query_indices[block]
            values[block], is_complete[block] = self._average_donors(
                columns[block], distances[members], rows[members], search_k == len(self._matrix)
            )
        incomplete_columns = np.unique(columns[~is_complete]).tolist()
        offsets = np.searchsorted(columns, np.arange(matrix.shape[1] + 1))
        with track_progress("Imputing", len(incomplete_columns)) as advance:
            for column in incomplete_columns:
                cells = offsets[column] + np.flatnonzero(~is_complete[offsets[column] : offsets[column + 1]])
                values[cells] = self._search_donors(column, queries[query_indices[cells]], search_k)
                advance(1)
        return {column: part for column, part in enumerate(np.split(values, offsets[1:-1])) if len(part)}

    def _search_donors(self, column: int, queries: np.ndarray, search_k: int) -> np.ndarray:
        """Estimate `column` for queries that had too few of its donors among the shared neighbors."""
        is_donor = self._has_value[column]
        values, is_complete = np.empty(len(queries)), np.zeros(len(queries), bool)
        donor_count = int(np.count_nonzero(is_donor))
        while len(pending := np.flatnonzero(~is_complete)):
            search_k = min(search_k, donor_count)
            for block in split_into_blocks(len(pending), search_k):
                members = pending[block]
                distances, rows = self._index.search(queries[members], search_k, where=is_donor)
                values[members], is_complete[members] = self._average_donors(
                    np.full(len(members), column), distances, rows, search_k == donor_count
                )
            search_k *= SEARCH_FACTOR
        return values

    def _average_donors(
        self, columns: np.ndarray, distances: np.ndarray, rows: np.ndarray, has_all_donors: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's estimate of its column, and whether `rows` held k donors and all their ties."""
        k, max_distances = min(self._rule.k, rows.shape[1]), distances[:, -1]
        distances = np.where(self._has_value[columns[:, None], rows], distances, np.inf)
        order = np.argsort(distances, axis=1, kind="stable")
        distances, rows = np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)
        is_complete = (
            (distances[:, k - 1] * (1 + TIE_TOLERANCE) < max_distances)
            | np.isinf(max_distances)
            | has_all_donors
        )
        values = self._means[columns]
        (queries,) = np.nonzero(is_complete & np.isfinite(distances[:, 0]))
        if len(queries):
            distances, rows = distances[queries], rows[queries]
            weights = compute_vote_fractions(distances, k) * np.isfinite(distances)
            donor_values = np.nan_to_num(self._matrix[rows, columns[queries, None]])[:, :, None]
            neighborhoods = Neighborhoods(
                queries, distances, rows, weights, donor_values, values[queries, None]
            )
            values[queries] = self._rule.count_votes(neighborhoods, None).estimates[:, 0]
        return values, is_complete
