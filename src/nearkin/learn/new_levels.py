"""Decide whether the categories and classes that `add` brought justify a refit.

A refit costs as much as a fit, so a stream of rows must trigger few. A level therefore triggers one only
once its row count has doubled since the last fit, and a category only if it also affects the target.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.columns import Column
from nearkin.columns.categories import UNSEEN_CODE, format_labels
from nearkin.data import Dataset
from nearkin.learn.model import Model

MAX_UNSEEN_ROW_FRACTION = 0.1  # Refitting at this fraction costs a constant amount per added row.
MIN_TESTED_ROWS = 3
MIN_Z_SCORE = 3.5
REFERENCE_ROW_COUNT = 500


def needs_refit(model: Model, new_rows: Dataset) -> bool:
    """Return whether to refit `model`, whose training set already ends with `new_rows`."""
    is_tuned, class_counts = model.settings.needs_tuning, count_added_classes(model, model)
    if is_tuned and any(
        class_counts[label] >= 2 * count for label, count in model.added_class_counts.items()
    ):
        return True
    if not model.schema:
        return False
    table = model.schema.align_table(new_rows)
    for column in _iter_nominal_columns(model):
        codes = column.encode_cells(table.get_column(column.name), warn=False)
        if not is_tuned:  # The fit is cheap, and the named metric's distances must be exact.
            if (codes == UNSEEN_CODE).any():
                return True
        elif _mark_added_codes(model, column, codes).any() and _has_relevant_category(
            model, column, len(codes)
        ):
            return True
    return False


def count_added_classes(model: Model, previous: Model) -> dict[str, int]:
    """Count the rows of each class of `model` that `previous` lacked, or had received from `add`."""
    levels, original_levels = model.target.column.levels, set(previous.target.column.levels)
    original_levels -= previous.added_class_counts.keys()
    if original_levels.issuperset(levels):
        return {}
    counts = np.bincount(model.training_set.target_values, minlength=len(levels)).tolist()
    return {
        label: max(1, count)
        for label, count in zip(levels, counts, strict=True)
        if label not in original_levels
    }


def count_added_categories(model: Model, previous: Model) -> dict[str, np.ndarray]:
    """Count the rows of each category of `model` that `previous` lacked, or had received from `add`."""
    counts = {}
    for column in _iter_nominal_columns(model):
        assert previous.schema
        if (first_code := _get_first_added_code(previous, previous.schema[column.name])) < len(column.levels):
            codes = column.encode_cells(_get_stored_cells(model, column), warn=False)
            counts[column.name] = np.bincount(
                codes[codes >= 0].astype(np.int64), minlength=len(column.levels)
            )[first_code:]
    return counts


def _iter_nominal_columns(model: Model) -> Iterator[Column]:
    return (
        column for column in (model.schema.scalar_columns if model.schema else ()) if column.traits.is_nominal
    )


def _get_stored_cells(model: Model, column: Column) -> pl.Series:
    rows = model.training_set.get_rows()
    assert isinstance(rows, pl.DataFrame)
    return rows[column.name]


def _get_first_added_code(model: Model, column: Column) -> int:
    """A refit appends the new levels to those of the original fit."""
    return len(column.levels) - len(model.added_category_counts.get(column.name, ()))


def _mark_added_codes(model: Model, column: Column, codes: np.ndarray) -> np.ndarray:
    return (codes == UNSEEN_CODE) | (codes >= _get_first_added_code(model, column))


def _has_relevant_category(model: Model, column: Column, new_row_count: int) -> bool:
    """Test the added categories that occur in the last `new_row_count` rows, and whose rows have doubled."""
    cells = _get_stored_cells(model, column)
    codes = column.encode_cells(cells, warn=False)
    if np.mean(codes == UNSEEN_CODE) >= MAX_UNSEEN_ROW_FRACTION:
        return True
    (rows,) = np.nonzero(_mark_added_codes(model, column, codes))
    labels = format_labels(column.parse_cells(cells.gather(rows)).values)
    categories = labels.rank("dense").to_numpy().astype(np.int64)
    # The appended zero is the fitted count of an unseen category.
    fitted_counts = np.append(model.added_category_counts.get(column.name, []), 0)
    offsets = np.maximum(codes[rows].astype(np.int64) - _get_first_added_code(model, column), -1)
    is_tested = np.bincount(categories)[categories] >= np.maximum(MIN_TESTED_ROWS, 2 * fitted_counts[offsets])
    is_tested &= np.isin(categories, categories[rows >= len(codes) - new_row_count])
    return bool(is_tested.any()) and _has_biased_category(model, rows[is_tested], categories[is_tested])


def _has_biased_category(model: Model, rows: np.ndarray, categories: np.ndarray) -> bool:
    """Return whether the mean residual of some category's `rows` differs significantly from the others'."""
    row_count = len(model.training_set)
    reference_rows = np.setdiff1d(np.arange(0, row_count, 1 + row_count // REFERENCE_ROW_COUNT), rows)
    if len(reference_rows) < MIN_TESTED_ROWS:
        return True
    residuals = _compute_residuals(model, np.concatenate([rows, reference_rows]))
    residuals, reference = residuals[: len(rows)], residuals[len(rows) :]
    categories, counts = np.unique(categories, return_inverse=True, return_counts=True)[1:]
    means = np.stack([np.bincount(categories, values) / counts for values in residuals.T], axis=1)
    variances = reference.var(axis=0)
    if model.class_frequencies is not None:  # The classes share one variance, since a rare class's is noisy.
        variances = variances.sum()
    standard_errors = np.sqrt(variances * (1 / counts[:, None] + 1 / len(reference)))
    min_z_score = np.sqrt(MIN_Z_SCORE**2 + 2 * np.log(len(counts)))  # corrected for multiple tests
    return bool((np.abs(means - reference.mean(axis=0)) > min_z_score * standard_errors).any())


def _compute_residuals(model: Model, rows: np.ndarray) -> np.ndarray:
    """Return the targets of stored `rows` minus the prior. Unlike a vote, it does not include the rows."""
    targets = model.training_set.target_values[rows]
    if model.class_frequencies is not None:
        targets = targets[:, None] == np.arange(len(model.class_frequencies))
    if not model.link:
        return targets - model.target_mean
    scores = model.embed_rows(model.extract_features(model.training_set.get_rows(rows))).scores
    assert scores is not None
    return targets - model.link.predict_targets(scores)
