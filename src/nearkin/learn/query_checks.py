"""Compare the columns of new rows with those of the fit, and name the ones that do not match.

These checks raise or log, and change no value, so a row's prediction never depends on the other rows.
"""

import numpy as np
import polars as pl

from nearkin.columns import Column, Schema
from nearkin.columns.categories import UNSEEN_CODE, format_labels
from nearkin.data import Dataset, TableColumn
from nearkin.data.parsing.notation import MISSING_QUANTITY_MARKERS, fold_text
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.model import Model
from nearkin.learn.training.training_set import TrainingSet
from nearkin.log import log_warning

MAX_FRACTION = 2  # A larger number is not a percentage that was divided by 100.
MAX_GROWTH = 4  # of a percentage, relative to the largest in training
MAGNITUDE_SAMPLE_SIZE = 1000
MAX_DIRECT_LOOKUP_ROWS = 256  # Up to this, finding the distinct cells in Polars costs more than it saves.
MIN_REPORTED_UNSEEN_FRACTION = 0.1
MAX_EMPTY_COLUMN_PROBABILITY = 1e-3
MAX_RECODED_LEVELS = 12
MIN_WORD_LENGTH = 3


def check_queries[Rows: Dataset](model: Model, data: Rows) -> Rows:
    """Return `data`. Raise InputError for a column that would be misread, and report one that is unusable."""
    row_count, (unchecked, empty_columns) = len(model.training_set), _split_columns(model.schema, data)
    for column, cells in unchecked:
        if _is_empty(column, cells):
            empty_columns.append(column)
        elif column.traits.is_quantitative:
            _check_unit(column, cells, model.training_set)
        elif column.levels:
            _check_categories(column, cells, row_count)
    empty_names = [
        column.name
        for column in empty_columns
        if min(1, column.missing_count / row_count) ** len(data) < MAX_EMPTY_COLUMN_PROBABILITY
    ]
    if empty_names:
        has_other_columns = model.schema and len(empty_columns) < len(model.schema.used_columns)
        basis = "rest on the other columns" if has_other_columns else "use no column, so they are all equal"
        log_warning(
            f"The data has no values in {format_list(empty_names, max_count=10)}, unlike the training rows. "
            f"The predictions {basis}."
        )
    return data


def check_units(schema: Schema | None, data: Dataset, training_set: TrainingSet | None = None) -> None:
    """Raise InputError for a column of numbers in another unit. New categories and empty columns pass."""
    for column, cells in _split_columns(schema, data)[0]:
        if column.traits.is_quantitative:
            _check_unit(column, cells, training_set)


def _split_columns(
    schema: Schema | None, data: Dataset
) -> tuple[list[tuple[Column, TableColumn]], list[Column]]:
    """Return the columns to check with their cells, and those known to be empty. The rest are valid."""
    if not (schema and len(data)):
        return [], []
    if not schema.structured_columns and (lookup := schema.look_up_cells(data)):
        return lookup.unresolved, list(lookup.empty_columns)
    return list(zip(schema.used_columns, schema.align_table(data), strict=True)), []


def _is_empty(column: Column, cells: TableColumn) -> bool:
    if column.traits.is_asymmetric_binary or cells.values.dtype.is_nested():  # An empty flag means false.
        return False
    first = cells.values[0]
    may_be_missing = first is None or str(first).strip().lower() in MISSING_QUANTITY_MARKERS
    return may_be_missing and not column.parse_cells(cells).values.count()


