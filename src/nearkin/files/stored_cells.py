"""Which columns of text a format with types may store as numbers, dates or booleans.

A column is converted only if every cell is a plain spelling of its value, and no two spellings merge. So a
unit, a suffix, a leading or trailing zero, a time zone or an unparsable cell keeps the whole column as text.
A marker such as NA becomes null, which is how these formats write a missing value.
"""

import polars as pl

from nearkin.data import Table, TableColumn
from nearkin.data.parsing.cells import DtypeName, get_dtype_name
from nearkin.data.parsing.notation import MISSING_TEXT_MARKERS

_MAX_SIGNIFICANT_DIGITS = 17  # of a float64
# An exponent needs its sign, as programs write it: 12E3 may be a code.
_NUMBER = r"^-?(?:(?:0|[1-9][0-9]{0,14})(?:\.0|\.[0-9]*[1-9])?|[1-9](?:\.[0-9]*[1-9])?[eE][-+][0-9]+)$"
_DATE = r"(?:[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4})"
_TIME = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?"
_PLAIN_SPELLINGS: dict[DtypeName, str] = {
    "boolean": r"^(?i:true|false)$",
    "date": rf"^{_DATE}$",
    "datetime": rf"^{_DATE}[ T]{_TIME}$",
    "time": rf"^{_TIME}$",
}


def convert_lossless_columns(table: Table) -> Table:
    """Return `table` with its typed values as `cells`, in each column where that loses nothing."""
    if all(column.values is column.cells for column in table):
        return table
    return Table.from_columns(map(_convert_if_lossless, table), len(table))


def parse_like(cells: pl.DataFrame, reference: Table) -> Table:
    """Return a table of `cells`, each column parsed with the type and notation that it has in `reference`."""
    reference_columns = {column.name: column for column in reference}

    def parse_column(column: TableColumn) -> TableColumn:
        if (like := reference_columns.get(column.name)) is None:
            return column
        parsed = column.parse_values(like.notation, get_dtype_name(like.values.dtype))
        if len(parsed.invalid_rows):  # These rows may show that the column has another type.
            parsed = column.parse_values(like.notation)
        return TableColumn(column.cells, parsed.values.alias(column.name), parsed.notation)

    return Table.from_columns(map(parse_column, Table(cells)), cells.height)


def _convert_if_lossless(column: TableColumn) -> TableColumn:
    if column.values is column.cells or column.cells.dtype != pl.String or column.notation.is_declared_text:
        return column
    # Polars would treat a name such as "^a$" as a pattern.
    cells, values = column.cells.alias(""), column.values.alias("")
    if values.null_count() > cells.null_count():
        is_marker = cells.str.strip_chars().is_in({*MISSING_TEXT_MARKERS, *column.notation.missing})
        cells = cells.set((is_marker & values.is_null()).fill_null(False), None)
        column = TableColumn(cells.alias(column.name), column.values, column.notation)
    if values.null_count() > cells.null_count() or get_dtype_name(values.dtype) == "text":
        return column
    is_lossless = _are_plain_spellings(cells.drop_nulls(), values.drop_nulls(), column.notation.decimal)
    return column.with_typed_cells() if is_lossless else column


def _are_plain_spellings(cells: pl.Series, values: pl.Series, decimal: str | None) -> bool:
    if values.dtype.is_numeric():
        text = cells.str.replace(",", ".", literal=True) if decimal == "," else cells
        is_other_spelling = text != values.cast(pl.String)
        if not is_other_spelling.any():
            return True
        is_plain = _are_plain_numbers(text.filter(is_other_spelling), values.filter(is_other_spelling))
    else:
        pattern = _PLAIN_SPELLINGS.get(get_dtype_name(values.dtype))
        is_plain = pattern is not None and cells.str.contains(pattern).all()
    return is_plain and cells.n_unique() == values.n_unique()


def _are_plain_numbers(text: pl.Series, values: pl.Series) -> bool:
    if not text.str.contains(_NUMBER).all():
        return False
    digits = text.str.replace_all(r"^[-0.]+|\.|[eE].*", "")
    return (digits.str.len_bytes() <= _MAX_SIGNIFICANT_DIGITS).all() and (
        text.cast(pl.Float64) == values
    ).all()
