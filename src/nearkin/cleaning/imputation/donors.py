"""Impute each column of an encoded matrix from its nearest donors, under a metric fitted for that column.

A donor is a row that has a value in the column. The metric weights the predictor columns by their relevance,
and adds the column's conditional mean under a Gaussian model as a coordinate. Observed cells are masked and
imputed to tune the weights and the voting rule. An imputed value is always a mean or vote of donors' values.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.hashing import hash_matrix_rows
from nearkin.arrays.rows import split_into_blocks
from nearkin.cleaning.imputation.features import FeatureMap, decode_from_circle, embed_on_circle
from nearkin.cleaning.imputation.gaussian import (
    BLOCK_VALUE_COUNT,
    CompletedRows,
    FullGaussian,
    LowRankGaussian,
)
from nearkin.cleaning.imputation.predictors import select_binned_predictors, select_correlated_predictors
from nearkin.distances.minkowski import Euclidean
from nearkin.kernels.threads import map_slices
from nearkin.learn.settings import Settings
from nearkin.learn.training.tuning_set import TuningQueries
from nearkin.learn.tuning.grid_search import tune_voting_rule
from nearkin.learn.tuning.out_of_fold import OutOfFoldNeighbors, compute_query_priors
from nearkin.learn.voting.index import VotingIndex
from nearkin.learn.voting.rule import Kernel, Neighborhoods, VotingRule
from nearkin.learn.voting.ties import search_with_ties
from nearkin.prepare.scaling import Scaler
from nearkin.search import Index
from nearkin.validation.targets import WeightedTargets
from nearkin.validation.ties import TIE_TOLERANCE

MAX_SAMPLE_ROWS, MAX_WIDE_SAMPLE_ROWS = 5000, 2000  # for the Gaussian model and the predictors
MAX_NARROW_COLUMNS = 400  # Wider tables use methods whose cost is linear in the number of columns.
MIN_MASKED_CELLS, MAX_MASKED_CELLS = 100, 300  # Between these, one donor in 20 is masked.
MIN_TUNING_DONORS, MAX_TUNING_DONORS = 20, 8000
# A few masked cells can miss the rare values that make a single neighbor risky.
MIN_NEIGHBORS, MAX_NEIGHBORS = 5, 30
UNTUNED_NEIGHBORS = 3
MAX_PARALLEL_COLUMNS = 4  # Each holds a copy of its points.
MISSING_CODE = -2  # -1 is an unseen category.


class DistanceWeighting(NamedTuple):
    """The predictors' weights are proportional to `relevance ** relevance_exponent`, and sum to 1."""

    relevance_exponent: float
    conditional_mean_weight: float


# The first is used if there are too few donors to tune.
WEIGHTINGS = (DistanceWeighting(0.5, 1.0), DistanceWeighting(0.0, 0.05), DistanceWeighting(1.0, 30.0))


