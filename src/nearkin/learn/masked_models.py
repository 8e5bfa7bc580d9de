"""Derive, from a model with a learned metric, the model of the columns outside a mask.

It has the fitted distance without the masked columns, and the base model with them marginalized. Nothing
is fitted again. The vote is tuned on held-out rows, and calibrated only if an interval, a label set or
the far flag is requested. Masks that lose a similar amount of information share both.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np

from nearkin.kernels.blas import limit_blas_threads
from nearkin.learn.base_model.additive import AdditiveModel, fit_additive_model
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.marginal import FoldCoefficients, MarginalModel, fit_marginal_models
from nearkin.learn.base_model.parts import CrossFitted
from nearkin.learn.base_model.screening import screen_columns
from nearkin.learn.base_model.trees.marginal import MAX_REGRESSION_ROWS, MarginalEnsemble
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.masked import SAMPLE_SIZE, MaskableRows, MaskableSpace, MaskedEncoder
from nearkin.learn.encoders.pipeline import PipelineEncoder
from nearkin.learn.encoders.vector import VectorEncoder
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.fit import collect_fold_coefficients, compute_voting_targets
from nearkin.learn.model import Model
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.training.tuning_set import TuningQueries
from nearkin.learn.tuning.calibration import Calibration
from nearkin.learn.tuning.out_of_fold import (
    FoldNeighbors,
    OutOfFoldNeighbors,
    count_available_neighbors,
    search_outside_groups,
)
from nearkin.learn.tuning.tuner import Tuner
from nearkin.learn.voting.index import VotingIndex
from nearkin.learn.voting.rule import VotingRule
from nearkin.search import Index
lazy from nearkin.learn.structured_models.masking import restore_held_out_scores, stack_unmasked_parts

MAX_ENUMERATED_COLUMNS = 5  # So few columns have few enough masks to calibrate each.
LEVEL_COUNT, MASKS_PER_LEVEL = 12, 4
MAX_NEIGHBORS = 100
CLASS_RULE_QUERY_COUNT = 600  # Squared errors have heavy tails, so regression takes all calibration queries.
LOCAL_SIGNAL_SHARE = 0.3  # of the variance that the base model leaves, which neighbors typically explain

type MaskSet = tuple[bytes, ...]  # the masks that share a voting rule and a calibration


class _BaseFit(NamedTuple):
    space: MaskableSpace
    rows: MaskableRows  # all training rows
    marginal: MarginalModel | None
    fold_marginals: dict[int, MarginalModel]  # each fitted without that fold


def get_maskable_encoder(encoder: Encoder) -> WeightedEncoder | VectorEncoder | None:
    """Return the learned encoder that `encoder` is, or that follows its preprocessing."""
    encoder = encoder.inner_encoder if isinstance(encoder, PipelineEncoder) else encoder
    return encoder if isinstance(encoder, WeightedEncoder | VectorEncoder) else None


class MaskedModelFactory:
    """Holds what the masks of one model share. With `shares_tuning=False`, each mask is tuned by itself."""

    def __init__(self, model: Model, shares_tuning: bool = True) -> None:
        encoder = get_maskable_encoder(model.encoder)
        assert encoder is not None
        self._model, self._encoder, self._shares_tuning = model, encoder, shares_tuning
        class_count = len(model.target_schema.classes)
        self._rows = LabeledRows.from_training_set(model.training_set, class_count, model.class_weights)
        self._features: FeatureMatrix = model.encoder.extract_features(
            self._rows.data, model.settings.thread_count
        )
        is_missing = encoder.scaler.mark_missing_values(self._features)
        self.max_missing_count, self.empty_column_mask = is_missing.sum(axis=1).max(), is_missing.all(axis=0)
        self._get_rule, self._get_calibration = cache(self._tune_rule), cache(self._calibrate_rule)
        self._get_stack = cache(self._stack_parts)
        if model.held_out_scores is not None:
            self._features = restore_held_out_scores(
                self._features, model.held_out_scores, self._tuner.tuning_set
            )

    @cached_property
    def can_hold_out_rows(self) -> bool:
        return count_available_neighbors(self._tuner.tuning_set) > 0

    def build_model(self, mask: np.ndarray) -> Model:
        """Return the model of the columns outside `mask`. Its calibration is still that of all columns."""
        model, tuner = self._model, self._tuner
        with limit_blas_threads():
            encoder = replace(self._build_encoder(mask), ensemble=self._build_ensemble(mask))
            rule = self._get_rule(self._select_tuning_masks(mask))
        embedding, unit_weight = encoder.embed_prepared_rows(self._fit.rows), tuner.tuning_set.unit_weight
        targets = compute_voting_targets(
            self._rows.targets, embedding, encoder, model.adjustment, unit_weight
        )
        # An approximate index or a device would not repay its setup for one mask.
        search_options = {"n_jobs": model.settings.thread_count}
        return replace(
            model,
            encoder=replace(model.encoder, inner_encoder=encoder)
            if isinstance(model.encoder, PipelineEncoder)
            else encoder,
            voting_rule=rule,
            voting_index=VotingIndex.from_points(
                embedding.points, targets, tuner.row_slot_counts, encoder.metric, search_options
            ),
            unit_weight=unit_weight,
        )

    def calibrate_mask(self, mask: np.ndarray, model: Model) -> Calibration:
        """Return the calibration for `model`, which is `build_model(mask)`."""
        with limit_blas_threads():
            calibration = self._get_calibration(self._select_tuning_masks(mask))
        encoder = model.encoder.inner_encoder if isinstance(model.encoder, PipelineEncoder) else model.encoder
        assert isinstance(encoder, MaskedEncoder)
        if self._rows.class_count or not encoder.ensemble:
            return calibration
        ratio = self._estimate_spread_ratio(encoder)
        return replace(
            calibration,
            nonconformity_scores=calibration.nonconformity_scores * ratio,
            spread_offsets=calibration.spread_offsets / ratio,
        )

    def _estimate_spread_ratio(self, encoder: MaskedEncoder) -> float:
        """Return the factor by which the trees, fitted on the neighbors, shrink the spread of a vote."""
        assert encoder.ensemble and encoder.score_axes
        sample = self._tuner.tuning_set.take_first(SAMPLE_SIZE)
        features, y = (
            self._features[sample.rows],
            encoder.ensemble.link.transform_targets(sample.targets.values),
        )
        additive_error, error = (
            np.abs(y - model.compute_scores(features)).mean()
            for model in (encoder.score_axes.model, encoder.ensemble)
        )
        return max(1.0, additive_error / (error + np.finfo(float).tiny))

    def _build_encoder(self, mask: np.ndarray, fold: int | None = None) -> MaskedEncoder:
        """With `fold`, the encoder's base model has not seen that fold."""
        fit, stacks = self._fit, self._get_stack(mask[len(self._encoder.scaler.columns) :].tobytes())
        if fold is None:
            return fit.space.build_encoder(mask, fit.marginal, stacks.full_model if stacks else None)
        stack = stacks.get_fold_model(fold) if stacks else None
        return fit.space.build_encoder(mask, fit.fold_marginals.get(fold), stack)

    def _build_ensemble(self, mask: np.ndarray) -> BaseModel[FeatureMatrix] | None:
        """Return the base model with its trees. No fold's trees are kept, so tuning has to omit them."""
        if not (self._marginal_ensemble and self._fit.marginal):
            return None
        column_mask = mask[: len(self._encoder.scaler.columns)]
        return self._marginal_ensemble.build_model(
            column_mask, self._fit.marginal.marginalize_columns(column_mask)
        )

    @cached_property
    def _marginal_ensemble(self) -> MarginalEnsemble[FeatureMatrix] | None:
        base_model = self._encoder.base_model if isinstance(self._encoder, WeightedEncoder) else None
        if not (base_model and base_model.parts and self._fit.marginal):
            return None
        rows = self._features[self._tuner.tuning_set.rows[:MAX_REGRESSION_ROWS]]
        return MarginalEnsemble.from_base_model(base_model, self._fit.marginal, rows)

    def _stack_parts(self, part_mask: bytes) -> CrossFitted[BaseModel[FeatureMatrix]] | None:
        if self._model.held_out_scores is None or not isinstance(self._encoder, WeightedEncoder):
            return None
        additive, fold_marginals = None, self._fit.fold_marginals
        if marginal := self._fit.marginal:
            additive = CrossFitted(marginal.model, lambda fold: fold_marginals.get(fold, marginal).model)
        mask = np.frombuffer(part_mask, bool)
        return stack_unmasked_parts(self._encoder, mask, additive, self._features, self._tuner.tuning_set)

    @cached_property
    def _tuner(self) -> Tuner:
        """The rows keep the folds of the fit. An added row, which no fold has seen, joins its group's."""
        model = self._model
        tuner = Tuner.from_features(
            self._rows, self._features, self._encoder.schema, model.settings, model.plan
        )
        if model.fold_coefficients is None:
            return tuner
        tuning_set, row_folds = tuner.tuning_set, model.fold_coefficients.row_folds
        fitted_folds = np.pad(row_folds, (0, len(self._features) - len(row_folds)), constant_values=-1)
        fitted_folds, group_folds = fitted_folds[tuning_set.rows], np.full(tuning_set.groups.max() + 1, -1)
        np.maximum.at(group_folds, tuning_set.groups, fitted_folds)
        folds = np.where(group_folds[tuning_set.groups] < 0, tuning_set.folds, group_folds[tuning_set.groups])
        return replace(tuner, tuning_set=replace(tuning_set, folds=folds))

    @cached_property
    def _fit(self) -> _BaseFit:
        tuning_set = self._tuner.tuning_set.take_first(self._tuner.plan.metric_learning_rows)
        features, marginal = self._features[tuning_set.rows], None
        fold_marginals: dict[int, MarginalModel] = {}
        additive, held_out = self._get_additive_models(features)
        if additive and held_out:
            marginal, fold_marginals = fit_marginal_models(
                additive, features.numbers, tuning_set.folds, held_out
            )
        space = MaskableSpace.from_encoder(self._encoder, marginal.model if marginal else None, features)
        return _BaseFit(space, space.prepare_rows(self._features), marginal, fold_marginals)

    def _get_additive_models(
        self, features: FeatureMatrix
    ) -> tuple[AdditiveModel | None, FoldCoefficients | None]:
        """Return the additive model and its folds. A file before format version 3 needs a refit."""
        base_model = self._encoder.base_model if isinstance(self._encoder, WeightedEncoder) else None
        additive, tuner = base_model and base_model.additive, self._tuner
        if not additive or self._model.fold_coefficients:
            return additive or None, self._model.fold_coefficients
        tuning_set, counts = tuner.tuning_set.take_first(len(features)), self._encoder.scaler.category_counts
        screening = screen_columns(
            features.numbers, counts, tuning_set.targets, tuner.plan.shares_column_weights
        )
        models = fit_additive_model(features.numbers, counts, screening, tuning_set.targets, tuning_set.folds)
        if models is None:
            return None, None
        return models.full_model, collect_fold_coefficients(tuner, models.get_fold_model)

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Random masks, grouped by their information loss, and the losses that separate the groups."""
        rates = np.linspace(0.1, 1, LEVEL_COUNT * MASKS_PER_LEVEL) ** 1.5
        random = np.random.default_rng(0).random((len(rates), len(self.empty_column_mask)))
        masks = random < rates[:, None]
        losses = np.array([self._estimate_information_loss(mask) for mask in masks])
        order = np.argsort(losses, kind="stable").reshape(LEVEL_COUNT, MASKS_PER_LEVEL)
        return masks[order], (losses[order[:-1, -1]] + losses[order[1:, 0]]) / 2

    def _estimate_information_loss(self, mask: np.ndarray) -> float:
        """Return the approximate fraction of the target's variance that the masked columns explain."""
        space, marginal = self._fit.space, self._fit.marginal
        local_loss = LOCAL_SIGNAL_SHARE * space.compute_masked_fraction(mask)
        if marginal is None:
            return local_loss
        coefficients = marginal.marginalize_columns(mask[: len(self._encoder.scaler.columns)], refines=False)
        explained = marginal.model.explained_variance
        return explained * space.compute_score_loss(coefficients) + (1 - explained) * local_loss

    def _select_tuning_masks(self, mask: np.ndarray) -> MaskSet:
        if mask.sum() == 1 or len(mask) <= MAX_ENUMERATED_COLUMNS or not self._shares_tuning:
            return (mask.tobytes(),)
        level_masks, boundaries = self._levels
        level = np.searchsorted(boundaries, self._estimate_information_loss(mask))
        masks, column_count = level_masks[level].copy(), len(self._encoder.scaler.columns)
        if self._model.held_out_scores is not None:  # The information loss omits the linear models.
            masks[:, column_count:] = mask[column_count:]
        return tuple(level_mask.tobytes() for level_mask in masks)

    def _tune_rule(self, masks: MaskSet) -> VotingRule:
        search_k = self._model.settings.fixed_k or min(MAX_NEIGHBORS, self._tuner.plan.max_neighbors)
        query_count = (
            CLASS_RULE_QUERY_COUNT if self._rows.class_count else self._tuner.plan.tuning_query_count
        )
        neighbors = self._find_neighbors(masks, query_count, search_k)
        return self._tuner.tune_on_neighbors(neighbors, self._model.adjustment, 1.0)[0]

    def _calibrate_rule(self, masks: MaskSet) -> Calibration:
        rule = self._get_rule(masks)  # The search is deeper than k, to include ties at the k-th distance.
        neighbors = self._find_neighbors(masks, self._tuner.plan.tuning_query_count, rule.k + rule.k // 4 + 8)
        return self._tuner.tune_on_neighbors(neighbors, self._model.adjustment, 1.0, rule)[1]

    def _find_neighbors(self, masks: MaskSet, query_count: int, search_k: int) -> OutOfFoldNeighbors:
        """Search for held-out rows, each of which lacks the columns of one of `masks`."""
        tuning_set, marginal = self._tuner.tuning_set, self._fit.marginal
        queries = tuning_set.sample_queries(query_count, from_last_folds=True)
        if marginal:  # After `add`, the sample may span other folds than those that the model keeps.
            is_kept = np.isin(queries.folds, list(self._fit.fold_marginals))
            queries = TuningQueries(*(values[is_kept] for values in queries))
        folds = self._iter_folds(masks, queries, min(search_k, count_available_neighbors(tuning_set)))
        link = self._build_encoder(np.frombuffer(masks[0], bool)).link
        return OutOfFoldNeighbors.from_folds(tuning_set, queries, link, folds)

    def _iter_folds(self, masks: MaskSet, queries: TuningQueries, search_k: int) -> Iterator[FoldNeighbors]:
        tuning_set, mask_cycle, folds = self._tuner.tuning_set, cycle(masks), list(queries.iter_folds())
        rows, thread_count = self._fit.rows.take_rows(tuning_set.rows), self._model.settings.thread_count
        for fold, fold_rows in folds:
            for query_rows in np.array_split(fold_rows, min(len(fold_rows), -(-len(masks) // len(folds)))):
                mask = np.frombuffer(next(mask_cycle), bool)
                encoder = self._build_encoder(mask, fold)
                embedding = encoder.embed_prepared_rows(rows)
                index = Index(embedding.points, encoder.metric, copy=False, n_jobs=thread_count)
                neighbors = search_outside_groups(index, embedding.points, tuning_set, query_rows, search_k)
                yield FoldNeighbors(embedding, query_rows, *neighbors)
