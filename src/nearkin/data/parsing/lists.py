"""Parsing of cells that hold lists, and operations on list columns."""

from typing import cast

import numpy as np
import polars as pl

from nearkin.errors import InputError, RowError
from nearkin.formatting import quote_value

BRACKETED_LIST = r"(?s)^(\[.*\]|\{[^:]*\}|\([-+.,\deE\s]*\))$"
_SEPARATORS = "|;,"
_ELEMENT = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,\s][^,]*"""
_NUMPY_SCALAR = r"""np\.\w+\(("[^"]*"|'[^']*'|[^()]*)\)"""  # As pandas writes a list of NumPy scalars.
_MAX_DEPTH = 4


def detect_separator(sample: pl.Series) -> str:
    """Return the element separator of text cells: the one of `|;,` in the most cells, or else a space."""
    if sample.dtype != pl.String:
        return ","
    counts = [sample.alias("").str.contains(separator, literal=True).sum() for separator in _SEPARATORS]
    return _SEPARATORS[int(np.argmax(counts))] if max(counts) else " "


def parse_lists(values: pl.Series, separator: str) -> pl.Series:
    """Split text such as `a;b`, `['a', 'b']` or `[0.5 1.5]` into lists of text. List columns pass through.

    >>> parse_lists(pl.Series(["a; b", "['c, d', 'e']", "[0.5 1.5]", "[]"]), ";").to_list()
    [['a', 'b'], ['c, d', 'e'], ['0.5', '1.5'], []]
    >>> parse_lists(pl.Series(["[np.str_('a (b)'), np.float64(0.5)]"]), ",").to_list()
    [['a (b)', '0.5']]
    """
    if values.dtype != pl.String:
        is_array = isinstance(values.dtype, pl.Array)
        return values.alias("").arr.to_list().alias(values.name) if is_array else values
    cells = pl.col("cells")
    lists = cells.str.extract_all(r"\S+") if separator == " " else cells.str.split(separator)
    if values.alias("").str.contains(BRACKETED_LIST).any():
        content = cells.str.slice(1).str.head(-1).str.replace_all(_NUMPY_SCALAR, "$1")
        bracketed = (
            pl.when(content.str.contains("[,'\"]"))
            .then(content.str.extract_all(_ELEMENT))
            .otherwise(content.str.extract_all(r"\S+"))
        )
        unquoted = bracketed.list.eval(pl.element().str.replace(r"""(?s)^"(.*)"$|^'(.*)'$""", "$1$2"))
        lists = pl.when(cells.str.contains(BRACKETED_LIST)).then(unquoted).otherwise(lists)
    element = pl.element().str.strip_chars()
    stripped = lists.list.eval(element.filter(element != ""))
    return values.to_frame("cells").select(stripped.alias("cells")).to_series().alias(values.name)


def parse_number_lists(values: pl.Series, separator: str) -> pl.Series:
    """Parse text as lists of numbers, which may be nested, or raise InputError. Other dtypes pass through."""
    if values.dtype != pl.String:
        return values
    name, values = values.name, values.alias("")
    depth = cast(int | None, values.str.extract(r"^([\[\s]*)").str.count_matches("[", literal=True).max())
    if depth and depth > 1:
        dtype: pl.DataType = pl.Float64()
        for _ in range(min(_MAX_DEPTH, depth)):
            dtype = pl.List(dtype)
        try:
            return values.str.json_decode(dtype).alias(name)
        except pl.exceptions.PolarsError:
            raise InputError(
                f"Column {name!r} has a cell that is not a list of lists of numbers. "
                "Write each as in [[1, 2], [3, 4]]."
            ) from None
    lists = parse_lists(values, separator)
    numbers = lists.cast(pl.List(pl.Float64), strict=False)
    if flatten_lists(numbers).has_nulls():
        element = pl.element()
        is_invalid = element.cast(pl.Float64, strict=False).is_null() & ~element.is_in(
            ["null", "None", "?", "NA"]
        )
        first_invalid = lists.list.eval(element.filter(is_invalid)).list.first()
        if first_invalid.count():
            row = first_invalid.is_not_null().arg_true()[0]
            element_text = quote_value(first_invalid[row])
            raise RowError(
                row, f" of column {name!r} holds {element_text}, which is not a number. Correct it."
            )
    return numbers.alias(name)


def get_leaf_dtype(dtype: pl.DataType) -> tuple[pl.DataType, int]:
    """Return the innermost dtype of nested lists or arrays, and the nesting depth."""
    depth = 0
    while isinstance(dtype, pl.List | pl.Array):
        dtype, depth = cast(pl.DataType, dtype.inner), depth + 1
    return dtype, depth


def flatten_lists(lists: pl.Series) -> pl.Series:
    """Concatenate the elements of all lists."""
    return lists.alias("").explode(empty_as_null=False, keep_nulls=False)


def group_into_lists(elements: pl.Series, lengths: np.ndarray) -> pl.Series:
    """Split concatenated `elements` into one list for each nonzero entry of `lengths`."""
    frame = pl.DataFrame({"row": np.repeat(np.arange(len(lengths)), lengths), "elements": elements})
    return frame.set_sorted("row").group_by("row", maintain_order=True).agg("elements").get_column("elements")
