"""Score the predictions of a column on rows that no part of the fit has seen."""

from collections.abc import Sequence
from typing import Any, Protocol, cast

from nearkin.arrays.rows import is_dask
from nearkin.checks import check_integer
from nearkin.columns import Task
from nearkin.data import TableLike
from nearkin.errors import InputError
from nearkin.evaluation.holdout import (
    CrossValidation,
    EvaluationRequest,
    TableLoader,
    evaluate_fitted_model,
    evaluate_on_test_table,
    suppress_repeated_notes,
)
from nearkin.evaluation.result import Evaluation
from nearkin.learn.encoders.precomputed import is_precomputed
from nearkin.learn.model import Model
from nearkin.learn.settings import Settings
from nearkin.learn.tuning.calibration import validate_coverage
from nearkin.progress import track_progress
lazy from nearkin.evaluation.cluster import evaluate_on_cluster


class FittedEstimator(Protocol):
    """A fitted `Classifier` or `Regressor`."""

    model_: Model


def evaluate(
    table: TableLike | FittedEstimator | Model,
    target: str | Sequence[str] | None = None,
    *,
    test: TableLike | TableLoader | None = None,
    folds: int | None = None,
    group: str | None = None,
    time: str | None = None,
    task: Task | None = None,
    row_weight: str | None = None,
    coverage: float | None = None,
    **settings: Any,
) -> Evaluation:
    """Score predictions of `target` by cross-validation, with all tuning done inside each fold.

    Parameters
    ----------
    table : table, Classifier or Regressor
        The rows, including the target. For a Dask collection, the folds run in parallel on the workers,
        each of which must have memory for the table. The result is the same. A fitted or loaded model is
        scored as it is, on `test`.
    target : str or list of str
        The column to predict, or several numeric columns. A fitted model knows its own.
    test : table, optional
        Rows to score instead of folds.
    folds : int, optional
        The number of folds. The default is 5, or above 200,000 rows one held-out part of up to 50,000.
    group : str, optional
        A column that identifies related rows, such as a patient. No group is on both sides of a split.
    time : str, optional
        A column of dates or numbers. Rows are then predicted from earlier rows only. The default is
        the setting `time_column`.
    task : {"classification", "regression"}, optional
        By default, the target's values decide.
    row_weight : str, optional
        A column of sample weights, for the fit and for the scores.
    coverage : float, optional
        A probability such as 0.9. Also measures the intervals or label sets for it.
    **settings
        Parameters of `Classifier`, such as `n_neighbors=3` or `columns={"zip": "nominal"}`.

    Returns
    -------
    Evaluation
        The scores, a baseline, and tables of folds and predictions.

    Examples
    --------
    >>> import nearkin as nk
    >>> table = {"weight": [*range(20), *range(50, 70)], "animal": ["cat"] * 20 + ["dog"] * 20}
    >>> result = nk.evaluate(table, target="animal")
    >>> result.scores["accuracy"], result.baseline["accuracy"]
    (1.0, 0.5)
    """
    if coverage is not None:
        validate_coverage(coverage)
    if hasattr(type(table), "predict_table") or isinstance(table, Model):
        options = {"folds": folds, "group": group, "time": time, "task": task, **settings}
        model = _get_fitted_model(table, options)
        if test is None:
            raise InputError("A fitted model is scored on rows that it has not seen; got test=None.")
        test = test.compute() if is_dask(test) else test  # type: ignore[union-attr]
        with track_progress("Evaluating"):
            return evaluate_fitted_model(model, test, target, row_weight, coverage)
    if target is None:
        raise InputError("`target` (--target) must name the column to predict; got None.")
    table = cast("TableLike", table)
    if folds is not None:
        check_integer(folds, 2, "folds")
    if test is not None and (folds or time):
        raise InputError(
            f"A test table replaces folds and a split by time, but folds={folds!r} and time={time!r}. "
            "Pass only one of them."
        )
    model_settings = Settings.from_kwargs(settings)
    if is_precomputed(model_settings):
        raise InputError('`evaluate` splits rows, but metric="precomputed" has none. Use cross_val_score.')
    time = model_settings.time_column if time is None else time
    request = EvaluationRequest(target, model_settings, task, row_weight, group, folds, time, coverage)
    if is_dask(table) or is_dask(test):
        with track_progress("Evaluating"):
            return evaluate_on_cluster(request, table, test)
    if test is not None:
        with track_progress("Evaluating"):
            return evaluate_on_test_table(request, table, test)
    validation, results = CrossValidation.from_table(request, table), []
    with track_progress("Evaluating", len(validation)) as advance, suppress_repeated_notes():
        for fold in range(len(validation)):
            results.append(validation.score_fold(fold))
            advance(1)
    return validation.pool_folds(*results)


def _get_fitted_model(estimator: object, fit_options: dict[str, object]) -> Model:
    """Return the model of `estimator`. None of `fit_options` may be set, since nothing is fitted."""
    if not isinstance(model := getattr(estimator, "model_", estimator), Model):
        raise InputError(f"{estimator!r} is not fitted. Fit it first, or pass a table to cross-validate.")
    for name, value in fit_options.items():
        if value is not None:
            raise InputError(f"A fitted model is scored as it is, so {name}={value!r} cannot apply. Omit it.")
    return model
