"""Split a table, fit a model for each split, and predict the held-out rows."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from nearkin.arrays.hashing import combine_hashes
from nearkin.columns import Schema, Task
from nearkin.data import Table, TableLike, find_column, ingest_table
from nearkin.data.hashing import compute_invariant_row_hashes, compute_row_hashes
from nearkin.data.row_keys import append_row_keys
from nearkin.errors import InputError
from nearkin.evaluation.coverage import CoverageOutcomes
from nearkin.evaluation.result import Evaluation, FoldResult
from nearkin.formatting import format_count
from nearkin.learn.decision import resolve_positive_code
from nearkin.learn.encoders.factory import COLUMN_NOTE_EXTRA
from nearkin.learn.fit import fit_model
from nearkin.learn.model import Model
from nearkin.learn.predict import iter_neighborhoods, predict_rows
from nearkin.learn.problem import PredictionProblem
from nearkin.learn.query_checks import check_queries
from nearkin.learn.settings import Settings
from nearkin.learn.training.groups import encode_groups, hash_group_labels
from nearkin.learn.training.training_set import LabeledRows, find_weighted_rows
from nearkin.log import LOGGER, log_warnings
from nearkin.validation.folds import (
    Split,
    make_forward_splits,
    make_random_splits,
    parse_times,
    shuffle_labeled_rows,
)
from nearkin.validation.scores import ClassEstimates, Estimates
from nearkin.validation.targets import WeightedTargets
from nearkin.validation.ties import compute_vote_fractions

CURVE_K_VALUES = (1, 3, 5, 10, 20, 50, 100)
CURVE_ROW_COUNT = 5000  # over all folds
MAX_KEPT_PROBABILITIES = 1 << 22  # over all folds, so that memory does not grow with rows times classes
MIN_SAMPLED_ROWS = 50


class TableLoader(Protocol):
    """Reads a test file with the notations of the training file, which are known only after the fit."""

    def __call__(self, *, like: Schema) -> TableLike: ...


class _RowHashes(NamedTuple):
    by_value: np.ndarray  # equal for rows that agree in every used column, also across tables
    invariant: np.ndarray  # independent of names, labels and units, for ordering the rows of one table


class _TestRows(NamedTuple):
    """Rows to score, in random order."""

    row_numbers: np.ndarray
    table: Table
    targets: WeightedTargets
    has_copy: np.ndarray  # whether the row equals a training row


class EvaluationRequest(NamedTuple):
    """The arguments of `evaluate`, other than the tables."""

    target: str | Sequence[str]
    settings: Settings
    task: Task | None
    row_weight: str | None
    group: str | None
    fold_count: int | None
    time_column: str | None
    coverage: float | None

    def build_problem(self, table: Table) -> PredictionProblem:
        problem = PredictionProblem.from_table(
            table, self.target, self.settings, self.task, self.row_weight, self.group
        )
        problem.target_schema.check_single_output("`evaluate`")
        return problem


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The rows that have a target and a weight, and their splits. Folds can be scored in any process."""

    input_table: Table
    problem: PredictionProblem
    row_numbers: np.ndarray  # in `input_table`
    targets: WeightedTargets
    groups: np.ndarray | None
    value_hashes: np.ndarray
    splits: list[Split]
    method: str
    coverage: float | None

    @classmethod
    def from_table(cls, request: EvaluationRequest, input_table: TableLike) -> Self:
        input_table = ingest_table(input_table)
        problem = request.build_problem(input_table)
        schema, row_count = problem.infer_schema(), len(problem.table)
        targets = problem.target_schema.encode_targets(problem.y, row_count, problem.weights)
        rows = find_weighted_rows(targets.weights)
        targets = targets.take_rows(rows)
        groups = encode_groups(hash_group_labels(problem.groups, row_count))
        groups = None if groups is None else groups[rows]
        hashes = _hash_rows(problem.table[rows], schema, targets)
        order = shuffle_labeled_rows(hashes.invariant, targets, problem.settings.seed)

        if request.time_column is None:
            splits = make_random_splits(order, targets, groups, request.fold_count)
            method = f"{len(splits)}-fold cross-validation" if len(splits) > 1 else "a held-out part"
        else:
            time_column = find_column(input_table.column_names, request.time_column)
            times = parse_times(input_table.select_columns([time_column])[rows].get_column(time_column))
            splits = make_forward_splits(order, times, groups, request.fold_count)
            method = f"{format_count(len(splits), 'later period')} of {time_column}"
        if problem.groups is not None:
            method += f", each {problem.groups.name} kept together"
        if targets.class_count == 2:  # Otherwise the folds might disagree on the rarer class.
            code = resolve_positive_code(problem.target_schema, problem.settings, targets.compute_mean())
            settings = replace(problem.settings, pos_label=problem.target_schema.labels[code])
            problem = problem._replace(settings=settings)
        return cls(
            input_table, problem, rows, targets, groups, hashes.by_value, splits, method, request.coverage
        )

    def __len__(self) -> int:
        return len(self.splits)

    def score_fold(self, fold: int) -> FoldResult:
        """Fit a model on the training rows of `fold`, and predict its test rows."""
        problem, (train, test) = self.problem, self.splits[fold]
        train_rows, test_rows = self.row_numbers[train], self.row_numbers[test]
        model = fit_model(
            problem.table[train_rows],
            problem.y[train_rows],
            problem.settings,
            sample_weight=self.targets.weights[train],
            groups=None if self.groups is None else self.groups[train],
            target_schema=problem.target_schema,
        )
        has_copy = np.isin(self.value_hashes[test], self.value_hashes[train])
        scored_rows = _TestRows(test_rows, problem.table[test_rows], self.targets.take_rows(test), has_copy)
        return _score_model(model, scored_rows, len(self), self.coverage)

    def pool_folds(self, *folds: FoldResult) -> Evaluation:
        result = Evaluation.from_folds(self.problem.target_schema, folds, self.method, len(self.row_numbers))
        return _append_keys(result, self.input_table, self.problem.settings.id)


