"""Decide whether a time is a feature, and undo that for the next fit to decide again.

Where events cluster in time, as delays do on stormy days, random folds find the time the best column. Yet it
says nothing about later rows. A classifier leaves out its `time_column` if later periods show that. Any other
date stays a feature, but may get a maximum lead time, beyond which it is masked in a query.
"""

from dataclasses import replace
from math import inf

from nearkin.columns import Column, IgnoreReason, Schema
from nearkin.columns.cycles import MAX_LEAD_OPTION, is_date
from nearkin.formatting import format_count
from nearkin.kernels.blas import limit_blas_threads
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.metric_learning.selection import EncoderChoice
from nearkin.learn.model import Model
from nearkin.learn.settings import Settings
from nearkin.learn.tuning.lead_time import estimate_max_lead_days
from nearkin.learn.tuning.tuner import Tuner
from nearkin.log import log_info

IGNORED_TIME_REASON = "it does not help to predict later rows"
MIN_IMPORTANCE = 0.05  # Below it, leaving the column out would change too little to repay the test.
# Later rows inherit the level of the last few, which varies more than three periods can show.
REQUIRED_LOSS_FACTOR = 0.95


def propose_timeless_schema(schema: Schema | None, settings: Settings) -> Schema | None:
    """Return `schema` without the time column, unless the user chose its role."""
    if schema is None or not settings.learns_metric or settings.prepare or settings.reduce is not None:
        return None
    column = schema[str(settings.time_column)]
    if column.is_user_specified or not column.traits.is_quantitative or len(schema.used_columns) < 2:
        return None
    ignored = replace(
        column.to_ignored(IgnoreReason.MISLEADING_TIME, IGNORED_TIME_REASON),
        options={**column.options, "inferred_kind": column.kind, "inferred_reason": column.reason},
    )
    return schema.replace_columns([ignored])


def limit_date_leads(model: Model, tuner: Tuner, choice: EncoderChoice) -> Model:
    """Return `model` with a maximum lead time for each date that misleads the prediction of later rows."""
    encoder, get_fold_encoder = model.encoder, choice.get_fold_encoder
    if not (isinstance(encoder, WeightedEncoder) and get_fold_encoder and len(encoder.column_names) > 1):
        return model
    scaler, schema, rule = encoder.scaler, encoder.schema, model.voting_rule
    # Later periods have validated a classifier's `time_column` already.
    time_column = model.settings.time_column
    validated_name = schema[time_column].name if time_column is not None and tuner.rows.class_count else None
    for index, column in enumerate(scaler.columns):
        if not is_date(column) or column.is_user_specified or column.name == validated_name:
            continue
        if rule.radius is not None or model.importances[schema.names.index(column.name)] < MIN_IMPORTANCE:
            continue
        with limit_blas_threads():
            days = estimate_max_lead_days(
                tuner, get_fold_encoder, choice.adjustment, rule, index, float(scaler.scales[index])
            )
        if days < inf:
            column = replace(column, options={**column.options, MAX_LEAD_OPTION: days})
            schema = schema.replace_columns([column])
            log_info(describe_lead_limit(column, model.settings))
    if schema is encoder.schema:
        return model
    return replace(model, encoder=replace(encoder, scaler=replace(scaler, schema=schema)))


def describe_lead_limit(column: Column, settings: Settings) -> str:
    """Return the message for a column that has `MAX_LEAD_OPTION`."""
    days = column.options[MAX_LEAD_OPTION]
    lead = format_count(round(days), "day") if days >= 1 else f"{24 * days:.2g} hours"
    message = (
        f"Column {column.name!r} helps only near the training dates, so a row "
        f"{f'more than {lead} ' if days else ''}after the last of them is predicted without it."
    )
    if settings.time_column is not None:
        return message
    return (
        f"{message} Scores and thresholds from random folds do not hold for such rows. "
        f"To tune and score on later rows, fit with time_column={column.name!r} (--time-column)."
    )


def restore_time_features(schema: Schema) -> Schema:
    """Invert `propose_timeless_schema` and `limit_date_leads`."""
    for column in schema.columns:
        options = {key: value for key, value in column.options.items() if key != MAX_LEAD_OPTION}
        if column.ignore_reason is IgnoreReason.MISLEADING_TIME:
            kind, reason = str(options.pop("inferred_kind")), str(options.pop("inferred_reason"))
            column = replace(column, kind=kind, reason=reason, ignore_reason=None)
        elif MAX_LEAD_OPTION not in column.options:
            continue
        schema = schema.replace_columns([replace(column, options=options)])
    return schema
