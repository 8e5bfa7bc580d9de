"""The result of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, cast

import numpy as np
import polars as pl

from nearkin.columns import Task
from nearkin.display.summary import Summary, SummaryBlock
from nearkin.evaluation.coverage import CoverageOutcomes, summarize_coverage
from nearkin.evaluation.summary import (
    describe_coverage,
    summarize_confusion,
    summarize_score_frame,
    summarize_scores,
)
from nearkin.formatting import format_count, format_list, quote_value
from nearkin.learn.settings import Label
from nearkin.learn.summaries import describe_vote
from nearkin.learn.training.targets import TargetSchema
from nearkin.validation.binary_scores import BinaryOutcomes
from nearkin.validation.scores import ClassEstimates, Estimates, compute_scores
from nearkin.validation.targets import WeightedTargets
lazy from nearkin.display.html import render_html
lazy from nearkin.display.text import render_text

RESIDUAL_PERCENTILES = (5, 25, 50, 75, 95)


class FoldResult(NamedTuple):
    """One model's estimates for its test rows."""

    row_numbers: np.ndarray
    targets: WeightedTargets
    estimates: Estimates
    baseline: Estimates
    has_copy: np.ndarray  # whether the row equals a training row
    settings: dict[str, Any]
    curve_rows: np.ndarray  # the sample of the test rows that `curve_estimates` covers
    curve_estimates: dict[int, Estimates]  # by k
    positive_code: int | None  # the same in every fold; None unless there are two classes
    coverage: list[CoverageOutcomes]  # for consecutive blocks of rows; empty unless requested

    @property
    def has_trained_class(self) -> np.ndarray:
        """A mask of the rows whose class the model was trained on. In regression, all are true."""
        if isinstance(self.baseline, ClassEstimates):
            return self.baseline.true_probabilities > 0
        return np.ones(len(self.row_numbers), bool)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `nearkin.evaluate`.

    `table` summarizes the scores, and `as_dict` returns what `nearkin evaluate --json` prints.

    Attributes
    ----------
    task : {"classification", "regression"}
        The task that was given or inferred.
    task_reason : str
        Why that task was chosen.
    target : str or list of str
        The predicted column or columns.
    rows : int
        The number of scored rows.
    table_rows : int
        The number of labeled rows in the table.
    method : str
        How the scored rows were held out.
    settings : dict
        The `settings_` of the fold with the median k.
    scores : dict of float
        The scores over all scored rows. AUC is the mean over the classes, each against the rest, and omits
        rows whose class their fold's training rows lack. Above 4 million pairs of a row and a class, each
        class's AUC compares all its rows with a random sample of the others. Two classes also have the
        `precision`, `recall`, `f1` and `average_precision` of `pos_label`, and `calibration_error`: the mean
        distance between the columns of `reliability`.
    baseline : dict of float
        The same scores for always predicting the class frequencies, or the mean.
    copies : int
        The number of scored rows that equal a training row in every used column.
    scores_without_copies : dict of float or None
        The scores over the other rows, if there are both copies and others.
    folds : polars.DataFrame
        The size, k and scores of each fold.
    curve : polars.DataFrame
        The scores for several k, on a sample of the scored rows.
    confusion : polars.DataFrame or None
        In classification, the row count of each pair of an actual and a predicted label.
    residuals : polars.DataFrame or None
        In regression, each target's scores, and percentiles of its prediction minus its actual value.
    predictions : polars.DataFrame
        Each scored row's number, fold, actual value and prediction. In classification, `confidence` is the
        predicted label's probability. Last come `id` if it was given, and a pandas table's index.
    coverage : dict of float or None
        If it was requested: `requested`, `achieved`, and `mean_width` or `mean_set_size`.
    pos_label : label or None
        For two classes, the positive one.
    precision_recall : polars.DataFrame or None
        For two classes, the `precision` and `recall` at up to 100 values of `threshold`.
    reliability : polars.DataFrame or None
        For two classes, a row for each bin of probabilities, 0.1 wide: the mean `probability` of
        `pos_label`, the `observed` fraction of it, and the number of `rows`.
    """

    task: Task
    task_reason: str
    target: str | list[str]
    rows: int
    table_rows: int
    method: str
    settings: dict[str, Any]
    scores: dict[str, float]
    baseline: dict[str, float]
    copies: int
    scores_without_copies: dict[str, float] | None
    folds: pl.DataFrame
    curve: pl.DataFrame
    confusion: pl.DataFrame | None
    residuals: pl.DataFrame | None
    predictions: pl.DataFrame
    coverage: dict[str, float] | None = None
    pos_label: Label | None = None
    precision_recall: pl.DataFrame | None = None
    reliability: pl.DataFrame | None = None

    @classmethod
    def from_folds(
        cls, target_schema: TargetSchema, folds: Sequence[FoldResult], method: str, table_rows: int
    ) -> Self:
        """Pool the results of `folds`."""
        targets, names = _concatenate_targets([fold.targets for fold in folds]), target_schema.names
        estimates = _concatenate_estimates([fold.estimates for fold in folds])
        has_copy = np.concatenate([fold.has_copy for fold in folds])
        is_trained = np.concatenate([fold.has_trained_class for fold in folds])
        positive_code, coverage = folds[0].positive_code, [part for fold in folds for part in fold.coverage]
        baseline_estimates = _concatenate_estimates([fold.baseline for fold in folds])
        baseline = _score_rows(targets, baseline_estimates, np.ones_like(is_trained), positive_code)
        outcomes = _find_binary_outcomes(targets, estimates, positive_code)
        if outcomes and outcomes.is_positive.any():  # as for the AUC below
            baseline["average_precision"] = float(np.average(outcomes.is_positive, weights=targets.weights))
        if targets.class_count and not np.isnan(baseline["auc"]):
            baseline["auc"] = 0.5  # The folds' class frequencies differ slightly, which is not skill.
        scores_without_copies = None
        if has_copy.any() and not has_copy.all():
            scores_without_copies = _score_rows(
                targets.take_rows(~has_copy), estimates[~has_copy], is_trained[~has_copy], positive_code
            )
        row_columns = {
            "row": np.concatenate([fold.row_numbers for fold in folds]),
            "fold": np.repeat(np.arange(len(folds)), [len(fold.row_numbers) for fold in folds]),
        }
        predictions = pl.DataFrame(row_columns | _build_outcome_columns(target_schema, targets, estimates))
        folds_by_k = sorted(folds, key=lambda fold: fold.settings["n_neighbors"] or 0)
        return cls(
            task=target_schema.task,
            task_reason=target_schema.columns[0].reason,
            target=names if len(names) > 1 else names[0],
            rows=len(predictions),
            table_rows=table_rows,
            method=method,
            settings=folds_by_k[len(folds) // 2].settings,
            scores=_score_rows(targets, estimates, is_trained, positive_code),
            baseline=baseline,
            copies=int(has_copy.sum()),
            scores_without_copies=scores_without_copies,
            folds=_build_fold_table(folds),
            curve=_build_curve_table(folds),
            confusion=_build_confusion_table(predictions) if targets.class_count else None,
            residuals=None
            if isinstance(estimates, ClassEstimates)
            else _build_residual_table(names, targets, estimates),
            predictions=predictions.sort("row"),
            coverage=summarize_coverage(coverage, targets) if coverage else None,
            pos_label=None if positive_code is None else target_schema.labels[positive_code],
            precision_recall=pl.DataFrame(outcomes.compute_precision_recall()) if outcomes else None,
            reliability=pl.DataFrame(outcomes.compute_reliability()) if outcomes else None,
        )

    def as_dict(self) -> dict[str, Any]:
        """Return every attribute but `predictions`, in types that JSON can hold."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "predictions"}
        return {
            name: value.to_dicts() if isinstance(value, pl.DataFrame) else value
            for name, value in values.items()
        }

    def table(self) -> pl.DataFrame:
        """Return a row for each score, with the baseline's and with its range over the folds."""
        columns: dict[str, Sequence[object]] = {
            "score": list(self.scores),
            "value": list(self.scores.values()),
            "baseline": list(self.baseline.values()),
        }
        if self.folds.height > 1:
            fold_scores = [self.folds[name].fill_nan(None) for name in self.scores]
            columns["lowest_fold"] = [scores.min() for scores in fold_scores]
            columns["highest_fold"] = [scores.max() for scores in fold_scores]
        if self.scores_without_copies:
            columns["without_copies"] = list(self.scores_without_copies.values())
        return pl.DataFrame(columns).fill_nan(None)

    def __repr__(self) -> str:
        return render_text(summarize_evaluation(self))

    def _repr_html_(self) -> str:
        return render_html(summarize_evaluation(self))


