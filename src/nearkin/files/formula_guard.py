"""A reversible guard for text that a spreadsheet would evaluate, in formats that cannot mark a cell as text.

Writers add one apostrophe before a formula, and before a formula that already follows apostrophes. Readers
remove one, so every cell round-trips.
"""

from collections.abc import Callable

import polars as pl

_FORMULA = r"^'*\s*[=+\-@]"
# Signs alone, and signed quantities such as -5, +1.2e-3, -$1,200, -3 kg or -inf. None holds an operation.
_LITERAL = (
    r"^'*\s*(?:[=+\-@]+"
    r"|[+\-]\p{Sc}?[.,]?[0-9][0-9.,'’\s]*(?:[eE][+\-]?[0-9]+)?\s?[%°\p{Sc}]?\p{L}*"
    r"|[+\-](?i:inf|infinity|nan))\s*$"
)


def escape_formulas(frame: pl.DataFrame, *, only_escaped: bool = False) -> pl.DataFrame:
    """Prefix an apostrophe to each formula among the names and cells. Return `frame` itself if it has none.

    With `only_escaped`, do so only for cells from which `unescape_formulas` would remove one.
    """

    def escape_text(text: pl.Series) -> pl.Series | None:
        mask = _find_formulas(text, only_escaped)
        return None if mask is None else ("'" + text).zip_with(mask, text)

    return _replace_text(frame, escape_text)


def unescape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Invert `escape_formulas`."""

    def unescape_text(text: pl.Series) -> pl.Series | None:
        mask = _find_formulas(text, only_escaped=True)
        return None if mask is None else text.str.slice(1).zip_with(mask, text)

    return _replace_text(frame, unescape_text)


def _find_formulas(text: pl.Series, only_escaped: bool) -> pl.Series | None:
    """Return the mask of formulas, or None if there are none."""
    if only_escaped and not (is_escaped := text.str.starts_with("'")).any():
        return None
    mask = text.str.contains(_FORMULA)
    if only_escaped:
        mask &= is_escaped
    if not mask.any() or text.filter(mask).str.contains(_LITERAL).all():
        return None
    return (mask & ~text.str.contains(_LITERAL)).fill_null(False)


def _replace_text(frame: pl.DataFrame, replace: Callable[[pl.Series], pl.Series | None]) -> pl.DataFrame:
    """Apply `replace` to the names and to each text column. It returns None for no change."""
    # Polars would treat a name such as "^a$" as a pattern.
    new_columns = {
        index: column
        for index, dtype in enumerate(frame.dtypes)
        if dtype in (pl.String, pl.Categorical, pl.Enum)
        and (column := replace(frame.to_series(index).alias("").cast(pl.String))) is not None
    }
    new_names = replace(pl.Series(frame.columns, dtype=pl.String))
    if new_names is None and not new_columns:
        return frame
    names = frame.columns if new_names is None or new_names.is_duplicated().any() else new_names
    return pl.DataFrame(
        [
            new_columns.get(index, column).alias(name)
            for index, (name, column) in enumerate(zip(names, frame, strict=True))
        ]
    )
