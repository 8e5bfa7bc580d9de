"""Parsing of formatted numbers: 2,5 and 1,200.50 and $19,000 and 12% and 125K and 70 kg.

A cell is a body of digits and separators inside an affix, which `affixes` interprets.
"""

import re
from dataclasses import replace
from typing import cast

import polars as pl

from nearkin.data.parsing.affixes import PLACEHOLDER, interpret_affixes
from nearkin.data.parsing.notation import PROBE_SIZE, Notation, ParseContext, ParseResult, try_convert_all

MAX_EXACT_INTEGER = 2**53

_MIN_PHONE_NUMBER = 10**8
_BODY = r"[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?"
_SEXAGESIMAL = (
    r"^(?P<prefix>[-NSEW] ?)?(?P<degrees>[0-9]{1,3}) ?° ?(?P<minutes>[0-5]?[0-9](?:\.[0-9]+)?) ?['\u2032’]"
    r""" ?(?:(?P<seconds>[0-5]?[0-9](?:\.[0-9]+)?) ?(?:["”]|['\u2032]{2}))? ?(?P<suffix>[NSEW])?$"""
)
# These have no subunit in use, so the separator of Rp 15.000 is never a decimal one.
_WHOLE_CURRENCIES = frozenset({"rp", "idr", "₫", "vnd", "₩", "krw"})
_DECIMAL_COMMA = re.compile(r"-?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))")
_AMBIGUOUS_NUMBER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # The separator may be decimal or thousands.


def _build_number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}'’ ][0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?(?:[{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"
    return rf"^(?:[0-9]*|{grouped}|{lakhs})(?:[{decimal}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"


_NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


def parse_plain_numbers(cells: pl.Series, notation: Notation) -> ParseResult | None:
    """Fast path: parse unformatted numbers and missing values. Return None if any cell is neither."""
    if (integers := try_convert_all(cells, lambda batch: batch.cast(pl.Int64, strict=False))) is not None:
        return ParseResult(integers, notation)
    values = try_convert_all(cells, lambda batch: batch.cast(pl.Float64, strict=False))
    if values is None:
        return _parse_decimal_commas(cells, notation)
    if not values.is_finite().all():
        if values.is_infinite().any():
            return None
        values = values.fill_nan(None)
    if not (_may_have_thousands_dots(cells.head(PROBE_SIZE)) and _may_have_thousands_dots(cells)):
        return ParseResult(values, replace(notation, decimal="."))
    if notation.decimal == ",":
        return None
    return ParseResult(values, notation, None if notation.decimal else _find_ambiguous_cell(cells))


def parse_numbers(cells: pl.Series, notation: Notation, context: ParseContext) -> ParseResult:
    """Parse stripped cells as numbers in one notation and one unit."""
    if cells.str.contains(r"[^ -~€£]").any():
        # Normalization converts full-width digits and no-break spaces.
        cells = _convert_sexagesimal_degrees(cells.str.normalize("NFKC"))
    templates = cells.str.replace(_BODY, PLACEHOLDER)
    affixes, notation, ambiguity = interpret_affixes(cells, templates, notation, context)
    bodies = cells
    if templates.null_count() + (templates == PLACEHOLDER).sum() < len(templates):
        bodies = cells.str.extract(_BODY, 0).set(~templates.is_in(list(affixes)).fill_null(False), None)
    digits, decimal, ambiguous_cell = _normalize_separators(bodies, notation.decimal)
    if ambiguous_cell and notation.unit in _WHOLE_CURRENCIES:
        digits, decimal, ambiguous_cell = _normalize_separators(bodies, "," if "." in ambiguous_cell else ".")
    if any(affix.exponent for affix in affixes.values()):
        # The exponent is appended as text, so that 1.1K is exactly 1100.
        suffixes = {
            template: f"e{affix.exponent}" if affix.exponent else "" for template, affix in affixes.items()
        }
        digits = digits + templates.replace_strict(suffixes, default="")
    values = digits.cast(pl.Int64, strict=False)
    if values.null_count() > digits.null_count():
        values = digits.cast(pl.Float64, strict=False)
        values = values.set(values.is_infinite().fill_null(False), None)
    if negative_templates := [template for template, affix in affixes.items() if affix.is_negative]:
        values = (-values).zip_with(templates.is_in(negative_templates).fill_null(False), values)
    if notation.unit == "%" and PLACEHOLDER not in affixes:  # Zero needs no percent sign.
        values = values.set(((cells == "0") & values.is_null()).fill_null(False), 0)
    return ParseResult(values, replace(notation, decimal=decimal), ambiguous_cell, ambiguity)


