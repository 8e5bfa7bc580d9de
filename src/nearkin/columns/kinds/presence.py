"""Asymmetric binary flags: two rows are alike in what both have, not in what both lack."""

import numpy as np
import polars as pl

from nearkin.columns.evidence import CHECK_MARKS, ColumnEvidence
from nearkin.columns.kinds.base import FittedColumn, Kind
from nearkin.data.parsing.notation import FALSE_WORDS, fold_text, map_distinct
from nearkin.errors import InputError
from nearkin.formatting import format_list

MAX_RARE_FRACTION = 0.2  # A flag is rare if its fraction of true is below this.


class PresenceKind(Kind):
    """The levels are the labels of false and true. The first is empty if a blank cell means false."""

    name = "presence"
    is_asymmetric_binary = True

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if column.is_checkbox:
            return "a check mark or an empty cell"
        if column.is_among_rare_flags and column.is_flag and (column.true_fraction or 0) < MAX_RARE_FRACTION:
            return "one of many flags that are rarely set"
        return None

    def fit_levels(self, column: ColumnEvidence) -> tuple[str, ...]:
        if column.dtype != "text":
            return ("false", "true") if column.dtype == "boolean" else ("0", "1")
        labels = column.levels.labels
        invalid_labels = [label for label in labels if fold_text(label) not in CHECK_MARKS | FALSE_WORDS]
        if invalid_labels and len(labels) > 1:
            raise InputError(
                f"Column {column.name!r} cannot be of kind presence: it holds {format_list(invalid_labels)}, "
                "which is neither yes nor no. Make it nominal."
            )
        false_label = next((label for label in labels if fold_text(label) in FALSE_WORDS), "")
        return false_label, next((label for label in labels if label != false_label), "yes")

    def encode_values(self, column: FittedColumn, values: pl.Series) -> np.ndarray:
        false_label, true_label = column.levels
        if values.dtype == pl.String:
            codes = dict.fromkeys(FALSE_WORDS, 0.0) | dict.fromkeys(
                CHECK_MARKS | {fold_text(true_label)}, 1.0
            )
            values = map_distinct(
                values,
                lambda labels: pl.Series([codes.get(fold_text(label)) for label in labels], dtype=pl.Float64),
            )
        flags = (values.cast(pl.Float64) != 0).cast(pl.Float64)
        return (flags if false_label else flags.fill_null(0)).to_numpy()
