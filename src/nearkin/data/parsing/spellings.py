"""Numerals that are labels: parsing would merge the versions 1.1 and 1.10, or the codes 12E3 and 120E2."""

import re
from collections.abc import Collection

import polars as pl

from nearkin.data.name_hints import suggests_label, suggests_measurement
from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.formatting import format_list

_MAX_LABELS = 30
_MAX_VERSIONS = 100
_PROBE_SIZE = 512
_EXPONENT_CODE = re.compile(r"[0-9]+[eE][0-9]+")
_VERSION = re.compile(r"[0-9]+(\.(0|[1-9][0-9]?))?")  # Unlike a price, a version is never 2.05.


def may_be_labels(name: str, cells: Collection[str]) -> bool:
    """Return False if the name, or some of a column's `cells`, show that its decimal numerals are quantities.

    >>> may_be_labels("x", ["1.1", "1.2"]), may_be_labels("price", ["1.1", "1.2"])
    (True, False)
    """
    if suggests_label(name):
        return True
    numerals = {cell for cell in map(str.strip, cells) if cell[-1:].isdigit()}
    if suggests_measurement(name) or any("," in numeral for numeral in numerals):
        return False
    if len(numerals) <= _MAX_LABELS or all(map(_EXPONENT_CODE.fullmatch, numerals)):
        return True
    return len(numerals) <= _MAX_VERSIONS and all(map(_VERSION.fullmatch, numerals))


def find_label_evidence(
    name: str, cells: pl.Series, numbers: pl.Series, is_forced: bool
) -> ParsingDecision | None:
    """Return why `cells`, which parse as the floats `numbers`, must stay as written, or None.

    With `is_forced`, any two spellings of one number are a reason, even in a column of quantities.
    """
    if not is_forced:
        first_cells = cells.head(_PROBE_SIZE).drop_nulls().to_list()
        if not may_be_labels(name, first_cells):
            return None
        # Two decimals are one number only if one has a redundant zero. This test is cheaper than grouping.
        are_decimals = not suggests_label(name) and any("." in cell for cell in first_cells)
        if are_decimals and len(cells) > _PROBE_SIZE and not _has_redundant_zero(cells):
            return None
    first_rows = cells.arg_unique()
    spellings = pl.DataFrame({"cell": cells.gather(first_rows), "number": numbers.gather(first_rows)})
    spellings = spellings.drop_nulls().with_columns(pl.col("cell").str.strip_chars()).unique().sort("cell")
    if not is_forced and not may_be_labels(name, spellings["cell"].to_list()):
        return None
    if not (is_forced or suggests_label(name)):  # Programs write 5 and 5.0, or 1000 and 1e3, for one number.
        has_only_exponents = spellings["cell"].str.contains("[eE]").all()
        spellings = spellings.filter(has_only_exponents | pl.col("cell").str.contains(r"^[0-9]+\.[0-9]+$"))
    if merged := find_merged_spellings(spellings["cell"], spellings["number"]):
        cause = f"{format_list(merged)} would be one number"
    elif suggests_label(name) and len(
        altered := spellings["cell"].filter(spellings["cell"].str.contains(r"\.[0-9]+0$|^[0-9]+[eE][0-9]+$"))
    ):
        cause = f"the name indicates labels, and {format_list(altered[:1])} would lose its spelling"
    else:
        return None
    return ParsingDecision(name, "spellings", f"the cells stay text, because {cause}", ("merge-spellings",))


def _has_redundant_zero(cells: pl.Series) -> bool:
    lengths = cells.str.len_bytes()
    if lengths.min() == lengths.max():  # The zero would make one spelling longer than the other.
        return False
    return not cells.filter(cells.str.ends_with("0")).str.ends_with(".0").all()


def find_merged_spellings(cells: pl.Series, numbers: pl.Series) -> list[str]:
    """Return the spellings of the smallest number that has several."""
    pairs = pl.DataFrame({"cell": cells, "number": numbers}).drop_nulls().unique()
    merged = pairs.filter(pl.col("number").is_duplicated())
    return merged.filter(pl.col("number") == pl.col("number").min())["cell"].sort().to_list()