class DonorImputer:
    """Imputes matrices like `matrix`, whose rows must be shuffled, since its first rows serve as samples.

    `periods` is 0 for a column that is not circular.
    """

    def __init__(
        self, matrix: np.ndarray, is_categorical: np.ndarray, periods: np.ndarray, settings: Settings
    ) -> None:
        self._matrix, self._is_categorical, self._periods = matrix, is_categorical, periods
        self._settings, self._is_wide = settings, matrix.shape[1] > MAX_NARROW_COLUMNS
        sample = matrix[: MAX_WIDE_SAMPLE_ROWS if self._is_wide else MAX_SAMPLE_ROWS]
        self._feature_map = FeatureMap(sample, Scaler.fit(matrix, "zscore"), is_categorical, periods)
        features = self._feature_map.compute_features(sample)
        self._gaussian = LowRankGaussian(features) if self._is_wide else FullGaussian(features)
        if self._is_wide:
            self._predictors = select_correlated_predictors(features, self._feature_map)
        else:
            self._predictors = select_binned_predictors(sample, self._feature_map, is_categorical)
        self._completed_rows = self._complete_rows(matrix)
        self._tuned_parameters: dict[int, tuple[DistanceWeighting, VotingRule]] = {}

    def impute_columns(self, matrix: np.ndarray, is_missing: np.ndarray) -> dict[int, np.ndarray]:
        """Return the values for the cells in `is_missing`, in row order, by column index."""
        is_incomplete = is_missing.any(axis=1)
        matrix, is_missing = matrix[is_incomplete], is_missing[is_incomplete]
        completed = self._complete_rows(matrix)
        columns, thread_count = np.flatnonzero(is_missing.any(axis=0)).tolist(), self._settings.thread_count
        # Much of a column's work is not search, so several columns run in parallel if there are enough.
        worker_count = min(thread_count, MAX_PARALLEL_COLUMNS, max(1, len(columns) // 2))

        def impute_slice(column_slice: slice) -> np.ndarray:
            (column,) = columns[column_slice]
            queries = self._embed_rows(matrix, completed, column, is_missing[:, column])
            return self._impute_column(column, queries, thread_count // worker_count)

        return dict(
            zip(columns, map_slices(impute_slice, len(columns), 1, worker_count, "Imputing"), strict=True)
        )

    def _impute_column(self, column: int, queries: np.ndarray, thread_count: int) -> np.ndarray:
        donor_rows = np.flatnonzero(~np.isnan(self._matrix[:, column]))
        points = self._embed_rows(self._matrix, self._completed_rows, column, donor_rows)
        values, unit_weights = self._matrix[donor_rows, column], np.ones(len(donor_rows))
        period = self._periods[column]
        if self._is_categorical[column]:
            targets = WeightedTargets(values.astype(np.int64), unit_weights, int(values.max()) + 1)
        else:
            outputs = embed_on_circle(values, period) if period else values[:, None]
            targets = WeightedTargets(outputs, unit_weights, 0)
        if column not in self._tuned_parameters:
            masked_rows = donor_rows[: np.clip(len(donor_rows) // 20, MIN_MASKED_CELLS, MAX_MASKED_CELLS)]
            self._tuned_parameters[column] = self._tune_column(
                column, points[:MAX_TUNING_DONORS], targets, masked_rows
            )
        weighting, rule = self._tuned_parameters[column]
        metric = self._build_metric(column, points.shape[1], weighting)
        search_options = self._settings.search_options
        search_options["n_jobs"] = thread_count
        voting_index = VotingIndex.from_points(points, targets, unit_weights, metric, search_options)
        distinct = DistinctRows.from_hashes(hash_matrix_rows(queries))
        queries = queries[distinct.first_indices]
        imputed_blocks = [
            _predict_values(voting_index, rule, queries[block], targets)
            for block in split_into_blocks(len(queries), targets.class_count)
        ]
        imputed = np.concatenate(imputed_blocks)[distinct.inverse]
        return decode_from_circle(imputed, period, values) if period else imputed[:, 0]

    def _tune_column(
        self, column: int, points: np.ndarray, targets: WeightedTargets, masked_rows: np.ndarray
    ) -> tuple[DistanceWeighting, VotingRule]:
        """Choose the parameters that best impute `masked_rows`, which are the rows of the first `points`."""
        k, kernel = self._settings.fixed_k, self._settings.fixed_kernel
        if len(points) < MIN_TUNING_DONORS:
            return WEIGHTINGS[0], VotingRule(
                k or UNTUNED_NEIGHBORS, kernel or ("uniform" if k else "distance")
            )
        query_indices = np.arange(len(masked_rows))
        # In a wide table, masking one cell barely moves a row, and completing the rows again is slow.
        query_points = (
            points[query_indices] if self._is_wide else self._embed_masked_rows(masked_rows, column)
        )
        queries = TuningQueries(query_indices, np.zeros_like(query_indices), targets.weights[query_indices])
        query_targets = targets.take_rows(query_indices)
        priors = compute_query_priors(query_targets, targets.compute_mean())
        neighbor_count = min(k or MAX_NEIGHBORS, len(points) - 1)
        kernels: list[Kernel] = [kernel or "uniform"] if k or kernel else ["distance", "inverse_square"]
        candidates = []
        for weighting in WEIGHTINGS:
            metric = self._build_metric(column, points.shape[1], weighting)
            index = Index(points, metric, method="scan", copy=False, n_jobs=1)
            distances, rows = index.search(query_points, neighbor_count + 1)
            # Masking moves a row, so its own point may have any rank, or be absent.
            other_ranks = np.argsort(rows == query_indices[:, None], axis=1, kind="stable")[
                :, :neighbor_count
            ]
            distances, rows = (
                np.take_along_axis(distances, other_ranks, 1),
                np.take_along_axis(rows, other_ranks, 1),
            )
            neighbors = OutOfFoldNeighbors(
                queries, query_targets, distances, rows, targets.take_rows(rows), priors, None, None
            )
            candidates += [(tune_voting_rule(neighbors, 0, k, candidate), weighting) for candidate in kernels]
        best, weighting = min(candidates, key=lambda candidate: candidate[0].loss)
        return weighting, replace(best.voting_rule, k=k or max(best.voting_rule.k, MIN_NEIGHBORS))

    def _embed_masked_rows(self, rows: np.ndarray, column: int) -> np.ndarray:
        """Return the points that the fitted `rows` would have if they lacked `column`."""
        masked = self._matrix[rows]
        masked[:, column] = np.nan
        return self._embed_rows(masked, self._complete_rows(masked), column)

    def _complete_rows(self, matrix: np.ndarray) -> CompletedRows:
        feature_count = len(self._gaussian.mean)
        completed = CompletedRows(*(np.empty((len(matrix), n)) for n in (feature_count, self._gaussian.rank)))
        block_size = max(1, BLOCK_VALUE_COUNT // feature_count)
        for start in range(0, len(matrix), block_size):
            block = slice(start, start + block_size)
            features = self._feature_map.compute_features(matrix[block])
            completed.features[block], completed.factors[block] = self._gaussian.complete_rows(features)
        return completed

    def _build_metric(self, column: int, coordinate_count: int, weighting: DistanceWeighting) -> Euclidean:
        predictors = self._predictors.columns[column]
        is_categorical = self._is_categorical[predictors]
        relevances = self._predictors.relevances[column] ** weighting.relevance_exponent
        widths = np.where(self._periods[predictors] > 0, 2, 1)
        weights = np.full(coordinate_count, weighting.conditional_mean_weight)
        # The mean squared difference of two z-scores is 2, so a category mismatch counts as 2.
        weights[: widths.sum()] = (np.where(is_categorical, 2, 1) * relevances / relevances.sum()).repeat(
            widths
        )
        return Euclidean(weights, np.flatnonzero(is_categorical.repeat(widths)))

    def _embed_rows(
        self,
        matrix: np.ndarray,
        completed: CompletedRows,
        column: int,
        rows: np.ndarray | slice = slice(None),
    ) -> np.ndarray:
        """Return the points of `rows` for imputing `column`: its predictors, then its conditional mean."""
        feature_slices = self._feature_map.feature_slices
        predictor_values = [
            np.nan_to_num(matrix[rows, predictor], nan=MISSING_CODE)
            if self._is_categorical[predictor]
            else completed.features[rows, feature_slices[predictor]]
            for predictor in self._predictors.columns[column]
        ]
        means = self._gaussian.predict_features(completed, feature_slices[column])[rows]
        return np.column_stack([*predictor_values, means])


def _predict_values(
    voting_index: VotingIndex, rule: VotingRule, queries: np.ndarray, targets: WeightedTargets
) -> np.ndarray:
    """Return a row for each query: the majority code of its nearest donors, or their weighted mean."""
    mean = targets.compute_mean()
    predictions = np.empty((len(queries), 1 if targets.class_count else len(mean)))
    k = min(rule.k, len(targets.values))
    for result in search_with_ties(
        voting_index.index.search, queries, k, len(voting_index), voting_index.slot_counts
    ):
        values = voting_index.values[result.rows]
        weights = voting_index.weights[result.rows] * result.vote_fractions
        priors = np.broadcast_to(mean, (len(values), len(mean)))
        neighborhoods = Neighborhoods(
            result.query_indices, result.distances, result.rows, weights, values, priors
        )
        estimates = rule.count_votes(neighborhoods, mean if targets.class_count else None).estimates
        if targets.class_count:
            predictions[result.query_indices] = estimates.argmax(axis=1, keepdims=True)
        else:  # If the donors agree, their exact value replaces a mean that has rounding errors.
            nearest_values = targets.values[
                voting_index.member_rows[voting_index.member_starts[result.rows[:, 0]]]
            ]
            is_unanimous = np.isclose(estimates, nearest_values, TIE_TOLERANCE / 10, 0)
            predictions[result.query_indices] = np.where(is_unanimous, nearest_values, estimates)
    return predictions