def _append_keys(result: Evaluation, scored_table: Table, id_column: str | None) -> Evaluation:
    rows = result.predictions["row"].to_numpy()
    return replace(result, predictions=append_row_keys(result.predictions, scored_table, id_column, rows))


def evaluate_on_test_table(
    request: EvaluationRequest, training_table: TableLike, test: TableLike | TableLoader
) -> Evaluation:
    """Fit one model on `training_table`, and score it on `test`."""
    problem = request.build_problem(ingest_table(training_table))
    model = problem.fit()
    table = input_table = ingest_table(
        test(like=problem.build_file_schema(model)) if callable(test) else test
    )
    if not table.has_names and table.column_count == len(problem.column_names):
        table = table.select_columns(dict(zip(problem.column_names, table.column_names, strict=True)))
    weight_name = None if problem.weights is None else problem.weights.name
    weight_name = weight_name if weight_name in table.column_names else None
    training_rows = problem.table[model.training_set.row_numbers]
    result = _score_test_table(
        model, training_rows, table, problem.y.column_names, weight_name, request.coverage
    )
    return _append_keys(result, input_table, problem.settings.id)


def evaluate_fitted_model(
    model: Model,
    test: TableLike | TableLoader,
    target: str | Sequence[str] | None,
    row_weight: str | None,
    coverage: float | None,
) -> Evaluation:
    """Score `model` as it is on `test`. By default, the target has the name that it had in the fit."""
    model.target_schema.check_single_output("`evaluate`")
    if model.schema is None:
        raise InputError(
            f"`evaluate` scores models of tables, but this one measures items with "
            f"{model.encoder.metric_description!r}. Call its `score` method."
        )
    table = ingest_table(test(like=model.schema) if callable(test) else test)
    names = model.target_schema.names if target is None else [target] if isinstance(target, str) else target
    stored_rows = LabeledRows.from_training_set(model.training_set, len(model.target_schema.classes), None)
    result = _score_test_table(model, stored_rows.data.to_table(), table, names, row_weight, coverage)
    return _append_keys(result, table, model.settings.id)


