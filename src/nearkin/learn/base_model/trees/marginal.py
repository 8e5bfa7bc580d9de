"""The base model of any subset of the columns, with its boosted trees. No tree is fitted again.

A masked input of the trees is imputed: its rank is regressed on the additive model's unmasked terms. A second
regression weights the trees' resulting scores, and adds to those terms what the imputation loses.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.learn.base_model.additive import AdditiveModel
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.marginal import MarginalModel, build_design, compute_gram_matrix
from nearkin.learn.base_model.parts import FeatureRows
from nearkin.learn.base_model.trees.inputs import InputBuilder
from nearkin.learn.base_model.trees.model import BoostedTrees

MAX_REGRESSION_ROWS = 4000
UNBOUNDED_LIMITS = np.array([[-np.inf], [np.inf]])


class ImputedInputs(NamedTuple):
    """`inputs`, in which those of `input_mask` are replaced by their expected ranks."""

    inputs: InputBuilder
    input_mask: np.ndarray
    imputer: AdditiveModel  # has a score for each masked input
    predictor_columns: np.ndarray  # the column that explains most of each masked input

    def list_source_columns(self) -> np.ndarray:
        columns = self.inputs.list_source_columns()
        columns[self.input_mask] = self.predictor_columns[:, None]
        return columns

    def build_matrix(self, numbers: np.ndarray) -> np.ndarray:
        matrix = self.inputs.build_matrix(numbers)
        matrix[self.input_mask] = self.imputer.compute_scores(numbers).T
        return matrix


@dataclass(frozen=True, eq=False)
class MarginalEnsemble[Rows: FeatureRows]:
    """What all masks share, on a sample of the training rows."""

    base_model: BaseModel[Rows]
    trees: BoostedTrees
    sample: Rows
    design: np.ndarray
    marginal: MarginalModel  # with the Gram matrix of `design`
    tree_scores: np.ndarray
    rank_moments: np.ndarray  # terms x inputs: the products of `design` and the inputs' ranks
    rank_thresholds: np.ndarray  # the forest's thresholds as ranks

    @classmethod
    def from_base_model(
        cls, base_model: BaseModel[Rows], marginal: MarginalModel, sample: Rows
    ) -> Self | None:
        """Return None unless the only part is trees with a single score."""
        if len(base_model.parts) != 1 or base_model.score_count != 1:
            return None
        if not isinstance(trees := base_model.parts[0], BoostedTrees):
            return None
        forest = trees.forest
        design, inputs = (
            build_design(marginal.model, sample.numbers),
            trees.inputs.build_matrix(sample.numbers),
        )
        ranks, thresholds = np.empty(inputs.shape, np.float32), forest.thresholds.copy()
        for index, values in enumerate(inputs):
            distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
            midranks, is_split = (np.cumsum(counts) - counts / 2) / len(values), forest.split_inputs == index
            boundaries = np.r_[-np.inf, (midranks[:-1] + midranks[1:]) / 2, np.inf]
            ranks[index] = midranks[inverse]
            thresholds[is_split] = boundaries[distinct.searchsorted(thresholds[is_split], "right")]
        marginal = replace(marginal, gram_matrix=compute_gram_matrix(design))
        design = design.astype(np.float64)
        moments = design.T @ ranks.T
        return cls(
            base_model, trees, sample, design, marginal, trees.compute_scores(sample), moments, thresholds
        )

    def build_model(self, column_mask: np.ndarray, coefficients: np.ndarray) -> BaseModel[Rows] | None:
        """`coefficients` are the additive model's for `column_mask`. None means that no column remains."""
        base_model, marginal, design = self.base_model, self.marginal, self.design
        if not coefficients[1:].any():
            return None
        trees = self._impute_inputs(column_mask)
        additive_weight, tree_weight = base_model.part_weights
        scores = np.hstack([self.tree_scores, trees.compute_scores(self.sample)])
        scores /= trees.scale  # The square of the target's unit may overflow.
        changes = marginal.regress_on_columns(column_mask, design.T @ scores, scores.var(axis=0).sum())
        full_residuals, residuals = (scores - design @ changes).T
        additive_residuals = design @ (marginal.coefficients - coefficients)[:, 0] / trees.scale
        covariance = residuals @ (tree_weight * full_residuals + additive_weight * additive_residuals)
        weight = float(np.clip(covariance / (residuals @ residuals + 1e-12), 0, max(1, tree_weight)))
        coefficients = additive_weight * coefficients + trees.scale * changes @ [[tree_weight], [-weight]]
        additive = replace(marginal.build_model(coefficients), score_limits=UNBOUNDED_LIMITS)
        return replace(base_model, additive=additive, parts=(trees,), part_weights=np.array([1, weight]))

    def _impute_inputs(self, column_mask: np.ndarray) -> BoostedTrees:
        trees, marginal, forest = self.trees, self.marginal, self.trees.forest
        input_mask = column_mask[trees.inputs.list_source_columns()].any(axis=1)
        if not input_mask.any():
            return trees
        coefficients = marginal.regress_on_columns(column_mask, self.rank_moments[:, input_mask])
        imputer = replace(marginal.build_model(coefficients), score_limits=UNBOUNDED_LIMITS)
        predictors = marginal.find_main_columns(column_mask, coefficients)
        thresholds = np.where(input_mask[forest.split_inputs], self.rank_thresholds, forest.thresholds)
        return replace(
            trees,
            inputs=ImputedInputs(trees.inputs, input_mask, imputer, predictors),
            forest=replace(forest, thresholds=thresholds),
        )