def are_digit_codes(cells: pl.Series, values: pl.Series) -> bool:
    """Return whether parsing `cells` as `values` loses a leading zero or plus sign, or trailing digits."""
    max_magnitude = compute_max_magnitude(values)
    if values.dtype == pl.Float64:
        return max_magnitude >= MAX_EXACT_INTEGER and not cells.str.contains("[.,eE]").any()
    if max_magnitude > MAX_EXACT_INTEGER:
        return True
    if max_magnitude >= _MIN_PHONE_NUMBER and (cells.str.starts_with("+") | values.is_null()).all():
        return True
    return (cells.str.starts_with("0") & (values > 0)).any()


def compute_max_magnitude(values: pl.Series) -> float:
    """Return the largest absolute value, or 0 if all are null."""
    return max(abs(cast(float, extreme or 0)) for extreme in (values.min(), values.max()))


def _parse_decimal_commas(cells: pl.Series, notation: Notation) -> ParseResult | None:
    if not any(map(_DECIMAL_COMMA.fullmatch, cells.head(PROBE_SIZE).drop_nulls().to_list())):
        return None
    values = try_convert_all(
        cells, lambda batch: batch.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    )
    if values is None or not values.is_finite().all() or cells.str.contains(".", literal=True).any():
        return None
    return ParseResult(values, replace(notation, decimal=","))


def _may_have_thousands_dots(cells: pl.Series) -> bool:
    return (cells.str.contains(_AMBIGUOUS_NUMBER) | ~cells.str.contains(r"\.[0-9]")).all()


def _find_ambiguous_cell(cells: pl.Series) -> str | None:
    return cast(str | None, cells.filter(cells.str.contains(_AMBIGUOUS_NUMBER)).min())


def _normalize_separators(
    bodies: pl.Series, known_decimal: str | None
) -> tuple[pl.Series, str | None, str | None]:
    """Rewrite `bodies` as plain numbers, under the decimal separator that fits more of them.

    Also return that separator if it is determined, and otherwise an ambiguous cell, if there is one.
    """
    is_valid = {separator: bodies.str.contains(pattern) for separator, pattern in _NUMBER_PATTERNS.items()}
    dot_margin = int(is_valid["."].sum()) - int(is_valid[","].sum())
    decimal = known_decimal if dot_margin == 0 else "." if dot_margin > 0 else ","
    ambiguous_cell = None if decimal else _find_ambiguous_cell(bodies)
    invalid_mask = ~is_valid[decimal or "."].fill_null(True)
    if decimal and invalid_mask.sum() * 20 > len(bodies):  # Too many for typing errors: both are in use.
        unified = bodies.str.replace(r"^([0-9]+)[.,]([0-9]+)$", f"${{1}}{decimal}${{2}}")
        bodies = unified.zip_with(invalid_mask, bodies)
        invalid_mask = ~bodies.str.contains(_NUMBER_PATTERNS[decimal]).fill_null(True)
    bodies = bodies.set(invalid_mask, None)
    for thousands in ("." if decimal == "," else ",") + "'’ ":
        if bodies.str.contains(thousands, literal=True).any():
            bodies = bodies.str.replace_all(thousands, "", literal=True)
    return bodies.str.replace(",", ".", literal=True) if decimal == "," else bodies, decimal, ambiguous_cell


def _convert_sexagesimal_degrees(cells: pl.Series) -> pl.Series:
    """Rewrite a cell such as 33°54'S as 33.9°S."""
    if not cells.str.contains("° ?[0-9]").any():
        return cells
    degrees, minutes, seconds = (
        pl.col(field).cast(pl.Float64) for field in ("degrees", "minutes", "seconds")
    )
    decimal_degrees = (degrees + minutes / 60 + seconds.fill_null(0) / 3600).round(10)
    text = pl.concat_str(
        pl.col("prefix").fill_null(""), decimal_degrees, pl.lit("°"), pl.col("suffix").fill_null("")
    )
    fields = cells.str.extract_groups(_SEXAGESIMAL).struct.unnest()
    return fields.select(text.fill_null(cells).alias("")).to_series()