def _score_test_table(
    model: Model,
    training_rows: Table,
    table: Table,
    target_names: Sequence[str],
    weight_name: str | None,
    coverage: float | None,
) -> Evaluation:
    assert model.schema
    try:
        y = table.select_columns([find_column(table.column_names, name) for name in target_names])
    except InputError as error:
        raise InputError(f"The test table needs the target too. {error}") from None
    log_warnings(model.target.check_test_labels(next(iter(y))))
    weights = table.get_column(find_column(table.column_names, weight_name)) if weight_name else None
    targets = model.target_schema.encode_targets(y, len(table), weights)
    (rows,) = np.nonzero(targets.weights)
    if not len(rows):
        raise InputError(
            f"None of the {len(table):,} rows of the test table has a target and a weight. Add some."
        )

    table = table.drop_columns(y.column_names)
    table, targets = check_queries(model, table[rows]), targets.take_rows(rows)
    hashes = _hash_rows(table, model.schema, targets)
    train_hashes = _hash_rows(training_rows, model.schema)
    order = shuffle_labeled_rows(hashes.invariant, _recode_unseen_labels(targets), model.settings.seed)
    has_copy = np.isin(hashes.by_value[order], train_hashes.by_value)
    test_rows = _TestRows(rows[order], table[order], targets.take_rows(order), has_copy)
    fold = _score_model(model, test_rows, 1, coverage)
    return Evaluation.from_folds(model.target_schema, [fold], "a test table", len(model.training_set))


