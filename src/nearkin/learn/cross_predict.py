"""Predict each labeled row without using its own target, as `suspects` and `condense` require."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.hashing import combine_hashes
from nearkin.columns import Task
from nearkin.data import InputLike, ingest_input
from nearkin.errors import InputError
from nearkin.kernels.blas import limit_blas_threads
from nearkin.learn.encoders.features import Features
from nearkin.learn.fit import fit_predictor
from nearkin.learn.metric_learning.selection import EncoderChoice
from nearkin.learn.problem import PredictionProblem
from nearkin.learn.settings import Settings
from nearkin.learn.training.targets import TargetSchema, TargetsLike, ingest_targets
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.training.tuning_set import TuningSet
from nearkin.learn.voting.rule import VoteResult
from nearkin.validation.targets import WeightedTargets, hash_targets


class OutOfFoldPredictions(NamedTuple):
    """The fields from `features` on are in the order of `tuning_set`."""

    target_schema: TargetSchema
    labeled_rows: np.ndarray  # the input rows that have a target
    distinct_rows: DistinctRows  # among those, by features and target
    tuning_set: TuningSet
    metric_choice: EncoderChoice
    features: Features
    y_pred: np.ndarray  # a class code or a number
    supports: np.ndarray  # P(y_pred) and P(y_true), or in both columns the neighbors' mean absolute deviation

    @classmethod
    def from_table(
        cls, table: InputLike, target: str | int | TargetsLike, task: Task | None, settings: Settings
    ) -> Self:
        """Run the fit, then hold out every row in turn. `target` is a column name, or a value per row."""
        data = ingest_input(table)
        if isinstance(target, str | int):
            problem = PredictionProblem.from_table(data, target, settings, task)
            data, target_schema, settings = problem.table, problem.target_schema, problem.settings
            y = ingest_targets(problem.y)
        else:
            y = ingest_targets(target)
            target_schema = TargetSchema.infer(y, task)
        if len(target_schema.columns) > 1:
            raise InputError(
                f"`target` has {len(target_schema.columns)} columns. Pass one name, or one value per row."
            )
        rows = LabeledRows.from_input(data, target_schema.encode_targets(y, len(data)))
        _, choice, _, rule, calibration, tuner = fit_predictor(rows, settings, requires_tuner=True)
        if tuner is None or calibration is None:
            raise InputError("Each row is predicted from the others, so pass at least two that differ.")

        tuning_set = tuner.tuning_set
        y_pred, supports = (
            np.empty(len(tuning_set), rows.targets.values.dtype),
            np.empty((len(tuning_set), 2)),
        )
        with limit_blas_threads():
            for votes in tuner.iter_out_of_fold_votes(
                choice.encoder, choice.get_fold_encoder, choice.adjustment, rule
            ):
                queries = votes.neighborhoods.query_indices
                y_pred[queries], supports[queries] = _summarize_votes(
                    votes, tuning_set.targets.take_rows(queries)
                )
        hashes = combine_hashes(tuner.row_hashes, hash_targets(tuner.row_hashes, rows.targets))
        return cls(
            target_schema,
            rows.training_set.row_numbers,
            DistinctRows.from_hashes(hashes),
            tuning_set,
            choice,
            tuner.shuffle_features(),
            y_pred,
            supports,
        )

    @property
    def y_true(self) -> np.ndarray:
        return self.tuning_set.targets.values.reshape(-1)

    @property
    def representative_rows(self) -> np.ndarray:
        """For each of `distinct_rows`, its first position in `tuning_set`."""
        return DistinctRows.from_hashes(self.distinct_rows.inverse[self.tuning_set.rows]).first_indices


def _summarize_votes(votes: VoteResult, targets: WeightedTargets) -> tuple[np.ndarray, np.ndarray]:
    """Return `y_pred` and `supports` for one block."""
    if targets.class_count:
        y_pred = votes.estimates.argmax(axis=1)
        return y_pred, np.take_along_axis(votes.estimates, np.column_stack([y_pred, targets.values]), 1)
    # Absolute, not squared: otherwise one wrong target among the neighbors would mask another.
    deviations = np.abs(votes.neighborhoods.values[:, :, 0] - votes.estimates)
    return votes.estimates[:, 0], (votes.weights * deviations).sum(axis=1, keepdims=True)