def summarize_evaluation(result: Evaluation) -> Summary:
    """Return what a notebook displays and `nearkin evaluate` prints."""
    target_names = [result.target] if isinstance(result.target, str) else result.target
    output_type, baseline_name = (
        ("numbers", "mean") if result.confusion is None else ("classes", "majority class")
    )
    introduction = [
        f"Predicting {format_list(target_names)} as {output_type}: {result.task_reason}.",
        f"Scored {format_count(result.rows, 'row')} on {result.method}.",
        describe_vote(result.settings),
    ]
    notes = []
    if result.pos_label is not None:
        notes.append(f"Precision, recall and F1 are those of {quote_value(result.pos_label)}.")
    if result.coverage:
        notes.append(describe_coverage(result.coverage))
    if result.copies:
        verb = "has" if result.copies == 1 else "have"
        notes.append(
            f"{result.copies:,} of the scored rows {verb} a copy in training, equal in every used column."
        )
    blocks: list[SummaryBlock] = [introduction, summarize_scores(result.table(), baseline_name), notes]
    if result.confusion is not None:
        blocks.append(summarize_confusion(result.confusion))
    elif (residuals := result.residuals) is not None:
        residuals = residuals if len(target_names) > 1 else residuals.drop("target", *result.scores)
        blocks.append(summarize_score_frame(residuals, "Residuals (prediction - actual), by percentile"))
    blocks.append(summarize_score_frame(result.curve, "Scores by number of neighbors", is_collapsed=True))
    return Summary("Evaluation", blocks, "The data is in .scores, .folds, .curve and .predictions.")