def _check_unit(column: Column, cells: TableColumn, training_set: TrainingSet | None) -> None:
    fitted_unit, unit = column.notation.unit, cells.notation.unit
    if cells.values.dtype == pl.String:
        unit = column.parse_cells(cells).notation.unit
    if (unit or None) == (fitted_unit or None):
        return
    if unit and fitted_unit:
        raise InputError(
            f"Column {column.name!r} was in {fitted_unit} at the fit, but is now in {unit}. Convert it."
        )
    if unit and unit != "%":
        log_warning(
            f"Column {column.name!r} held numbers with no unit at the fit, but is now in {unit}. "
            "The values are not converted, so check that the training data has that unit."
        )
    # A frame may hold parsed percentages without their notation, so the magnitudes decide.
    if unit == "%" and _estimate_max_magnitude(column, training_set) > MAX_FRACTION:
        raise InputError(
            f"Column {column.name!r} held plain numbers at the fit, but now holds percentages, which are "
            "divided by 100. Remove the percent signs."
        )
    magnitude = _compute_max_magnitude(column, cells) if fitted_unit == "%" else 0
    if magnitude > MAX_FRACTION and magnitude > MAX_GROWTH * _estimate_max_magnitude(column, training_set):
        raise InputError(
            f"Column {column.name!r} held percentages at the fit, but now holds {magnitude:g} with no "
            "percent sign. Write 12% as 12% or as 0.12."
        )


def _compute_max_magnitude(column: Column, cells: TableColumn | pl.Series) -> float:
    return float(np.fmax.reduce(np.abs(column.encode_cells(cells, warn=False)), initial=0))


def _estimate_max_magnitude(column: Column, training_set: TrainingSet | None) -> float:
    """Return the largest absolute value in a sample of the training rows, or infinity if none is stored."""
    if training_set is None or training_set.items is None:
        return np.inf
    rows = np.arange(0, len(training_set), 1 + len(training_set) // MAGNITUDE_SAMPLE_SIZE)
    return _compute_max_magnitude(column, training_set.get_cells(rows)[column.name])


def _check_categories(column: Column, cells: TableColumn, training_row_count: int) -> None:
    # The number of levels per training value bounds the rate at which new ones are to be expected.
    value_count = max(1, training_row_count - column.missing_count)
    max_unseen_fraction = MIN_REPORTED_UNSEEN_FRACTION + len(column.levels) / value_count
    if max_unseen_fraction >= 1 or _has_only_known_labels(column, cells.values):
        return
    values, codes = column.parse_cells(cells).values, column.encode_cells(cells, warn=False)
    is_unseen = values.is_not_null().to_numpy() & ((codes == UNSEEN_CODE) | np.isnan(codes))
    if (unseen_count := int(is_unseen.sum())) <= max_unseen_fraction * values.count():
        return
    labels = format_labels(values.filter(is_unseen)).unique(maintain_order=True).to_list()
    problem = (
        f"Column {column.name!r} held {format_list(column.levels)} at the fit, but now holds "
        f"{format_list(labels)} ({format_count(unseen_count, 'row')})"
    )
    if unseen_count == values.count() and _are_recoded_levels(labels, column.levels):
        raise InputError(f"{problem}. Write its categories as in the training data.")
    # Where most training rows have a level of their own, as addresses do, a few rows may well all be new.
    standard_error = np.sqrt(max_unseen_fraction * (1 - max_unseen_fraction) / values.count())
    if unseen_count / values.count() > max_unseen_fraction + standard_error:
        log_warning(f"{problem}. The fit learned nothing about a category that it did not have.")


def _has_only_known_labels(column: Column, values: pl.Series) -> bool:
    """A fast test on the unparsed cells. False is inconclusive."""
    if values.dtype.is_nested() or values.dtype == pl.Object:
        return False
    distinct = set((values if len(values) <= MAX_DIRECT_LOOKUP_ROWS else values.alias("").unique()).to_list())
    return all(cell is None or column.codebook.encode_label(str(cell)) != UNSEEN_CODE for cell in distinct)


def _are_recoded_levels(labels: list[str], levels: tuple[str, ...]) -> bool:
    """Return whether `labels` stand for `levels`: as the initials of words, the reverse, or as numbers."""
    if len(levels) > MAX_RECODED_LEVELS:
        return False
    new, known = ({fold_text(label) for label in group} for group in (labels, levels))
    are_new_words, are_known_words = (
        all(len(label) >= MIN_WORD_LENGTH and label[0].isalpha() for label in group) for group in (new, known)
    )
    if are_known_words and (new <= {word[0] for word in known} or all(map(str.isdecimal, new))):
        return True
    are_known_initials = all(len(label) == 1 for label in known)
    return are_new_words and are_known_initials and {word[0] for word in new} <= known
