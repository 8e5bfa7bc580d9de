"""A Polars frame that records the notation in which its columns were written.

A parsed column no longer shows that its dates were day-first or its numbers in kilograms, yet a model
fitted on it must parse new text in the same way. Polars has no column metadata, so `nearkin.read` returns
a subclass that passes the notations on to the frames and series selected from it. Other operations
(`pl.concat`, `lazy`, `to_pandas`) return plain objects, whose notations are unknown.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from types import MappingProxyType
from typing import Concatenate, NamedTuple

import polars as pl

from nearkin.data.parsing.notation import UNKNOWN_NOTATION, Notation
from nearkin.data.skipped_rows import SkippedRows

_SERIES_ATTRIBUTE = "_nearkin_notation"
# In the result of these methods, a column with an unchanged name and dtype holds the original values.
_SELECTION_METHODS = (
    *("__getitem__", "get_column", "to_series", "clone", "rechunk", "drop", "hstack", "with_row_index"),
    *("filter", "remove", "head", "tail", "limit", "slice", "sample", "gather", "gather_every"),
    *("sort", "reverse", "top_k", "bottom_k", "unique", "drop_nulls", "drop_nans"),
    *("vstack", "join", "fill_null", "fill_nan"),
)
# These may compute new values under an old name, so the values are compared.
_EXPRESSION_METHODS = ("select", "select_seq", "with_columns", "with_columns_seq", "cast")


class _Annotation(NamedTuple):
    dtype: pl.DataType
    notation: Notation


class AnnotatedFrame(pl.DataFrame):
    """A `polars.DataFrame` that carries a notation for some columns. Create it with `annotate_frame`."""

    _annotations: Mapping[str, _Annotation] = MappingProxyType({})
    _skipped_rows: tuple[SkippedRows, ...] = ()  # Describes the file, so a selection does not inherit it.

    def __reduce__(self) -> tuple[Callable[..., pl.DataFrame], tuple[object, ...]]:
        return annotate_frame, (pl.DataFrame(self), get_frame_notations(self), self._skipped_rows)


def annotate_frame(
    frame: pl.DataFrame, notations: Mapping[str, Notation], skipped_rows: tuple[SkippedRows, ...] = ()
) -> pl.DataFrame:
    """Return `frame` with `notations` and `skipped_rows` attached, sharing its data and not modifying it."""
    known_notations = {name: notation for name, notation in notations.items() if notation != UNKNOWN_NOTATION}
    if not known_notations and not skipped_rows:
        return frame
    annotated, dtypes = AnnotatedFrame(frame), frame.schema
    annotated._annotations = {
        name: _Annotation(dtypes[name], notation) for name, notation in known_notations.items()
    }
    annotated._skipped_rows = skipped_rows
    return annotated


def get_skipped_rows(frame: object) -> tuple[SkippedRows, ...]:
    """Return the rows that `nearkin.read` skipped, if `frame` is its result."""
    return frame._skipped_rows if isinstance(frame, AnnotatedFrame) else ()


def get_frame_notations(frame: pl.DataFrame) -> dict[str, Notation]:
    """Return the known notations by column name, omitting columns since replaced by another dtype."""
    return _select_notations(frame, frame) if isinstance(frame, AnnotatedFrame) else {}


def get_series_notation(values: pl.Series) -> Notation:
    """Return the notation of a series taken from an `AnnotatedFrame`, or else `UNKNOWN_NOTATION`."""
    return vars(values).get(_SERIES_ATTRIBUTE, UNKNOWN_NOTATION)


def _select_notations(source: AnnotatedFrame, result: pl.DataFrame) -> dict[str, Notation]:
    dtypes = result.schema
    return {
        name: notation for name, (dtype, notation) in source._annotations.items() if dtypes.get(name) == dtype
    }


def _has_same_values(source: pl.DataFrame, result: pl.DataFrame, name: str) -> bool:
    """Compare a column of two frames, disregarding the rows that are null in either."""
    original, current = (frame.get_column(name).alias("") for frame in (source, result))
    return len(original) == len(current) and bool((original == current).all())


def _propagate_notations[**P](
    method: Callable[Concatenate[AnnotatedFrame, P], object], compare_values: bool
) -> Callable[Concatenate[AnnotatedFrame, P], object]:
    """Wrap a `DataFrame` method so that the frame or series that it returns keeps the notations."""

    @wraps(method)
    def call_method(source: AnnotatedFrame, /, *args: P.args, **kwargs: P.kwargs) -> object:
        result = method(source, *args, **kwargs)
        if isinstance(result, pl.DataFrame):
            notations = {
                name: notation
                for name, notation in _select_notations(source, result).items()
                if not compare_values or _has_same_values(source, result, name)
            }
            return annotate_frame(result, notations)
        if isinstance(result, pl.Series):
            annotation = source._annotations.get(result.name)
            if annotation and annotation.dtype == result.dtype:
                setattr(result, _SERIES_ATTRIBUTE, annotation.notation)
        return result

    return call_method


for _name in (*_SELECTION_METHODS, *_EXPRESSION_METHODS):
    if _method := getattr(pl.DataFrame, _name, None):  # Not every supported Polars release has them all.
        setattr(AnnotatedFrame, _name, _propagate_notations(_method, _name in _EXPRESSION_METHODS))
