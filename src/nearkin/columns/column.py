"""One fitted column: its kind, the reason for it, and how to parse and encode new cells."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.columns.categories import Codebook
from nearkin.columns.constants import CONSTANT_DIGEST_OPTION, compute_value_digests
from nearkin.columns.kinds.base import Kind, KindOptions
from nearkin.columns.kinds.ignore import IgnoreKind, IgnoreReason
from nearkin.columns.kinds.registry import get_kind
from nearkin.columns.kinds.structured import StructuredKind, set_null_rows
from nearkin.data import ColumnLike, Notation, ingest_column
from nearkin.data.column_names import rename_series
from nearkin.data.parsing.cells import (
    NUMERIC_DTYPES,
    TEMPORAL_DTYPES,
    DtypeName,
    ParsedColumn,
    get_dtype_name,
    parse_cells,
)
from nearkin.errors import InputError
from nearkin.formatting import format_list, quote_value
from nearkin.log import log_warning

USER_SPECIFIED_REASON = "specified by the user"

_POLARS_DTYPES: dict[DtypeName, pl.DataType] = {
    "integer": pl.Int64(),
    "float": pl.Float64(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
    "time": pl.Time(),
    "duration": pl.Duration("us"),
}
# Dtypes of one family are interchangeable between the fit and a query.
_DTYPE_FAMILIES: dict[DtypeName, str] = {
    "integer": "numbers",
    "float": "numbers",
    "boolean": "numbers",
    "date": "dates",
    "datetime": "dates",
    "time": "times",
    "duration": "times",
    "text": "text",
    "other": "nested values",
}


@dataclass(frozen=True)
class Column:
    """A fitted column: its kind, and how its cells are parsed.

    Attributes
    ----------
    name : str
        The column's name in the fitted table.
    kind : str
        The name of its kind, such as "nominal".
    reason : str
        Why it has that kind. For display only: code reads `is_user_specified` and `ignore_reason`.
    dtype : str
        The type of its parsed values, such as "integer" or "text".
    levels : tuple of str
        For categories, the label of each code.
    missing_count : int
        The number of missing values in the fit.
    notation : object
        How its cells were written, and so how new text is parsed.
    options : dict
        What its kind fitted, such as the separator of list cells.
    is_user_specified : bool
        Whether the user named the kind.
    ignore_reason : IgnoreReason or None
        Why it is ignored, if it is.
    """

    name: str
    kind: str
    reason: str
    dtype: DtypeName
    levels: tuple[str, ...] = field(default=(), repr=False)
    missing_count: int = 0
    notation: Notation = field(default=Notation(), repr=False)
    options: KindOptions = field(default_factory=dict, repr=False, hash=False)
    is_user_specified: bool = field(default=False, repr=False)
    ignore_reason: IgnoreReason | None = field(default=None, repr=False)

    @property
    def traits(self) -> Kind:
        """The column's kind, whose attributes give its capabilities."""
        return get_kind(self.kind)

    @property
    def structured_kind(self) -> StructuredKind:
        """`traits`, for a column that is known to be structured."""
        kind = self.traits
        assert isinstance(kind, StructuredKind), f"column {self.name!r} is of kind {self.kind}"
        return kind

    @property
    def is_ignored(self) -> bool:
        return self.traits.is_ignored

    @property
    def is_dropped_by_user(self) -> bool:
        return self.is_ignored and self.is_user_specified

    @property
    def is_coordinate(self) -> bool:
        """Whether this is one number of a group of columns that is measured as a whole, as a latitude is."""
        return self.dtype in NUMERIC_DTYPES and self.traits.is_structured

    @cached_property
    def codebook(self) -> Codebook:
        return Codebook(self.levels)

    @property
    def polars_dtype(self) -> pl.DataType:
        return _POLARS_DTYPES.get(self.dtype, pl.String())

    def to_ignored(self, ignore_reason: IgnoreReason, reason: str | None = None) -> Column:
        """Return this column as an ignored one, displayed with `reason` if that is given."""
        return replace(
            self,
            kind=IgnoreKind.name,
            reason=reason or self.reason,
            levels=(),
            options={},
            is_user_specified=ignore_reason is IgnoreReason.USER,
            ignore_reason=ignore_reason,
        )

    def parse_cells(self, cells: ColumnLike, notation: Notation | None = None) -> ParsedColumn:
        """Parse new cells as those of the fit were parsed, or under `notation`. Nothing is logged."""
        parsed = self._parse_like_fit(cells, notation)
        if (digest := self.options.get(CONSTANT_DIGEST_OPTION)) is None or self.is_ignored:
            return parsed
        is_constant = compute_value_digests(parsed.values) == digest
        return replace(parsed, values=set_null_rows(parsed.values, is_constant))

    def parse_values(self, cells: ColumnLike) -> pl.Series:
        """Return new cells as typed values. Invalid cells become null, with a warning."""
        column = ingest_column(cells)
        parsed = self.parse_cells(column).require_unambiguous_dates(self.name)
        if len(parsed.invalid_rows):
            log_warning(parsed.describe_invalid_cells(self.name, column.values))
        return parsed.values

    def normalize_cells(self, cells: ColumnLike) -> pl.Series:
        """Parse the cells of a structured column, and convert them to its kind's normal form."""
        kind, values = self.structured_kind, rename_series(self.parse_values(cells), self.name)
        has_empty_item = kind.has_characters or kind.is_token_set  # It replaces a missing value.
        return kind.normalize_values(values, **self.options) if values.count() or has_empty_item else values

    def encode_cells(self, cells: ColumnLike, *, warn: bool = True) -> np.ndarray:
        """Return float64 codes, ranks or quantities: NaN if missing, and `UNSEEN_CODE` for a new category.

        With `warn=False`, invalid cells are not logged: the caller reports them.
        """
        values = self.parse_values(cells) if warn else self.parse_cells(cells).values
        return self.traits.encode_values(self, values)

    def decode_values(self, encoded: np.ndarray) -> pl.Series:
        """Invert `encode_cells`, giving values of the column's dtype."""
        numbers = pl.Series(np.asarray(encoded, np.float64), nan_to_null=True)
        return self.traits.decode_values(self, numbers).alias(self.name)

    def cast_levels(self) -> pl.Series:
        """Return `levels` as values of the column's dtype."""
        labels = pl.Series(self.levels, dtype=pl.String)
        if self.dtype == "boolean":
            return labels == "true"
        if self.dtype in NUMERIC_DTYPES + TEMPORAL_DTYPES:
            parsed = parse_cells(labels, Notation(decimal="."), self.dtype)
            if not len(parsed.invalid_rows):
                return parsed.values.cast(pl.Float64) if self.dtype == "float" else parsed.values
        return labels.replace("", None)

    def _parse_like_fit(self, cells: ColumnLike, notation: Notation | None) -> ParsedColumn:
        column, notation = ingest_column(cells).with_name(self.name), notation or self.notation
        input_values = column.values
        if input_values.null_count() == len(input_values):
            return ParsedColumn(
                pl.Series(dtype=self.polars_dtype).extend_constant(None, len(column)), notation
            )
        if self.levels and self.dtype == "text" and input_values.dtype.is_numeric() and column.notation.unit:
            raise InputError(
                f"Column {self.name!r} held categories such as {quote_value(self.levels[0])} at the fit, but "
                f"was now read as numbers in {column.notation.unit}. Read the file with like=model."
            )
        parsed = column.parse_values(notation, self.dtype)
        if self.levels and len(parsed.invalid_rows) and get_dtype_name(input_values.dtype) == "text":
            return column.parse_values(notation, "text")  # A word among numeric categories is a new category.
        if self.notation.unit == "%" and parsed.values.dtype.is_numeric() and input_values.dtype == pl.String:
            self._check_percent_signs(input_values.alias(""), parsed.values)
        if self.notation.clock_format == "minutes-seconds" and input_values.dtype == pl.Time:
            self._check_times_of_day(input_values.alias(""))
        self._check_dtype(input_values, parsed)
        return parsed

    def _check_dtype(self, input_values: pl.Series, parsed: ParsedColumn) -> None:
        """Reject values of another type than the fit's."""
        dtype, kind = get_dtype_name(parsed.values.dtype), self.traits
        accepts_any_dtype = kind.is_structured or (dtype != "other" and not kind.is_quantitative)
        is_compatible = accepts_any_dtype or _DTYPE_FAMILIES[dtype] == _DTYPE_FAMILIES[self.dtype]
        valid_count, invalid_count = parsed.values.count(), len(parsed.invalid_rows)
        # One invalid cell is a missing value, but a column of them is the wrong column.
        if not valid_count and invalid_count > 1 and get_dtype_name(input_values.dtype) == "text":
            is_compatible = False
        if not is_compatible and valid_count + invalid_count:
            unit = f" in {self.notation.unit}" if self.notation.unit else ""
            examples = format_list(dict.fromkeys(map(str, input_values.drop_nulls().head(3))))
            raise InputError(
                f"Column {self.name!r} held {_DTYPE_FAMILIES[self.dtype]}{unit} at the fit, but now holds "
                f"{examples}. Write it in the format of the training data."
            )

    def _check_times_of_day(self, times: pl.Series) -> None:
        """Reject a time that may be this column's minutes and seconds, read without the fit's notation."""
        if len(ambiguous := times.filter((times.dt.hour() > 0) & (times.dt.second() == 0))):
            raise InputError(
                f"Column {self.name!r} held durations in minutes and seconds at the fit, but now holds the "
                f"time of day {ambiguous[0]}. Read the file with like=model, or pass the cells as text."
            )

    def _check_percent_signs(self, cells: pl.Series, values: pl.Series) -> None:
        unsigned = cells.filter((values.abs() > 1) & ~cells.str.contains("%"))
        if len(unsigned):
            raise InputError(
                f"Column {self.name!r} held percentages at the fit, but now holds {quote_value(unsigned[0])} "
                "with no percent sign. Write 12% as 12% or as 0.12."
            )
