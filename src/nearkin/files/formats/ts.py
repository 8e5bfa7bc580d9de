"""The .ts time series format of sktime and aeon."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.data.parsing.lists import group_into_lists
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.formatting import format_count

_COMMENT_CHARACTERS = "#%"
_METADATA_LINE = re.compile(
    r"(?i)@(problemname|timestamps|missing|univariate|dimensions?|equallength|classlabel|targetlabel)\b"
)
_TIMESTAMPED_VALUE = r"\([^()]*,([^(),]*)\)"  # Captures the value.
_TARGET_NAME_BY_TAG = {"@classlabel": "label", "@targetlabel": "target"}


def detect_ts(source: Source) -> bool:
    return any(map(_METADATA_LINE.match, sample_content_lines(source, 2, _COMMENT_CHARACTERS)))


def read_ts(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = NumberedLines.from_source(source, options.first_line_number, _COMMENT_CHARACTERS)
    is_metadata = lines.texts.str.starts_with("@")
    metadata_lines = lines.texts.filter(is_metadata).str.to_lowercase()
    flags = {tag: arguments[:1] == ["true"] for tag, *arguments in map(str.split, metadata_lines)}
    if "@data" not in flags:
        raise InputError(f"{source.name} has no @data line. Put one between its header and its series.")
    lines = lines.filter_lines(~is_metadata).require_non_empty("series after its @data line")
    texts = lines.texts
    if flags.get("@timestamps"):
        texts = texts.str.replace_all(_TIMESTAMPED_VALUE, "$1")  # Only the order of the values is used.
    fields = texts.str.split(":")

    target_columns = {}
    if name := next((name for tag, name in _TARGET_NAME_BY_TAG.items() if flags.get(tag)), None):
        lines.reject_lines(
            fields.list.len() < 2, f"has no {name} after a colon. Add one, or ? if it is unknown."
        )
        target_columns[name] = fields.list.last().str.strip_chars().replace("?", None)
    channel_counts = fields.list.len() - len(target_columns)
    channel_count = min(channel_counts.mode())
    lines.reject_lines(
        channel_counts != channel_count,
        f"does not have {format_count(channel_count, 'channel')}, as most lines do. Correct it.",
    )
    channels = [
        lines.parse_number_lists(fields.list.get(index).str.split(",")) for index in range(channel_count)
    ]
    cells = pl.DataFrame({"series": _stack_channels(channels, lines), **target_columns})
    yield RawBatch(cells, lines.line_numbers, declared_text=frozenset(target_columns) & {"label"})


def _stack_channels(channels: list[pl.Series], lines: NumberedLines) -> pl.Series:
    """Combine one list per channel into one list of time steps, each with a value per channel."""
    if len(channels) == 1:
        return channels[0]
    lengths = np.array([channel.list.len().to_numpy() for channel in channels])
    is_ragged = (lengths != lengths[0]).any(axis=0)
    lines.reject_lines(is_ragged, "has channels of different lengths. Pad them with ?.")
    steps = np.column_stack([channel.explode().to_numpy() for channel in channels])
    return group_into_lists(pl.Series(steps), lengths[0])


TS = Format("ts", detect_ts, read_ts, is_text=True)
