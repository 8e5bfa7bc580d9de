"""Quantities with a true zero. This kind accepts every column that no other kind has."""

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.interval import IntervalKind


class RatioKind(IntervalKind):
    name = "ratio"
    has_true_zero = True

    def detect_column(self, column: ColumnEvidence) -> str | None:
        return "durations" if column.dtype == "duration" else "numbers, none of them negative"
