"""The caller's restrictions on the neighbors."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from nearkin.errors import InputError

type RowCondition = pl.Expr | pl.Series | ArrayLike
type ColumnNames = str | Sequence[str]


class RowFilter(NamedTuple):
    """The parameters that `nearkin.Classifier.predict` documents."""

    where: RowCondition | None
    match_columns: tuple[str, ...]
    exclude_self: bool

    @classmethod
    def from_options(
        cls, where: RowCondition | None, match_columns: ColumnNames | None, exclude_self: bool
    ) -> Self | None:
        """Validate the options. None means that they allow every row."""
        if where is None and match_columns is None and exclude_self is False:
            return None
        if not isinstance(exclude_self, bool | np.bool_):
            raise InputError(f"`exclude_self` must be True or False; got {exclude_self!r}.")
        if isinstance(match_columns, str | int):
            match_columns = [match_columns]
        names = () if match_columns is None else tuple(map(str, match_columns))
        return cls(where, names, bool(exclude_self)) if where is not None or names or exclude_self else None


def parse_condition(text: str) -> pl.Expr:
    """Convert an SQL condition, such as `"Sale Condition" = 'Normal'`, to an expression."""
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"--where must be an SQL condition, such as \"age < 30 AND sex = 'f'\"; got {text!r} "
            f"({str(error).splitlines()[0]})."
        ) from None
