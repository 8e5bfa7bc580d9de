"""The columns that are likely to be predicted later, and so must not inform imputed values."""

import numpy as np

from nearkin.columns import Column, Schema
from nearkin.data.name_hints import ends_with_keyword, split_name

LABEL_KEYWORDS = "label class target outcome response diagnosis survived churn churned fraud"
LABEL_PREFIXES = frozenset(["label", "target", "outcome"])
# These name features too, so they count only for a column without missing values.
FREQUENT_TARGET_KEYWORDS = (
    "price saleprice sales revenue profit salary income charges quality rating score result yield "
    "default defaulted attrition approved converted died survival disease spam species"
)
MAX_LABEL_CLASSES = 20
# In a smaller table, or beside fewer incomplete columns, a column is often complete by chance.
MIN_COMPLETE_ROWS, MIN_INCOMPLETE_COLUMNS = 20, 4
MIN_FEATURE_COUNT = 2  # With fewer, the other column could be filled only with a constant.


def find_likely_labels(schema: Schema, matrix: np.ndarray) -> list[Column]:
    """Return the columns that are named like a label, or else those that the weaker evidence suggests.

    `matrix` holds the encoded scalar columns.
    """
    if not schema.has_names:
        return []
    values_by_name = dict(zip((column.name for column in schema.scalar_columns), matrix.T, strict=True))
    columns = [column for column in schema.scalar_columns if not column.is_user_specified]
    has_x_column = any(split_name(name) == ["x"] for name in schema.names)  # Then y may be a coordinate.
    labels = [column for column in columns if _has_label_name(column.name, has_x_column)]
    if not labels:
        complete_names = {column.name for column in schema.used_columns if not column.missing_count}
        labels = [
            column
            for column in columns
            if _resembles_label(column, values_by_name[column.name], schema, complete_names)
        ]
        if len(schema.used_columns) - len(labels) < MIN_FEATURE_COUNT:
            labels = labels[-1:]
    return labels if len(schema.used_columns) - len(labels) >= MIN_FEATURE_COUNT else []


def _has_label_name(name: str, has_x_column: bool) -> bool:
    words = split_name(name)
    is_named_y = words == ["y"] and not has_x_column
    return is_named_y or ends_with_keyword(name, LABEL_KEYWORDS) or not LABEL_PREFIXES.isdisjoint(words[:1])


def _resembles_label(column: Column, values: np.ndarray, schema: Schema, complete_names: set[str]) -> bool:
    """Rows without a label are usually dropped, so a label tends to be complete where features are not."""
    is_last = column.name == schema.used_columns[-1].name
    if is_last and _holds_classes(column, values):
        return True
    is_complete = column.name in complete_names and len(values) >= MIN_COMPLETE_ROWS
    if not is_complete or column.dtype in ("date", "datetime", "time"):
        return False
    is_only_complete = len(complete_names) == 1 and len(schema.used_columns) > MIN_INCOMPLETE_COLUMNS
    return is_last or is_only_complete or ends_with_keyword(column.name, FREQUENT_TARGET_KEYWORDS)


def _holds_classes(column: Column, values: np.ndarray) -> bool:
    """Return whether the values are a few categories, two numbers, or the numbers from 0 or 1 onwards."""
    classes = np.unique(values[~np.isnan(values)])
    if not 1 < len(classes) <= min(MAX_LABEL_CLASSES, len(values) / 2):
        return False
    are_numbered = classes[0] in (0, 1) and (np.diff(classes) == 1).all()
    return bool(column.levels or len(classes) == 2 or are_numbered)
