"""Append or replace rows of a fitted model. It is refitted only for new classes, categories and columns."""

from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import polars as pl

from nearkin.columns import Schema, Target
from nearkin.columns.categories import UNSEEN_CODE
from nearkin.data import ColumnLike, Dataset, InputLike, TableColumn, find_column, ingest_column, ingest_input
from nearkin.data.parsing.notation import fold_text
from nearkin.data.sample_weights import get_declared_weights
from nearkin.errors import InputError
from nearkin.formatting import quote_value
from nearkin.learn.decision import check_two_classes
from nearkin.learn.fit import compute_voting_targets, refit_model
from nearkin.learn.model import Model
from nearkin.learn.new_columns import activate_varying_columns
from nearkin.learn.new_levels import count_added_categories, count_added_classes, needs_refit
from nearkin.learn.query_checks import check_units
from nearkin.learn.remove import drop_rows, update_statistics
from nearkin.learn.training.groups import hash_group_labels
from nearkin.learn.training.ids import mark_replaced_rows
from nearkin.learn.training.targets import (
    IngestedTargets,
    SampleWeightLike,
    TargetSchema,
    TargetsLike,
    ingest_targets,
)
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.voting.index import MergedPoints, merge_equal_points
from nearkin.log import log_info, log_warning

# If a model cannot be refitted for a new class, its prior is just the class frequencies, so it counts less.
MAX_FALLBACK_SHRINKAGE = 0.1
MIN_TYPO_SIMILARITY = 0.65  # `difflib`'s ratio for one wrong letter in three


def add_rows(
    model: Model,
    X: InputLike,
    y: TargetsLike,
    sample_weight: SampleWeightLike | None = None,
    groups: ColumnLike | None = None,
    replaces_ids: bool = False,
) -> Model:
    """Return `model` with more training rows. `model` is unchanged, so other threads may be using it.

    With `replaces_ids`, the stored rows that have the id of a new row are removed.
    """
    model.training_set.check_local_rows("add")
    data, y = ingest_input(X, id_column=model.settings.id, is_query=True), ingest_targets(y)
    data, is_replaced = _match_ids(model, data, replaces_ids)
    check_units(model.schema, data, model.training_set)
    previous, model = model, _register_new_classes(model, y)
    sample_weight = get_declared_weights(data) if sample_weight is None else sample_weight
    targets = model.target_schema.encode_targets(y, len(data), sample_weight)
    if not len(data):  # A scheduled job may have no new rows.
        return previous
    rows = LabeledRows.from_input(data, targets, model.class_weights, hash_group_labels(groups, len(data)))
    points = embed_new_rows(model, rows)  # First, since this validates the cells.
    schema = activate_varying_columns(model, rows.data)
    new_set = rows.to_training_set(schema, model.settings.kept_column_names)
    training_set = model.training_set.append_rows(new_set, model.schema)
    if digest := model.training_set.label_digest:
        digest = digest.with_rows(data.source, model.training_set.input_row_count)
        training_set = replace(training_set, label_digest=digest)
    _report_new_classes(model.target, previous.target)
    # A learned metric may ignore exactly the columns that distinguish a new class.
    has_new_structure = model.target is not previous.target or schema is not model.schema
    new_schema = None if schema is model.schema else schema
    model = replace(
        model,
        voting_index=model.voting_index.append_points(points),
        training_set=training_set,
        calibration=model.calibration and model.calibration.extend_bounds(rows.targets.values),
    )
    if is_replaced.any():
        model, has_lost_structure = drop_rows(model, np.append(~is_replaced, np.ones(len(new_set), bool)))
        has_new_structure |= has_lost_structure
    else:
        model = update_statistics(model)
    if training_set.items is None or not (has_new_structure or needs_refit(model, rows.data)):
        return model
    refitted = refit_model(model, schema=new_schema and _merge_new_columns(model.schema, new_schema))
    return replace(
        refitted,
        added_class_counts=count_added_classes(refitted, previous),
        added_category_counts=count_added_categories(refitted, previous),
    )


