"""Remove training rows from a fitted model, by id. `add.py` drops the rows that it replaces the same way."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.columns import IgnoreReason
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.learn.decision import check_two_classes
from nearkin.learn.erasure import erase_removed_rows
from nearkin.learn.fit import refit_model
from nearkin.learn.model import Model
from nearkin.learn.multi_output import MultiOutputSchema
from nearkin.learn.reinference import reinfer_columns
from nearkin.learn.training.ids import IdsLike, format_ids, mark_removed_rows
from nearkin.learn.training.stored_rows import StoredFrame
from nearkin.log import log_info, log_warning
from nearkin.validation.targets import WeightedTargets

UNSTORED_ROWS_ADVICE = (
    "a model file does not hold sets, graphs or sparse rows in that form. Call `fit` on the remaining rows."
)


class Removal(NamedTuple):
    model: Model
    needs_refit: bool  # A class has no row left, or the fitted steps may name what the removed rows held.


def remove_rows(model: Model, ids: IdsLike, refit: bool = False) -> Model:
    """Return `model` without the rows that have `ids`. `model` is unchanged, so threads may be using it."""
    training_set = model.training_set
    training_set.check_local_rows("remove")
    if refit and training_set.items is None:
        raise InputError(f"refit=True (--refit) needs the training rows, but {UNSTORED_ROWS_ADVICE}")
    stored_ids = training_set.get_ids()
    is_removed = mark_removed_rows(stored_ids, ids)
    if model.settings.id is None:
        _check_implicit_ids(model, stored_ids.filter(is_removed))
    if is_removed.all():
        raise InputError(
            f"`ids` names all {len(training_set):,} rows, but a model needs at least one. No row was removed."
        )
    if refit:
        return _fit_as_new(_drop_empty_classes(_filter_rows(model, ~is_removed), model))
    if not is_removed.any():
        return model
    model, needs_refit = drop_rows(model, ~is_removed)
    return refit_model(model) if needs_refit else model


def drop_rows(model: Model, keep_mask: np.ndarray) -> Removal:
    """Keep the training rows of `keep_mask`, and erase what only the others had."""
    stored, remaining = model.training_set, _filter_rows(model, keep_mask)
    has_items = stored.items is not None
    encoder, index = erase_removed_rows(
        model.encoder,
        remaining.voting_index.index,
        stored.get_rows(np.flatnonzero(~keep_mask)) if has_items else None,
        remaining.training_set.get_rows() if has_items else None,
    )
    remaining = replace(remaining, encoder=encoder, voting_index=replace(remaining.voting_index, index=index))
    remaining = _drop_empty_classes(remaining, model)
    has_lost_class = any(
        len(new.classes) < len(old.classes)
        for new, old in zip(remaining.target_schema.columns, model.target_schema.columns, strict=True)
    )
    return Removal(remaining, has_items and (has_lost_class or _has_stale_steps(remaining, model)))


def update_statistics(model: Model) -> Model:
    """Return `model` with what is cheap to derive from its changed training set."""
    stored, class_count = model.training_set, len(model.target_schema.classes)
    # A deferred calibration covers all rows, whether or not it was requested before the update.
    is_deferred = (
        stored.items is not None and not model.settings.needs_held_out_rows and stored.group_hashes is None
    )
    return replace(
        model,
        target_mean=WeightedTargets(stored.target_values, stored.weights, class_count).compute_mean(),
        calibration=None if is_deferred else model.calibration,
    )


def _fit_as_new(model: Model) -> Model:
    """Fit on the stored rows, with nothing taken from the earlier fit but how the cells are written."""
    stored, schema = model.training_set, model.schema
    if schema and isinstance(stored.items, StoredFrame):
        schema, cells = reinfer_columns(schema, stored.items.frame, model.settings)
        model = replace(model, training_set=replace(stored, items=StoredFrame(cells)))
    return refit_model(model, schema=schema)


def _filter_rows(model: Model, keep_mask: np.ndarray) -> Model:
    """Filter all that has an entry for each row. What the fit recorded covers only the leading rows."""
    stored, folds, scores = model.training_set, model.fold_coefficients, model.held_out_scores
    targets = WeightedTargets(stored.target_values, stored.weights, len(model.target_schema.classes))
    link = model.link if model.adjustment and not targets.class_count else None
    filtered = replace(
        model,
        voting_index=model.voting_index.filter_rows(keep_mask, targets, link.copy_shifts if link else None),
        training_set=stored.filter_rows(keep_mask),
        fold_coefficients=folds
        and folds._replace(row_folds=folds.row_folds[keep_mask[: len(folds.row_folds)]]),
        held_out_scores=None if scores is None else scores[keep_mask[: len(scores)]],
    )
    return update_statistics(filtered)


def _drop_empty_classes(model: Model, previous: Model) -> Model:
    """Return `model` without the classes that had rows in `previous` only, and without notes on labels."""
    targets = tuple(replace(target, notes=()) for target in model.target_schema.columns)
    target_schema, stored = replace(model.target_schema, columns=targets), model.training_set
    model = replace(model, target_schema=target_schema)
    counts = _count_classes(model)
    if all(count.all() for count in counts):
        return model
    keep_masks = [(new > 0) | (old == 0) for new, old in zip(counts, _count_classes(previous), strict=True)]
    lost_labels = [
        label for target, mask in zip(targets, keep_masks, strict=True) for label in target.classes[~mask]
    ]
    if not lost_labels:
        return model
    if stored.items is None and (model.encoder.link or len(targets) > 1):
        raise InputError(
            f"Removing the last rows of {format_list(lost_labels)} needs a refit on the training rows, but "
            f"{UNSTORED_ROWS_ADVICE}"
        )
    if isinstance(target_schema, MultiOutputSchema):  # The refit replaces all else that has its columns.
        target_schema, indicators = target_schema.filter_classes(keep_masks, stored.target_values)
        model = replace(
            model, target_schema=target_schema, training_set=replace(stored, target_values=indicators)
        )
    else:
        model = _filter_classes(model, keep_masks[0])
    log_info(f"No row of {format_list(lost_labels)} is left, so that is no longer a class.")
    return model


def _count_classes(model: Model) -> list[np.ndarray]:
    """Return, for each output, the number of rows of each class. A regression has no such output."""
    target_schema, values = model.target_schema, model.training_set.target_values
    if isinstance(target_schema, MultiOutputSchema):
        return target_schema.count_classes(values)
    class_count = len(target_schema.classes)
    return [np.bincount(values, minlength=class_count)] if class_count else []


def _filter_classes(model: Model, keep_mask: np.ndarray) -> Model:
    """Recode a model of one output to the classes in `keep_mask`, which include those of all its rows."""
    target_schema = replace(model.target_schema, columns=(model.target.filter_classes(keep_mask),))
    check_two_classes(target_schema, model.settings)
    new_codes, calibration = np.cumsum(keep_mask) - 1, model.calibration
    if calibration:
        class_scores = calibration.class_scores if len(calibration.class_scores) == len(keep_mask) else ()
        calibration = replace(calibration, class_scores=tuple(compress(class_scores, keep_mask)))
    return replace(
        model,
        target_schema=target_schema,
        voting_index=replace(model.voting_index, values=new_codes[model.voting_index.values]),
        training_set=replace(model.training_set, target_values=new_codes[model.training_set.target_values]),
        voting_rule=replace(model.voting_rule, class_ranks=()),
        target_mean=model.target_mean[keep_mask],
        class_weights=None if model.class_weights is None else model.class_weights[keep_mask],
        calibration=calibration,
        added_class_counts={},
    )


def _has_stale_steps(model: Model, previous: Model) -> bool:
    """Return whether `prepare=` or `reduce=` may have named a column after a removed category or word."""
    schema, settings = model.schema, model.settings
    if not (schema and previous.schema and (settings.prepare or settings.reduce is not None)):
        return False
    has_tokens = any(
        column.structured_kind.has_characters or column.structured_kind.is_token_set
        for column in schema.structured_columns
    )
    return has_tokens or schema.columns != previous.schema.columns


def _check_implicit_ids(model: Model, removed_ids: pl.Series) -> None:
    """Without `id=`, ids are row numbers or pandas labels, which the user may have confused with others."""
    columns = model.schema.columns if model.schema else ()
    if names := [column.name for column in columns if column.ignore_reason is IgnoreReason.IDENTIFIER]:
        meaning = "pandas index labels" if model.training_set.ids else "row numbers"
        log_warning(f"The model has no `id=` (--id), so `ids` are {meaning}, not values of {names[0]!r}.")
    labels = format_ids(removed_ids)
    if len(repeated := labels.filter(labels.is_duplicated())):
        raise InputError(
            f"Several rows have the pandas index label {format_list(repeated.unique(maintain_order=True))}, "
            "so no row was removed. Fit with `id=`, which names a column of ids."
        )
