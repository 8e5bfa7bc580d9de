"""Unordered categories, compared for equality."""

import numpy as np
import polars as pl

from nearkin.columns.categories import format_labels
from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.base import FittedColumn, Kind
from nearkin.data.name_hints import suggests_code
from nearkin.data.parsing.cells import TEMPORAL_DTYPES


class NominalKind(Kind):
    name = "nominal"
    parse_dtype = "text"
    is_nominal = True
    display_name = "category"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if column.is_flag:
            return "yes or no"
        if column.dtype == "text":
            are_digits = all(label.isdecimal() for label in column.levels.labels)
            return "digits that are codes, not quantities" if are_digits else "categories with no known order"
        if suggests_code(column.name) and column.is_integral:
            return "its name says that its numbers are codes"
        return None

    def fit_levels(self, column: ColumnEvidence) -> tuple[str, ...]:
        return column.levels.labels

    def encode_values(self, column: FittedColumn, values: pl.Series) -> np.ndarray:
        if values.dtype.is_temporal() and column.dtype in TEMPORAL_DTYPES:
            values = format_labels(values.cast(column.polars_dtype))
        return column.codebook.encode_values(values)
