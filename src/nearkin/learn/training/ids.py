"""Find stored rows by their ids.

Ids are compared as text, since a file gives 17 as "17", and pandas as 17.0 beside a missing value. So "007"
and 7 differ. Spaces around an id are ignored, and a missing id matches nothing.
"""

from collections.abc import Iterable, Iterator, Set
from datetime import date
from uuid import UUID

import numpy as np
import polars as pl

from nearkin.columns.categories import format_labels
from nearkin.data import ColumnLike, ingest_column
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.training.stored_rows import convert_objects_to_text

type Id = str | int | float | date | UUID
type IdsLike = Id | ColumnLike | Iterable[Id]

PADDED_INTEGER_PATTERN = r"^0*([0-9]+)(?:\.0+)?$"
SCIENTIFIC_NOTATION_PATTERN = r"^[0-9](?:\.[0-9]+)?[eE]\+[0-9]+$"


def ingest_ids(ids: IdsLike) -> pl.Series:
    """Convert one id, or a collection of them, to a series."""
    if isinstance(ids, Set | Iterator | range):
        ids = list(ids)
    elif isinstance(ids, str | bytes) or not hasattr(ids, "__len__"):
        ids = [ids]
    values = ingest_column(ids).values  # type: ignore[arg-type]
    if values.dtype == pl.Boolean:
        raise InputError("`ids` must list ids, not a mask of rows; got dtype bool. Select the ids with it.")
    return values


def format_ids(ids: pl.Series) -> pl.Series:
    """Return the text by which `ids` are compared."""
    if ids.dtype.is_nested() or ids.dtype == pl.Binary:
        ids = pl.Series(ids.name, ids.to_list(), pl.Object)
    labels = format_labels(ids.fill_nan(None) if ids.dtype.is_float() else convert_objects_to_text(ids))
    return labels if ids.dtype.is_numeric() else labels.str.strip_chars()


def mark_removed_rows(stored_ids: pl.Series, ids: IdsLike) -> np.ndarray:
    """Return the mask of all rows that have one of `ids`. Each of those must be stored."""
    labels = format_ids(ingest_ids(ids))
    if labels.has_nulls():
        raise InputError(
            f"`ids` has {format_count(labels.null_count(), 'missing value')}. No row was removed."
        )
    mask = mark_rows(stored_ids, labels)
    if len(unknown := _exclude_labels(labels, stored_ids.filter(mask))):
        advice = "A row that was removed already, or left out for lack of a target or weight, is not stored."
        if len(similar := _find_similar_ids(stored_ids, unknown)):
            advice = f"Did you mean the {_describe_ids(similar)}? Ids are compared as text."
        raise InputError(
            f"No stored row has the {_describe_ids(unknown, stored_ids.name)}, so no row was removed. "
            + advice
        )
    return mask


def mark_replaced_rows(stored_ids: pl.Series, new_ids: pl.Series | None, replace: bool) -> np.ndarray:
    """Return the mask of the rows that have one of `new_ids`. Without `replace`, there must be none.

    An id may repeat among `new_ids` only if ids repeat among the stored rows, as a patient's does in visits.
    """
    labels = pl.Series(dtype=pl.String) if new_ids is None else format_ids(new_ids)
    if replace and (new_ids is None or labels.has_nulls()):
        problem = (
            "the id column is absent" if new_ids is None else f"it is missing in {labels.null_count():,}"
        )
        raise InputError(f"replace=True (--replace) needs an id in each new row, but {problem}.")
    labels = labels.drop_nulls()
    mask = mark_rows(stored_ids, labels)
    if not replace and mask.any():
        raise InputError(
            f"A stored row already has the {_describe_ids(format_ids(stored_ids.filter(mask)))}, so no row "
            "was added. To overwrite the stored rows, pass replace=True (--replace)."
        )
    repeated = labels.filter(labels.is_duplicated())
    if len(repeated) and format_ids(stored_ids).drop_nulls().is_unique().all():
        raise InputError(
            f"The new rows repeat the {_describe_ids(repeated)}, so no row was added. Keep one row per id."
        )
    _check_new_labels(stored_ids, labels, _exclude_labels(labels, stored_ids.filter(mask)))
    return mask


