"""FASTQ: four lines per sequencing read, which are @name, the letters, "+" and the quality scores."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.formats.fasta import SEQUENCE_LINE, parse_name_lines
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

_SUFFIXES = (".fastq", ".fq")
_RECORD_START = re.compile(r"@.*\n(?:[A-Za-z*.-]+\n)+\+")
_LINES_PER_RECORD = 4


def detect_fastq(source: Source) -> bool:
    return source.suffix in _SUFFIXES or bool(
        _RECORD_START.match("\n".join(sample_content_lines(source, 20)))
    )


def read_fastq(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = _drop_blank_lines_between_records(NumberedLines.read_all(source, options.first_line_number))
    lines.require_non_empty("sequencing reads")
    positions = pl.Series(np.arange(len(lines.texts)) % _LINES_PER_RECORD)
    is_expected = (
        ((positions == 0) & lines.texts.str.starts_with("@"))
        | ((positions == 1) & lines.texts.str.contains(SEQUENCE_LINE))
        | ((positions == 2) & lines.texts.str.starts_with("+"))
        | ((positions == 3) & (lines.texts.str.len_bytes() == lines.texts.shift(2).str.len_bytes()))
    )
    is_expected[-1] = is_expected[-1] and positions[-1] == _LINES_PER_RECORD - 1
    lines.reject_lines(
        ~is_expected,
        "is not part of a complete FASTQ record. Write each as four lines: @name, the letters, +, and one "
        "quality score per letter.",
    )
    names, sequences, qualities = (
        lines.texts.gather_every(_LINES_PER_RECORD, offset) for offset in (0, 1, 3)
    )
    # As categories, the scores are kept, but are not mistaken for a second sequence.
    columns = [
        *parse_name_lines(names),
        sequences.alias("sequence"),
        qualities.cast(pl.Categorical).alias("quality"),
    ]
    yield RawBatch(pl.DataFrame(columns), lines.line_numbers[::_LINES_PER_RECORD])


def _drop_blank_lines_between_records(lines: NumberedLines) -> NumberedLines:
    """Keep the two blank lines of a read that was trimmed to nothing."""
    is_name, is_plus = (lines.texts.str.starts_with(character) for character in "@+")
    starts_empty_read = is_name & (lines.texts.shift(-1) == "") & is_plus.shift(-2)
    is_in_empty_read = starts_empty_read.shift(1) | starts_empty_read.shift(3)
    return lines.filter_lines((lines.texts != "") | is_in_empty_read.fill_null(False))


FASTQ = Format("fastq", detect_fastq, read_fastq, is_text=True)