def _score_model(model: Model, test: _TestRows, fold_count: int, coverage: float | None) -> FoldResult:
    training_set = model.training_set
    sample_weights = training_set.compute_sample_weights(model.class_weights)
    baseline = WeightedTargets(
        training_set.target_values, sample_weights, test.targets.class_count
    ).compute_mean()
    sample_size = max(MIN_SAMPLED_ROWS, MAX_KEPT_PROBABILITIES // fold_count // len(baseline))
    curve_row_count, max_k = model.encoder.limit_search_budget(
        len(training_set), min(CURVE_ROW_COUNT // fold_count, sample_size), CURVE_K_VALUES[-1]
    )
    curve_rows = np.arange(min(len(test.table), max(1, curve_row_count)))

    coverage_outcomes: list[CoverageOutcomes] = []

    def predict_test_block(block: slice) -> np.ndarray:
        prediction = predict_rows(model, test.table[block], coverage)
        _check_scorable(model, prediction.estimates)
        if coverage:
            y_true = test.targets.values[block]
            coverage_outcomes.append(CoverageOutcomes.from_prediction(prediction, y_true, coverage))
        return prediction.estimates

    def collect_estimates(
        predict_block: Callable[[slice], np.ndarray], row_count: int, uses_threshold: bool = True
    ) -> Estimates:
        if not test.targets.class_count:
            return predict_block(slice(row_count))
        blocks = (
            slice(start, min(start + sample_size, row_count)) for start in range(0, row_count, sample_size)
        )
        return ClassEstimates.concatenate(
            [
                ClassEstimates.from_probabilities(
                    probabilities,
                    test.targets.values[block],
                    0 if block.start else sample_size,
                    model.decide_classes(probabilities) if uses_threshold else None,
                )
                for block in blocks
                for probabilities in [predict_block(block)]
            ]
        )

    row_count, curve_estimates = len(test.table), _predict_for_each_k(model, test.table[curve_rows], max_k)
    return FoldResult(
        row_numbers=test.row_numbers,
        targets=test.targets,
        estimates=collect_estimates(predict_test_block, row_count),
        baseline=collect_estimates(
            np.broadcast_to(baseline, (row_count, len(baseline))).__getitem__, row_count, uses_threshold=False
        ),
        has_copy=test.has_copy,
        settings=model.describe_settings(),
        curve_rows=curve_rows,
        curve_estimates={
            k: collect_estimates(estimates.__getitem__, len(curve_rows))
            for k, estimates in curve_estimates.items()
        },
        positive_code=model.positive_code,
        coverage=coverage_outcomes,
    )


def _check_scorable(model: Model, estimates: np.ndarray) -> None:
    """Raise an InputError for rows that had no neighbor within the radius, and so no number or class."""
    if (radius := model.settings.radius) is None:
        return
    is_empty = np.isnan(estimates[:, 0]) if model.class_frequencies is None else ~estimates.any(axis=1)
    if is_empty.any():
        remedy = "" if model.class_frequencies is None else ", or set `outlier_label` to a class"
        raise InputError(
            f"No training row is within radius={radius:g} of "
            f"{format_count(int(is_empty.sum()), 'test row')}, which cannot be scored. "
            f"Increase the radius{remedy}."
        )


def _predict_for_each_k(model: Model, table: Table, max_k: int) -> dict[int, np.ndarray]:
    """Return the estimates for each k of the curve, from one search, with all else as it was fitted."""
    candidates = {k for k in CURVE_K_VALUES if k <= max_k} | {model.settings.fixed_k or 1}
    k_values = sorted(k for k in candidates if k <= len(model.training_set))
    estimates_by_k = {k: np.empty((len(table), len(model.target_mean))) for k in k_values}
    points, embedding = model.voting_index, model.embed_rows(model.extract_features(table))
    for neighborhoods in iter_neighborhoods(model, embedding, k_values[-1]):
        point_weights = points.weights[neighborhoods.point_indices]
        slot_counts = None if points.slot_counts is None else points.slot_counts[neighborhoods.point_indices]
        for k, estimates in estimates_by_k.items():
            weights = point_weights * compute_vote_fractions(neighborhoods.distances, k, slot_counts)
            rule = replace(model.voting_rule, k=k)
            votes = rule.count_votes(neighborhoods._replace(weights=weights), model.class_frequencies)
            estimates[neighborhoods.query_indices] = votes.estimates
    return estimates_by_k


def _hash_rows(table: Table, schema: Schema, targets: WeightedTargets | None = None) -> _RowHashes:
    """Hash the used columns. Without `targets`, the rows need no order, and both hashes are by value."""
    aligned, matrix = schema.align_table(table), schema.encode_matrix(table)
    structured = [aligned.get_column(column.name).values for column in schema.structured_columns]
    scalar_hashes = compute_row_hashes(np.nan_to_num(matrix, nan=np.inf))  # NaN has several bit patterns.
    by_value = combine_hashes(scalar_hashes, *map(compute_row_hashes, structured))
    if targets is None:
        return _RowHashes(by_value, by_value)
    is_categorical = [column.traits.is_nominal for column in schema.scalar_columns]
    invariant = compute_invariant_row_hashes(
        matrix, is_categorical, structured, targets.values, bool(targets.class_count)
    )
    return _RowHashes(by_value, invariant)


def _recode_unseen_labels(targets: WeightedTargets) -> WeightedTargets:
    """Give the labels that training lacked, whose code is negative, a non-negative code of their own."""
    if not targets.class_count:
        return targets
    return targets._replace(values=np.where(targets.values < 0, targets.class_count, targets.values))


@contextmanager
def suppress_repeated_notes() -> Iterator[None]:
    """Drop each fold's notes on columns, which were logged for the whole table, and any repeated note."""
    seen_messages: set[str] = set()

    def is_new_note(record: logging.LogRecord) -> bool:
        message, is_column_note = record.getMessage(), COLUMN_NOTE_EXTRA.keys() <= vars(record).keys()
        is_new = not is_column_note and message not in seen_messages
        seen_messages.add(message)
        return is_new

    LOGGER.addFilter(is_new_note)
    try:
        yield
    finally:
        LOGGER.removeFilter(is_new_note)
