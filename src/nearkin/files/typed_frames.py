"""Frames from formats that declare their dtypes: their decoded size, and their string columns."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.limits import Limits

_TEXT_DTYPES = (pl.String, pl.Categorical, pl.Enum)


def build_typed_batch(frame: pl.DataFrame) -> RawBatch:
    """Wrap `frame`, and mark its string columns as declared."""
    names = (name for name, dtype in frame.schema.items() if dtype in _TEXT_DTYPES)
    return RawBatch(frame, declared_text=frozenset(names))


def measure_decoded_size(frame: pl.DataFrame) -> int:
    """Return the size in bytes, counting every occurrence of a string that cells share. Parsing copies it."""
    return sum(map(_measure_column, frame))


def check_schema(schema: pl.Schema, limits: Limits) -> int:
    """Check the nesting depth and the number of scalar fields, and return that number."""
    dtypes: list[pl.DataType | pl.datatypes.DataTypeClass] = list(schema.dtypes())
    field_count = depth = 0
    while dtypes:
        depth += 1
        field_count += sum(not dtype.is_nested() for dtype in dtypes)
        dtypes = [
            *(field.dtype for dtype in dtypes if isinstance(dtype, pl.Struct) for field in dtype.fields),
            *(dtype.inner for dtype in dtypes if isinstance(dtype, pl.List | pl.Array)),
        ]
    limits.check_nesting_depth(depth)
    limits.check_column_count(field_count)
    return field_count


@contextmanager
def report_decoding_errors(source_name: str, format_name: str) -> Iterator[None]:
    """Raise `InputError` with the decoder's reason, since a valid file may use a feature that it lacks."""
    try:
        yield
    except InputError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot read {source_name} as {format_name}: {reason}. Copy or export it again."
        ) from error


def _measure_column(column: pl.Series) -> int:
    column = column.alias("")
    if column.dtype == pl.Struct:
        return measure_decoded_size(column.struct.unnest())
    if column.dtype.is_nested():
        return _measure_column(column.explode(empty_as_null=False, keep_nulls=False))
    if column.dtype == pl.Binary:
        lengths = column.bin.size()
    elif column.dtype in _TEXT_DTYPES:
        lengths = column.str.len_bytes() if column.dtype == pl.String else column.cat.len_bytes()
    else:
        return int(column.estimated_size())
    return int(lengths.cast(pl.Int64).sum())
