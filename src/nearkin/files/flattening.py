"""Preparing a frame for the writers of text and spreadsheet formats."""

from collections.abc import Collection, Iterator

import polars as pl

_CELLS_PER_SLICE = 2**20


def flatten_frame(frame: pl.DataFrame, dtypes: Collection[type[pl.DataType]] = ()) -> pl.DataFrame:
    """Convert lists and structs to JSON, and durations, objects and binary data to strings.

    If `dtypes` is not empty, only columns of those dtypes are converted.
    """
    return pl.DataFrame(
        [_flatten_column(column) if not dtypes or column.dtype in dtypes else column for column in frame]
    )


def iter_row_slices(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield slices whose text is small enough to build in memory. A frame with no rows is yielded once."""
    if not frame.height:
        return iter([frame])
    return frame.iter_slices(max(1, _CELLS_PER_SLICE // max(1, frame.width)))


def _flatten_column(column: pl.Series) -> pl.Series:
    values = column.alias("v")
    if values.dtype.is_nested():
        # Polars encodes only structs as JSON, so each value is wrapped in {"v": ...} and then unwrapped.
        wrapped = values.to_frame().to_struct().struct.json_encode()
        values = wrapped.str.slice(len('{"v":')).str.strip_suffix("}").set(values.is_null(), None)
    elif values.dtype == pl.Duration:
        texts = [None if value is None else _format_duration(value.total_seconds()) for value in values]
        values = pl.Series(texts, dtype=pl.String)
    elif values.dtype in (pl.Object, pl.Binary):
        values = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    return values.alias(column.name)


def _format_duration(total_seconds: float) -> str:
    """Format as h:mm:ss, with microseconds if there are any."""
    minutes, seconds = divmod(abs(total_seconds), 60)
    sign = "-" if total_seconds < 0 else ""
    return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".removesuffix(".000000")