def _score_rows(
    targets: WeightedTargets, estimates: Estimates, is_trained: np.ndarray, positive_code: int | None = None
) -> dict[str, float]:
    """Like `compute_scores`, but the AUC omits the rows of a class that their model was not trained on.

    Only the other folds' models give such a class any probability, so its AUC would measure the split.
    """
    scores = compute_scores(targets, estimates)
    if is_trained.any() and not is_trained.all():
        scores["auc"] = compute_scores(targets.take_rows(is_trained), estimates[is_trained])["auc"]
    outcomes = _find_binary_outcomes(targets, estimates, positive_code)
    return scores | outcomes.compute_scores() if outcomes else scores


def _find_binary_outcomes(
    targets: WeightedTargets, estimates: Estimates, positive_code: int | None
) -> BinaryOutcomes | None:
    if positive_code is None or not isinstance(estimates, ClassEstimates):
        return None
    return BinaryOutcomes.from_estimates(targets, estimates, positive_code)


def _concatenate_estimates(parts: Sequence[Estimates]) -> Estimates:
    class_parts = [part for part in parts if isinstance(part, ClassEstimates)]
    return (
        ClassEstimates.concatenate(class_parts)
        if class_parts
        else np.concatenate(cast("list[np.ndarray]", parts))
    )


def _concatenate_targets(parts: Sequence[WeightedTargets]) -> WeightedTargets:
    values, weights, class_counts = zip(*parts, strict=True)
    return WeightedTargets(np.concatenate(values), np.concatenate(weights), class_counts[0])


def _build_outcome_columns(
    target_schema: TargetSchema, targets: WeightedTargets, estimates: Estimates
) -> dict[str, np.ndarray | pl.Series]:
    if isinstance(estimates, ClassEstimates):
        labels = target_schema.labels.extend_constant(None, 1)  # An unseen label, with code -1, is null.
        return {
            "actual": labels.gather(targets.values),
            "prediction": labels.gather(estimates.predicted_codes),
            "confidence": estimates.confidences,
        }
    return {
        f"{name}{suffix}": values[:, index]
        for index, suffix in enumerate(target_schema.column_suffixes)
        for name, values in (("actual", targets.values), ("prediction", estimates))
    }


def _build_fold_table(folds: Sequence[FoldResult]) -> pl.DataFrame:
    return pl.DataFrame(
        {"fold": index, "rows": len(fold.row_numbers), "k": fold.settings["n_neighbors"]}
        | _score_rows(fold.targets, fold.estimates, fold.has_trained_class, fold.positive_code)
        for index, fold in enumerate(folds)
    )


def _build_curve_table(folds: Sequence[FoldResult]) -> pl.DataFrame:
    targets = _concatenate_targets([fold.targets.take_rows(fold.curve_rows) for fold in folds])
    is_trained = np.concatenate([fold.has_trained_class[fold.curve_rows] for fold in folds])
    k_values = sorted(set.intersection(*(set(fold.curve_estimates) for fold in folds)))
    return pl.DataFrame(
        {"k": k}
        | _score_rows(
            targets, _concatenate_estimates([fold.curve_estimates[k] for fold in folds]), is_trained
        )
        for k in k_values
    )


def _build_confusion_table(predictions: pl.DataFrame) -> pl.DataFrame:
    counts = predictions.group_by("actual", "prediction").len("rows")
    return counts.sort("actual", "prediction", nulls_last=True)


def _build_residual_table(names: list[str], targets: WeightedTargets, estimates: np.ndarray) -> pl.DataFrame:
    rows = []
    for index, name in enumerate(names):
        y_true, y_pred = targets._replace(values=targets.values[:, [index]]), estimates[:, [index]]
        residuals = np.percentile(y_pred - y_true.values, RESIDUAL_PERCENTILES).tolist()
        percentiles = dict(zip((f"{percent}%" for percent in RESIDUAL_PERCENTILES), residuals, strict=True))
        rows.append({"target": name} | compute_scores(y_true, y_pred) | percentiles)
    return pl.DataFrame(rows)
