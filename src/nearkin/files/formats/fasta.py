"""FASTA: a line that starts with ">" names a sequence, whose letters are on the following lines."""

import re
from collections.abc import Iterator

import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

FASTA_SUFFIXES = (".fasta", ".fa", ".fna", ".faa", ".ffn", ".fas")
_COMMENT_CHARACTERS = ";#"
SEQUENCE_LINE = r"^[A-Za-z*.\s-]*$"
_HEADER_LINE = r"^.\s*(?<id>\S*)\s*(?<description>.+)?"


def detect_fasta(source: Source) -> bool:
    lines = sample_content_lines(source, 2, _COMMENT_CHARACTERS)
    is_record = len(lines) == 2 and lines[0].startswith(">") and bool(re.fullmatch(r"[A-Za-z*.-]+", lines[1]))
    return is_record or source.suffix in FASTA_SUFFIXES


def read_fasta(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = NumberedLines.from_source(source, options.first_line_number, _COMMENT_CHARACTERS)
    lines.require_non_empty("sequences")
    is_header = lines.texts.str.starts_with(">")
    lines.reject_lines(~is_header[:1], "comes before any name. Start each record with a line such as >name.")
    lines.reject_lines(
        ~is_header & ~lines.texts.str.contains(SEQUENCE_LINE),
        "is neither a >name nor the letters of a sequence. Correct it.",
    )
    fragments = pl.DataFrame({"record": is_header.cum_sum(), "sequence": lines.texts.set(is_header, "")})
    records = fragments.group_by("record", maintain_order=True).agg(pl.col("sequence").str.join())
    header_lines = lines.filter_lines(is_header)
    columns = [*parse_name_lines(header_lines.texts), records["sequence"].str.replace_all(r"\s", "")]
    yield RawBatch(pl.DataFrame(columns), header_lines.line_numbers)


def parse_name_lines(lines: pl.Series) -> list[pl.Series]:
    """Return the column `id` of lines such as ">id description", and `description` if any line has one."""
    ids, descriptions = lines.str.extract_groups(_HEADER_LINE).struct.unnest()
    # As a category, the description can be a target, and is not compared as text beside the sequence.
    return [ids, descriptions.cast(pl.Categorical)] if descriptions.count() else [ids]


FASTA = Format("fasta", detect_fasta, read_fasta, is_text=True)
