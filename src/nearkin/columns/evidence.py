"""The statistics of a column from which its kind is inferred. Each is computed on first use."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import polars as pl

from nearkin.arrays.hashing import shuffle_by_content
from nearkin.columns.categories import Levels, find_levels
from nearkin.data.column_names import rename_series
from nearkin.data.hashing import compute_row_hashes
from nearkin.data.name_hints import suggests_identifier
from nearkin.data.parsing.cells import NUMERIC_DTYPES, DtypeName, get_dtype_name
from nearkin.data.parsing.notation import TRUE_WORDS, UNKNOWN_NOTATION, Notation, are_boolean_words, fold_text
lazy from nearkin.data.pretrained.model import CachedFunction

CHECK_MARKS = TRUE_WORDS | {"x", "✓", "✔"}
MAX_FEW_CATEGORIES = 10  # A column with more distinct values than this may be more than categories.
_SAMPLE_SIZE = 400


@dataclass(eq=False)
class ColumnEvidence:
    """One column's parsed values, and its context in the table.

    Attributes
    ----------
    name : str
    values : polars.Series
        The parsed values, unnamed, with null for a missing value.
    input_dtype : polars.DataType
        The dtype before parsing.
    level_order : tuple of str or None
        The levels from low to high, given by the user or by an ordered categorical dtype.
    keep_numeric : bool
        Whether numbers stay numbers (also 0 and 1, or degrees) and constant columns are used.
    specified_kind : str or None
        The kind that the user named.
    table_columns : list of ColumnEvidence
        All columns of the table, including this one.
    is_among_measurements : bool
        Whether this 0/1 column is named like columns of other numbers, as a pixel is.
    is_among_rare_flags : bool
        Whether the table has many flags that are rarely true.
    notation : Notation
        How the cells were written.
    embedding_source : str, callable or None
        The pretrained model that the user named.
    """

    name: str
    values: pl.Series
    input_dtype: pl.DataType
    level_order: tuple[str, ...] | None = None
    keep_numeric: bool = False
    specified_kind: str | None = None
    table_columns: list[ColumnEvidence] = field(default_factory=list, repr=False)
    is_among_measurements: bool = False
    is_among_rare_flags: bool = False
    notation: Notation = UNKNOWN_NOTATION
    embedding_source: str | CachedFunction | None = None

    @cached_property
    def dtype(self) -> DtypeName:
        return get_dtype_name(self.values.dtype)

    @cached_property
    def present_count(self) -> int:
        return len(self.values) - self.values.null_count()

    @cached_property
    def distinct_count(self) -> int:
        return self.values.n_unique() - self.values.has_nulls()

    @cached_property
    def min_value(self) -> Any:
        """The minimum, as the Python type that corresponds to `dtype`."""
        return self.values.min()

    @cached_property
    def max_value(self) -> Any:
        """The maximum, as the Python type that corresponds to `dtype`."""
        return self.values.max()

    @cached_property
    def is_integral(self) -> bool:
        """Whether all values are integers, in any dtype: pandas stores integers with NaN as floats."""
        if self.dtype != "float" or not self.present_count:
            return self.dtype == "integer"
        return (
            self.min_value % 1 == 0 and self.max_value % 1 == 0 and (self.values == self.values.floor()).all()
        )

    @cached_property
    def levels(self) -> Levels:
        return find_levels(self.values, self.notation.merges_spellings)

    @cached_property
    def distinct_sample(self) -> pl.Series:
        """`sample_distinct_values(values)`, named after the column for messages."""
        is_repetitive = self.dtype == "text" and 4 * self.distinct_count < self.present_count
        values = self.values.unique() if is_repetitive else self.values  # Faster than hashing every row.
        return rename_series(sample_distinct_values(values), self.name)

    @cached_property
    def true_fraction(self) -> float | None:
        """The fraction of true among the present values of a boolean column, in any spelling, or None."""
        if not self.present_count or self.dtype not in (*NUMERIC_DTYPES, "boolean", "text"):
            return None
        if self.dtype != "text":
            is_binary = self.dtype == "boolean" or (
                self.min_value == 0 and self.max_value == 1 and self.is_integral
            )
            return int(self.values.sum()) / self.present_count if is_binary else None
        if len(str(self.values.drop_nulls()[0])) > len("false") or self.distinct_count > 30:
            return None
        words = {label: fold_text(label) for label in self.values.drop_nulls().unique()}
        if not are_boolean_words(set(words.values())):
            return None
        true_labels = [label for label, word in words.items() if word in TRUE_WORDS]
        return int(self.values.is_in(true_labels).sum()) / self.present_count

    @property
    def is_flag(self) -> bool:
        """Whether the column is boolean and is not to be treated as numbers."""
        stays_numeric = self.dtype in NUMERIC_DTYPES and (self.keep_numeric or self.is_among_measurements)
        return not stays_numeric and self.true_fraction is not None

    @cached_property
    def is_checkbox(self) -> bool:
        """Whether each cell is a check mark or empty, as on a form."""
        if self.dtype != "text" or not self.values.has_nulls() or not 0 < self.distinct_count <= 4:
            return False
        return len(self.levels.labels) == 1 and fold_text(self.levels.labels[0]) in CHECK_MARKS

    @property
    def is_free_text(self) -> bool:
        """Whether the column is text that neither its dtype nor its name declares to be labels."""
        is_categorical = self.input_dtype in (pl.Categorical, pl.Enum)
        return self.dtype == "text" and not is_categorical and not suggests_identifier(self.name)

    @property
    def is_varied_text(self) -> bool:
        """Whether the column is free text with more than a few recurring values."""
        return self.is_free_text and self.distinct_count > max(
            1, min(MAX_FEW_CATEGORIES, self.present_count / 2)
        )

    @property
    def is_only_feature(self) -> bool:
        """Whether every other column is dropped, empty or named as an identifier."""
        return all(
            other is self
            or other.specified_kind == "ignore"
            or not other.present_count
            or suggests_identifier(other.name)
            for other in self.table_columns
        )


def sample_distinct_values(values: pl.Series) -> pl.Series:
    """Return a few hundred distinct non-null values, unnamed. They do not depend on the row order."""
    values = values.alias("").drop_nulls()
    if values.dtype == pl.Object:
        return values
    return values.gather(shuffle_by_content(compute_row_hashes(values), distinct=True)[:_SAMPLE_SIZE])


def compute_mean(values: pl.Series) -> float:
    """Return the mean of numbers or the fraction of true, and 0 if there are no values."""
    return float(cast(float, values.mean() or 0))
