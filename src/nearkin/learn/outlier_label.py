"""What a classifier predicts for a query that has no training row within its radius."""

from dataclasses import replace
from numbers import Real

import numpy as np

from nearkin.checks import parse_option_value
from nearkin.columns import Target
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.multi_output import MultiOutputSchema
from nearkin.learn.settings import Label, OutlierLabel
from nearkin.learn.training.targets import TargetSchema

MOST_FREQUENT = "most_frequent"


def resolve_outlier_labels(
    outlier_label: OutlierLabel | None, target_schema: TargetSchema, target_mean: np.ndarray
) -> list[Label] | None:
    """Return the label of each output, in the type of its classes. It need not be one of them."""
    if outlier_label is None:
        return None
    if target_schema.task != "classification":
        raise InputError(
            f"outlier_label={outlier_label!r} needs classes, but the target is a number. Omit it."
        )
    if isinstance(outlier_label, str) and outlier_label == MOST_FREQUENT:
        if isinstance(target_schema, MultiOutputSchema):
            return target_schema.find_most_frequent_labels(target_mean)
        return [target_schema.classes.tolist()[target_mean.argmax()]]
    targets = target_schema.columns
    labels = (
        list(outlier_label)
        if isinstance(outlier_label, list | tuple | np.ndarray)
        else [outlier_label] * len(targets)
    )
    if len(labels) != len(targets):
        raise InputError(
            f"outlier_label is {outlier_label!r}, but `y` has {format_count(len(targets), 'column')}. "
            "Pass one label, or one for each."
        )
    return [_convert_label(label, target) for label, target in zip(labels, targets, strict=True)]


def append_label(target_schema: TargetSchema, label: Label) -> TargetSchema:
    """Return the schema of one column of classes with `label` as its last class, unless it is one already."""
    (target,) = target_schema.columns
    if label in target.classes.tolist():
        return target_schema
    column = replace(target.column, levels=(*target.column.levels, str(label)))
    return replace(
        target_schema, columns=(replace(target, column=column, classes=np.append(target.classes, label)),)
    )


def _convert_label(label: object, target: Target) -> Label:
    is_text, is_number = target.column.dtype == "text", target.classes.dtype.kind in "iuf"
    value = parse_option_value(label) if isinstance(label, str) and not is_text else label
    if isinstance(value, str | Real | np.bool_) and isinstance(value, str) == is_text:
        if (code := target.encode_values([value])[0]) >= 0:
            return target.classes.tolist()[int(code)]
        if is_text or is_number:
            return np.asarray(value).item()
    raise InputError(
        f"outlier_label is {label!r}, but must be {MOST_FREQUENT!r} or have the type of the classes: "
        f"{format_list(target.classes)}."
    )
