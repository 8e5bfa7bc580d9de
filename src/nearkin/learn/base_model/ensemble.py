"""The base model: the additive model and the other parts, each with the weight that it earned out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from nearkin.learn.base_model.additive import (
    AdditiveModel,
    compute_out_of_fold_scores,
    compute_score_limits,
    list_candidate_links,
)
from nearkin.learn.base_model.effects import sum_score_changes
from nearkin.learn.base_model.link import Link
from nearkin.learn.base_model.parts import (
    CrossFitted,
    CrossFittedPart,
    FeatureRows,
    ModelPart,
    PartFitter,
    PartProblem,
    list_validation_folds,
)
from nearkin.learn.base_model.stacking import count_stacking_rows, fit_stack
from nearkin.validation.targets import WeightedTargets


@dataclass(frozen=True, eq=False)
class BaseModel[Rows: FeatureRows]:
    """`scores = clip(offset + sum(part_weights * part scores), *score_limits)`.

    For more than two classes the weighted scores are concatenated instead, and `link` sums their logits.
    Without `parts`, the scores are those of `additive`.
    """

    link: Link
    additive: AdditiveModel | None
    parts: tuple[ModelPart[Rows], ...]
    part_weights: np.ndarray  # of `additive` if there is one, and then of each of `parts`
    offset: np.ndarray
    score_limits: np.ndarray  # the minimum and the maximum of each score
    explained_variance: float  # as a fraction

    @classmethod
    def from_additive(cls, model: AdditiveModel) -> Self:
        offset = np.zeros_like(model.intercept)
        return cls(model.link, model, (), np.ones(1), offset, model.score_limits, model.explained_variance)

    @property
    def score_count(self) -> int:
        return len(self.offset)

    @cached_property
    def score_origin(self) -> np.ndarray:
        """Scores among those of the rows. Relative to them, the scores fit float32."""
        if self.additive and not self.parts:
            return self.additive.intercept
        if self.link.name in ("logit", "discriminant"):
            return np.zeros(self.score_count)
        return self.link.transform_targets(self.link.target_mean)

    def compute_scores(self, features: Rows, additive_scores: np.ndarray | None = None) -> np.ndarray:
        """Return the rows' scores. `additive_scores` replaces those of `additive`."""
        part_scores = [part.compute_scores(features) for part in self.parts]
        if self.additive:
            if additive_scores is None:
                additive_scores = self.additive.compute_scores(features.numbers)
            part_scores.insert(0, additive_scores)
        return self.combine_scores(part_scores) if self.parts else part_scores[0]

    def combine_scores(self, part_scores: Sequence[np.ndarray]) -> np.ndarray:
        """Return the scores, given those of each part in the order of `part_weights`."""
        weighted = [self.part_weights[index] * scores for index, scores in enumerate(part_scores)]
        if self.link.name == "discriminant":
            return np.hstack(weighted)
        return np.minimum(np.maximum(sum(weighted, self.offset), self.score_limits[0]), self.score_limits[1])

    def compute_score_changes(self, first: Rows, second: Rows, column_count: int) -> np.ndarray:
        """Return, for each pair of rows, how much each of the encoder's columns changes the scores."""
        changes = np.zeros((len(first), column_count))
        if self.additive:
            additive_changes = sum_score_changes(self.additive.effects, first.numbers, second.numbers)
            changes[:, : first.numbers.shape[1]] = self.part_weights[0] * additive_changes
        for weight, part in zip(self.part_weights[bool(self.additive) :], self.parts, strict=True):
            changes[:, part.columns] += weight * part.compute_score_changes(first, second)
        return changes


def fit_base_model[Rows: FeatureRows](
    features: Rows,
    targets: WeightedTargets,
    folds: np.ndarray,
    additive: CrossFitted[AdditiveModel] | None,
    part_fitters: Sequence[PartFitter[Rows]],
    thread_count: int,
) -> CrossFitted[BaseModel[Rows]] | None:
    """Fit the parts under the link of `additive`, and weight them. None means nothing to learn."""
    link_name = additive.full_model.link.name if additive else list_candidate_links(targets)[0]
    problem = PartProblem(features, targets, folds, link_name, thread_count)
    parts = [part for fit_parts in part_fitters for part in fit_parts(problem)] if np.ptp(folds) else []
    model: BaseModel[Rows] | None = None
    if parts:
        model, parts = _stack_parts(problem, additive, parts)
    if model is None:
        if additive is None:
            return None
        model = BaseModel.from_additive(additive.full_model)

    @cache
    def get_fold_model(fold: int) -> BaseModel[Rows]:
        return replace(
            model,
            additive=additive.get_fold_model(fold) if additive and model.additive else None,
            parts=tuple(part.get_fold_model(fold) for part in parts),
        )

    return CrossFitted(model, get_fold_model)


def _stack_parts[Rows: FeatureRows](
    problem: PartProblem[Rows],
    additive: CrossFitted[AdditiveModel] | None,
    parts: list[CrossFittedPart[Rows]],
) -> tuple[BaseModel[Rows] | None, list[CrossFittedPart[Rows]]]:
    """Return the model of the parts that earn a weight, or None if none does, and those parts."""
    features, targets, folds = problem.features, problem.targets, problem.folds
    validation_rows = np.flatnonzero(np.isin(folds, list_validation_folds(folds)))[
        : count_stacking_rows(targets)
    ]
    fold_rows = {
        fold: validation_rows[folds[validation_rows] == fold]
        for fold in np.unique(folds[validation_rows]).tolist()
    }
    links = [part.get_fold_model(min(fold_rows)).link for part in parts]
    part_scores = [
        np.vstack(
            [part.get_fold_model(fold).compute_scores(features[rows]) for fold, rows in fold_rows.items()]
        )
        for part in parts
    ]
    held_out_rows = np.concatenate(list(fold_rows.values()))
    if additive:
        scores = compute_out_of_fold_scores(additive, features.numbers, held_out_rows, folds[held_out_rows])
        links, part_scores = [additive.full_model.link, *links], [scores, *part_scores]
    link = Link(problem.link_name, targets.compute_mean())
    held_out_targets = targets.take_rows(held_out_rows)
    optimism = (
        np.array([part.optimism for part in (additive, *parts) if part]) * len(validation_rows) / len(folds)
    )
    stack = fit_stack(link, links, part_scores, optimism, held_out_targets, keeps_first=additive is not None)
    parts = [part for part, is_kept in zip(parts, stack.is_kept[bool(additive) :], strict=True) if is_kept]
    if not parts:
        return None, []
    model = BaseModel(
        stack.link,
        additive.full_model if additive else None,
        tuple(part.full_model for part in parts),
        stack.weights[stack.is_kept],
        stack.offset,
        compute_score_limits(link, targets),
        stack.explained_variance,
    )
    return model, parts