def embed_new_rows(
    model: Model, rows: LabeledRows, use_repeat_counts: bool = True, thread_count: int | None = None
) -> MergedPoints:
    """Return `rows` as points for the model's voting index, which is neither read nor changed.

    With `use_repeat_counts` and a given k, a row with an integer sample weight fills that many slots.
    """
    embedding = model.encoder.encode_table(rows.data, thread_count or model.settings.thread_count)
    targets = compute_voting_targets(
        rows.targets, embedding, model.encoder, model.adjustment, model.unit_weight
    )
    has_repeats = use_repeat_counts and model.settings.fixed_k
    slot_counts = rows.repeat_counts if has_repeats else np.ones(len(rows.training_set))
    return merge_equal_points(embedding.points, targets, slot_counts)


def _match_ids(model: Model, data: Dataset, replaces_ids: bool) -> tuple[Dataset, np.ndarray]:
    """Return `data` with its ids, and the mask of the stored rows that it replaces."""
    id_column, schema, stored = model.settings.id, model.schema, model.training_set
    if id_column is None:  # The labels of a pandas index need not be unique across tables.
        if replaces_ids:
            raise InputError(
                "replace=True (--replace) needs a model that was fitted with `id=` (--id), but this one has "
                "id=None. Remove rows by their numbers, and then add the new ones."
            )
        return data, np.zeros(len(stored), bool)
    if not data.has_names and schema:
        location = schema.locate_columns(data.to_table()).get(find_column(schema.names, id_column))
        data = ingest_input(data, id_column=location)
    ids = None if data.id_column is None else data.ids
    is_replaced = mark_replaced_rows(stored.get_ids(), ids, replaces_ids)
    if ids is None:  # A row number or an index label might equal a stored id.
        log_warning(f"The new rows lack the id column {id_column!r}, so `remove` cannot find them.")
        data = data.with_ids(pl.repeat(None, len(data), eager=True), id_column)
    return data, is_replaced


def _merge_new_columns(schema: Schema | None, activated: Schema) -> Schema:
    """Return `activated` with the used columns of `schema`, from which levels may have been erased since."""
    assert schema is not None
    return schema.replace_columns(column for column in activated.columns if schema[column.name].is_ignored)


def _report_new_classes(target: Target, previous: Target) -> None:
    """Log each class that `previous` lacks: as a warning, if it resembles a known one in more than digits."""
    if target is previous:
        return
    known_labels = {fold_text(label): label for label in previous.column.levels}
    for label in target.column.levels:
        if previous.column.codebook.encode_label(label) != UNSEEN_CODE:
            continue
        matches = get_close_matches(fold_text(label), known_labels, 1, MIN_TYPO_SIMILARITY)
        if matches and list(filter(str.isalpha, matches[0])) != list(filter(str.isalpha, fold_text(label))):
            log_warning(
                f"Added the new class {quote_value(label)}, which may be a misspelling of "
                f"{quote_value(known_labels[matches[0]])}."
            )
        else:
            log_info(f"Added the new class {quote_value(label)}.")


def _register_new_classes(model: Model, y: IngestedTargets) -> Model:
    """Return `model` with codes for any labels of `y` that it lacks. Existing codes may change."""
    old_classes = model.target_schema.classes
    if not len(old_classes):
        return model
    labels = ingest_column(y)
    is_new = model.target.encode_values(labels) == UNSEEN_CODE
    if not is_new.any():
        return model
    all_labels = ingest_column(
        [*old_classes.tolist(), *labels.values.filter(is_new).unique(maintain_order=True)]
    )
    cells = TableColumn(all_labels.values.alias(model.target.name), None, model.target.column.notation)
    target = Target.infer(cells, "classification")
    target_schema, new_codes = (
        TargetSchema((target,), True),
        target.encode_values(old_classes).astype(np.int64),
    )
    check_two_classes(target_schema, model.settings)
    # Without rows, "balanced" gives 1 until the refit, and a mapping gives any weight that it names.
    class_weights = target_schema.compute_class_weights(
        model.settings.class_weight, new_codes[:0], np.empty(0)
    )
    if class_weights is not None:
        class_weights[new_codes] = model.class_weights
    shrinkage = min(model.voting_rule.shrinkage, MAX_FALLBACK_SHRINKAGE)
    return replace(
        model,
        target_schema=target_schema,
        voting_index=replace(model.voting_index, values=new_codes[model.voting_index.values]),
        training_set=replace(model.training_set, target_values=new_codes[model.training_set.target_values]),
        voting_rule=replace(model.voting_rule, shrinkage=shrinkage, class_ranks=()),
        class_weights=class_weights,
    )
