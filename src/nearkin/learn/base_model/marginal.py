"""The additive model of any subset of the columns, in closed form.

The effects of the masked columns are replaced by their ridge regression on the other columns. With the Gram
matrix of all terms at hand, each subset costs one small solve. The terms are the intercept, a hat function
for each row of a column's table, and the terms of the other effects.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.learn.base_model.additive import AdditiveModel
from nearkin.learn.base_model.effects import ColumnEffect, Effect, InteractionEffect, evaluate_effects

MAX_GRAM_ROWS = 12_000
GRAM_BLOCK_ROWS = 2048  # Longer sums would lose too much precision in float32.
# In rows: on a category or a linear term, on the slopes of a piecewise linear function, and on its level.
TERM_PENALTY, SLOPE_PENALTY, LEVEL_PENALTY = 20.0, 5.0, 0.01
MIN_PENALTY_FACTOR = 0.05
MAX_ADDED_TERMS, MIN_ADDED_TERM_ROWS = 100, 5


class FoldCoefficients(NamedTuple):
    """The additive models that were fitted without the calibration folds. Masks are calibrated with them."""

    row_folds: np.ndarray  # of each training row at the fit, or -1 for a copy of another row
    folds: np.ndarray
    coefficients: np.ndarray  # folds x terms x scores

    @classmethod
    def from_models(cls, row_folds: np.ndarray, models: Mapping[int, AdditiveModel]) -> Self:
        coefficients = np.stack([stack_coefficients(model) for model in models.values()])
        return cls(row_folds, np.array(list(models)), coefficients)


@dataclass(frozen=True, eq=False)
class MarginalModel:
    """`scores = build_design(model, numbers) @ coefficients`."""

    model: AdditiveModel
    coefficients: np.ndarray
    term_columns: np.ndarray  # the two columns of each term, which differ only in an interaction
    gram_matrix: np.ndarray
    penalty_matrix: np.ndarray

    @classmethod
    def from_gram_matrix(cls, model: AdditiveModel, gram_matrix: np.ndarray) -> Self:
        penalty_matrix, columns, start = np.zeros_like(gram_matrix), [np.full((1, 2), -1)], 1
        for effect in model.effects:
            stop = start + len(_get_coefficients(effect))
            penalty_matrix[start:stop, start:stop] = _build_penalty_matrix(effect, stop - start)
            pairs = effect.columns if isinstance(effect, InteractionEffect) else np.c_[effect.columns]
            columns.append(np.broadcast_to(pairs, (stop - start, 2)))
            start = stop
        return cls(model, stack_coefficients(model), np.vstack(columns), gram_matrix, penalty_matrix)

    def marginalize_columns(self, column_mask: np.ndarray, refines: bool = True) -> np.ndarray:
        """Return the coefficients of the scores' expectation, given the columns outside `column_mask`.

        A ridge penalty is a ratio of noise to signal. So with `refines`, a second solve scales it by the
        fraction of the masked effects' variance that the first leaves.
        """
        coefficients = np.where(self._mark_masked_terms(column_mask)[:, None], 0, self.coefficients)
        regressors, hessian, penalties = self._build_normal_equations(column_mask)
        masked = self.coefficients - coefficients
        gradient = self.gram_matrix[regressors] @ masked
        changes = np.linalg.solve(hessian + penalties, gradient)
        if refines and (unit := np.abs(masked).max()):  # The square of the target's unit may overflow.
            residual = masked.copy()
            residual[regressors] -= changes
            factor = self._compute_variance(residual / unit) / max(
                self._compute_variance(masked / unit), 1e-12
            )
            changes = np.linalg.solve(hessian + self._scale_penalties(penalties, factor), gradient)
        coefficients[regressors] += changes
        return coefficients

    def regress_on_columns(
        self, column_mask: np.ndarray, moments: np.ndarray, variance: float | None = None
    ) -> np.ndarray:
        """Regress any outputs on the columns outside `column_mask`. `moments` is `design.T @ outputs`.

        The penalty is the minimum, unless the outputs' total `variance` is given to estimate it from.
        """
        regressors, hessian, penalties = self._build_normal_equations(column_mask)
        gradient, row_count, unexplained_fraction = moments[regressors], self.gram_matrix[0, 0], 0.0
        if variance:
            solution = np.linalg.solve(hessian + penalties, gradient)
            explained = (solution * (2 * gradient - hessian @ solution)).sum() / row_count
            unexplained_fraction = 1 - (explained - ((gradient[0] / row_count) ** 2).sum()) / variance
        coefficients = np.zeros(moments.shape)
        hessian += self._scale_penalties(penalties, unexplained_fraction)
        coefficients[regressors] = np.linalg.solve(hessian, gradient)
        return coefficients

    def find_main_columns(self, column_mask: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return, for each output of `regress_on_columns`, the column whose effect covaries most with it."""
        moments = self.gram_matrix @ coefficients
        moments -= np.outer(self.gram_matrix[0], moments[0]) / self.gram_matrix[0, 0]
        covariances = np.zeros((len(column_mask), coefficients.shape[1]))
        np.add.at(covariances, self.term_columns[1:, 0], (coefficients * moments)[1:])
        return np.where(column_mask[:, None], -np.inf, covariances).argmax(axis=0)

    def _scale_penalties(self, penalties: np.ndarray, unexplained_fraction: float) -> np.ndarray:
        """The fraction is in-sample, so it is corrected by generalized cross-validation."""
        factor = unexplained_fraction / max(1 - len(penalties) / self.gram_matrix[0, 0], 0.1) ** 2
        return np.clip(factor, MIN_PENALTY_FACTOR, 1) * penalties

    def _mark_masked_terms(self, column_mask: np.ndarray) -> np.ndarray:
        return np.append(column_mask, False)[self.term_columns].any(axis=1)

    def _build_normal_equations(self, column_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the terms of single unmasked columns, with their Gram matrix and their penalty matrix."""
        is_single = self.term_columns[:, 0] == self.term_columns[:, 1]
        (regressors,) = np.nonzero(~self._mark_masked_terms(column_mask) & is_single)
        hessian = self.gram_matrix[regressors].take(regressors, axis=1)
        hessian.flat[len(hessian) + 1 :: len(hessian) + 1] += LEVEL_PENALTY  # The intercept comes first.
        return regressors, hessian, self.penalty_matrix[regressors].take(regressors, axis=1)

    def _compute_variance(self, coefficients: np.ndarray) -> float:
        """Return the variance of the scores of `coefficients` over the rows, summed over the scores."""
        moments = self.gram_matrix @ coefficients / self.gram_matrix[0, 0]
        return float((coefficients * moments).sum() - (moments[0] ** 2).sum())

    def build_model(self, coefficients: np.ndarray) -> AdditiveModel:
        """Return `model` with other `coefficients`, and without the effects for which they are all 0."""
        sizes = [len(_get_coefficients(effect)) for effect in self.model.effects]
        effects = [
            effect._replace(table=block)
            if isinstance(effect, ColumnEffect)
            else effect._replace(coefficients=block)
            for effect, block in zip(
                self.model.effects, np.split(coefficients[1:], np.cumsum(sizes)), strict=False
            )
            if block.any()
        ]
        return replace(self.model, intercept=coefficients[0], effects=tuple(effects))


def fit_marginal_models(
    model: AdditiveModel, numbers: np.ndarray, row_folds: np.ndarray, held_out: FoldCoefficients
) -> tuple[MarginalModel, dict[int, MarginalModel]]:
    """Return the marginal model of the shuffled rows `numbers`, and one without each fold of `held_out`."""
    numbers, row_folds = numbers[:MAX_GRAM_ROWS], row_folds[:MAX_GRAM_ROWS]
    model, source_terms = _separate_categories(model, numbers)
    design, folds = build_design(model, numbers), held_out.folds.tolist()
    fold_grams = [compute_gram_matrix(design[row_folds == fold]) for fold in folds]
    gram_matrix = sum(fold_grams, compute_gram_matrix(design[~np.isin(row_folds, folds)]))
    marginal = MarginalModel.from_gram_matrix(model, gram_matrix)
    return marginal, {
        fold: replace(marginal, coefficients=coefficients[source_terms], gram_matrix=gram_matrix - fold_gram)
        for fold, coefficients, fold_gram in zip(folds, held_out.coefficients, fold_grams, strict=True)
    }


def build_design(model: AdditiveModel, numbers: np.ndarray) -> np.ndarray:
    """Return the terms of `model` for each row, in float32."""
    unfitted: Iterable[Effect] = (
        effect._replace(table=np.eye(len(effect.table), dtype=np.float32))
        if isinstance(effect, ColumnEffect)
        else effect._replace(coefficients=None)
        for effect in model.effects
    )
    return np.hstack([np.ones((len(numbers), 1)), *evaluate_effects(unfitted, numbers)], dtype=np.float32)


def stack_coefficients(model: AdditiveModel) -> np.ndarray:
    """Return the coefficients of all terms, with a column for each score."""
    return np.vstack([model.intercept, *map(_get_coefficients, model.effects)])


def _separate_categories(model: AdditiveModel, numbers: np.ndarray) -> tuple[AdditiveModel, np.ndarray]:
    """Give terms of their own to the most frequent categories that share one.

    A category that adds little to all other columns, as a postcode to a location, may best replace them.
    Returns an equivalent model, and for each of its terms the original one.
    """
    pooled_counts = {}
    for index, effect in enumerate(model.effects):
        if isinstance(effect, ColumnEffect) and (rows := effect.category_rows) is not None:
            counts = np.bincount(numbers[:, effect.column].astype(np.intp) % len(rows), minlength=len(rows))
            pooled_counts[index] = np.append(counts[:-1] * (rows[:-1] == rows[-1]), 0)
    largest = np.sort(np.concatenate([np.zeros(MAX_ADDED_TERMS + 1), *pooled_counts.values()]))
    min_count = max(MIN_ADDED_TERM_ROWS, largest[-MAX_ADDED_TERMS - 1] + 1)
    effects, source_terms, start = list(model.effects), [np.zeros(1, np.intp)], 1
    for index, effect in enumerate(model.effects):
        terms = np.arange(size := len(_get_coefficients(effect)))
        if index in pooled_counts and isinstance(effect, ColumnEffect) and effect.category_rows is not None:
            (codes,), rows = np.nonzero(pooled_counts[index] >= min_count), effect.category_rows.copy()
            terms, rows[codes] = np.append(terms, rows[codes]), size + np.arange(len(codes))
            effects[index] = effect._replace(category_rows=rows, table=effect.table[terms])
        source_terms.append(start + terms)
        start += size
    return replace(model, effects=tuple(effects)), np.concatenate(source_terms)


def _get_coefficients(effect: Effect) -> np.ndarray:
    coefficients = effect.table if isinstance(effect, ColumnEffect) else effect.coefficients
    assert coefficients is not None
    return coefficients


def compute_gram_matrix(design: np.ndarray) -> np.ndarray:
    gram_matrix = np.zeros((design.shape[1], design.shape[1]))
    for block in np.split(design, range(GRAM_BLOCK_ROWS, len(design), GRAM_BLOCK_ROWS)):
        gram_matrix += block.T @ block
    return gram_matrix


def _build_penalty_matrix(effect: Effect, term_count: int) -> np.ndarray:
    penalty_matrix = TERM_PENALTY * np.eye(term_count)
    if isinstance(effect, ColumnEffect) and effect.knots is not None:
        slopes = np.diff(np.eye(term_count - 1), axis=0)
        penalty_matrix[:-1, :-1] = SLOPE_PENALTY * len(slopes) * slopes.T @ slopes
    return penalty_matrix