def concatenate_ids(first: pl.Series, second: pl.Series) -> pl.Series:
    """Append `second` to `first`, in the dtype of `first` if that loses nothing, and otherwise as text."""
    if not len(first) or first.dtype == pl.Null:
        return pl.concat([second.clear(len(first)), second]).alias(first.name)
    if first.dtype == second.dtype:
        return pl.concat([first, second])
    labels = format_ids(second)
    if first.dtype.is_numeric() and (numbers := _cast_exactly(labels, first.dtype)).count() == labels.count():
        return pl.concat([first, numbers])
    return pl.concat([format_ids(first), labels])


def mark_rows(stored_ids: pl.Series, labels: pl.Series) -> np.ndarray:
    """Return the mask of the rows whose id, as `format_ids` writes it, is among `labels`."""
    if stored_ids.dtype.is_integer():  # Converting the few labels is faster than formatting every id.
        labels = _cast_exactly(labels, stored_ids.dtype)
    else:
        stored_ids = format_ids(stored_ids)
    return stored_ids.is_in(labels.drop_nulls().implode()).fill_null(False).to_numpy()


def _cast_exactly(labels: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Parse `labels` as numbers. One that its number does not reproduce, such as "007", becomes null."""
    numbers = labels.cast(dtype, strict=False)
    return numbers.zip_with(format_ids(numbers) == labels, numbers.clear(len(numbers)))


def _exclude_labels(labels: pl.Series, excluded_ids: pl.Series) -> pl.Series:
    return labels.filter(~labels.is_in(format_ids(excluded_ids).implode()))


def _check_new_labels(stored_ids: pl.Series, labels: pl.Series, new_labels: pl.Series) -> None:
    """Reject the unknown `new_labels` among `labels` if a spreadsheet or a reader has probably altered them.

    Otherwise one entity would have two ids, and removing one would leave its other row stored. Spellings that
    the stored ids or `labels` already distinguish are accepted.
    """
    if not (len(stored_ids) and len(new_labels)):
        return
    rounded = new_labels.filter(new_labels.str.contains(SCIENTIFIC_NOTATION_PATTERN))
    if len(rounded) and not format_ids(stored_ids).str.contains(SCIENTIFIC_NOTATION_PATTERN).any():
        raise InputError(
            f"The new rows have the {_describe_ids(rounded)} in scientific notation, which loses digits, so "
            "no row was added. Export and read the id column as text."
        )
    if not len(similar := _exclude_labels(_find_similar_ids(stored_ids, new_labels), labels)):
        return
    stored_labels = format_ids(stored_ids)
    if _normalize_labels(stored_labels).n_unique() == stored_labels.n_unique():
        altered = new_labels.filter(_normalize_labels(new_labels).is_in(_normalize_labels(similar).implode()))
        raise InputError(
            f"The new rows have the {_describe_ids(altered)}, equal to the stored {_describe_ids(similar)} "
            "except for leading zeros or '.0', so no row was added. Export and read the id column as "
            "text. If these are different ids, add rows with both spellings in one call, with replace=True."
        )


def _normalize_labels(labels: pl.Series) -> pl.Series:
    return labels.str.replace(PADDED_INTEGER_PATTERN, "$1")


def _find_similar_ids(stored_ids: pl.Series, unknown_labels: pl.Series) -> pl.Series:
    """Return the stored ids that differ from `unknown_labels` only in leading zeros or ".0".

    Listing the possible spellings of the few labels is faster than normalizing every stored id.
    """
    spellings = _normalize_labels(unknown_labels)
    integers = spellings.filter(spellings.str.contains(PADDED_INTEGER_PATTERN))
    if len(integers) and not stored_ids.dtype.is_numeric():
        widths = format_ids(stored_ids).str.len_bytes().unique().drop_nulls()
        spellings = pl.concat([spellings, integers + ".0", *(integers.str.zfill(width) for width in widths)])
    if not len(spellings := _exclude_labels(spellings, unknown_labels)):
        return spellings
    return format_ids(stored_ids.filter(mark_rows(stored_ids, spellings)))


def _describe_ids(labels: pl.Series, noun: str = "id") -> str:
    distinct = labels.unique(maintain_order=True)
    return f"{noun or 'id'}{'s' * (len(distinct) > 1)} {format_list(distinct, max_count=5)}"
