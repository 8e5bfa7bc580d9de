"""The text around a number's digits: sign, currency, magnitude, unit and limit.

A cell's template is the cell with its digits replaced by a placeholder, as in "$0K". A column has few
templates, so each is interpreted once.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import polars as pl

from nearkin.data.name_hints import (
    suggests_amount,
    suggests_coordinate,
    suggests_label,
    suggests_physical_unit,
)
from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.data.parsing.notation import Notation, ParseContext
from nearkin.formatting import quote_value

PLACEHOLDER = "0"
# Each of these is also a unit or part of a code, so it multiplies only if `Notation.magnitudes` lists it.
MAGNITUDE_LETTERS = {"K": 3, "M": 6, "m": 6, "MM": 6, "Cr": 7, "cr": 7, "B": 9, "b": 9, "T": 12}
OPPOSITE_SUFFIXES = {"n": "s", "s": "n", "e": "w", "w": "e", "cr": "dr", "dr": "cr"}

_MAGNITUDE_WORDS = {
    **dict.fromkeys(("k", "thousand"), 3),
    **dict.fromkeys(("lakh", "lac"), 5),
    **dict.fromkeys(("million", "mn", "mln", "mio"), 6),
    "crore": 7,
    **dict.fromkeys(("billion", "bn", "bln", "mrd"), 9),
    "trillion": 12,
}
_UPPERCASE_LETTERS = ("K", "M", "B", "T")
_COMPASS_LETTERS = {"north": "n", "south": "s", "east": "e", "west": "w"}
_CURRENCY = (
    r"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[£¥฿\u20a0-\u20c0]|Rs\.?|Rp\.?|kr\.?|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|NZD"
    r"|CNY|RMB|HKD|SGD|KRW|IDR|MYR|THB|VND|AED|BRL|MXN|NGN|ZAR|SEK|NOK|DKK|PLN|CZK|HUF|RUB"
)
_MAGNITUDE = "|".join([*MAGNITUDE_LETTERS, "k", f"(?i:(?:{'|'.join(_MAGNITUDE_WORDS.keys() - {'k'})})s?)"])
_TEMPLATE = re.compile(
    r"(?P<limit>[<>≤≥]=?)? ?(?P<open>\()?(?P<sign>[-+−–])? ?"
    rf"(?:(?P<currency>{_CURRENCY})|(?P<compass>[NSEW]))? ?(?P<inner_sign>[-−–(])? ?{PLACEHOLDER}"
    rf"(?: ?(?P<magnitude>{_MAGNITUDE})\b)?(?P<plus>\+)? ?"
    rf"(?P<unit>%|{_CURRENCY}|°? ?[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,4}})?[23]?\.?|°)?"
    r"(?P<close>\))?(?P<trailing_sign>-)?"
)
# Unless the numbers vary widely, a capitalized word with no space, as in 1Fam or 2Story, is no unit.
_CODE_TEMPLATE, _MAX_CODE_COUNT = re.compile(rf"{PLACEHOLDER}[A-Z][a-z]{{2,}}"), 12
_MAX_TEMPLATES = 1000
_LARGE_NUMBER_DIGITS = 5


class Affix(NamedTuple):
    is_negative: bool
    exponent: int
    unit: str
    magnitude: str  # As written, or "".
    is_limit: bool


class ColumnAffixes(NamedTuple):
    """The valid affixes of a column by template, the notation that they show, and any open ambiguity."""

    by_template: dict[str, Affix]
    notation: Notation
    ambiguity: ParsingDecision | None


def interpret_affixes(
    cells: pl.Series, templates: pl.Series, notation: Notation, context: ParseContext
) -> ColumnAffixes:
    """Interpret the `templates` of `cells` in one notation and one unit. Among kilograms, 5 lb is invalid."""
    frequent = templates.drop_nulls().value_counts().sort("count", "", descending=True).head(_MAX_TEMPLATES)
    counts: dict[str, int] = dict(frequent.rows())
    matches = {template: match for template in counts if (match := _TEMPLATE.fullmatch(template))}
    if f"{PLACEHOLDER}+" in counts:  # Among 1+ and 2+, a 2- is a grade and not a debit.
        matches.pop(f"{PLACEHOLDER}-", None)
    coded = [template for template in matches if _CODE_TEMPLATE.fullmatch(template)]
    if coded and context.is_detecting and not notation.unit and cells.n_unique() <= _MAX_CODE_COUNT:
        matches = {t: match for t, match in matches.items() if t not in coded or match["magnitude"]}
    if notation.negative_suffix is None and (notation.unit in (None, "°") or is_currency(notation.unit)):
        notation = replace(notation, negative_suffix=_infer_negative_suffix(cells, matches, context))
    ambiguity = None
    if notation.magnitudes is None and context.is_detecting:
        candidates = _build_affixes(matches, replace(notation, magnitudes=tuple(MAGNITUDE_LETTERS)), context)
        if scaled_templates := [template for template, affix in candidates.items() if affix.magnitude]:
            scaled_cells = cells.filter(templates.is_in(scaled_templates))
            bare_cells = cells.filter(templates == PLACEHOLDER)
            letters = _infer_magnitudes(context.name, candidates, counts, scaled_cells, bare_cells)
            notation = replace(notation, magnitudes=letters or ())
            ambiguity = _describe_ambiguous_letter(context.name, scaled_cells) if letters is None else None
    affixes = _build_affixes(matches, notation, context)
    unit_counts: Counter[str] = Counter()
    for template, affix in affixes.items():
        unit_counts[affix.unit] += counts[template]
    unit = notation.unit or next((unit for unit, _ in unit_counts.most_common() if unit), "")
    if not notation.unit and unit_counts[unit] < unit_counts[""] and not is_currency(unit):
        unit = ""
    # A bare 12 among percentages may be 12% or 1200%.
    allowed_units = {unit} if unit == "%" and unit_counts["%"] else {unit, ""}
    if unit.isalpha() and not is_currency(unit):  # Beside 800m, 5k is not 5,000 of that unit.
        affixes = {template: affix for template, affix in affixes.items() if affix.unit or not affix.exponent}
    affixes = {template: affix for template, affix in affixes.items() if affix.unit in allowed_units}
    if any(affix.is_limit for affix in affixes.values()):
        notation = replace(notation, has_limits=True)
    return ColumnAffixes(affixes, replace(notation, unit=unit or None), ambiguity)


def is_currency(unit: str | None) -> bool:
    return bool(unit and re.fullmatch(_CURRENCY, unit, re.IGNORECASE))


def normalize_unit(text: str) -> str:
    """Return the form in which `Notation.unit` stores a unit.

    >>> normalize_unit("Years"), normalize_unit("° C")
    ('year', '°c')
    """
    unit = text.replace(" ", "").rstrip(".")
    return (unit.removesuffix("s") if len(unit) > 3 else unit).lower()


def _get_sign_suffix(match: re.Match[str]) -> str | None:
    """Return the template's compass letter, "cr" or "dr"."""
    word = normalize_unit(match["compass"] or (match["magnitude"] or "") + (match["unit"] or "")).lstrip("°")
    word = _COMPASS_LETTERS.get(word, word)
    return word if word in OPPOSITE_SUFFIXES else None


def _infer_negative_suffix(
    cells: pl.Series, matches: Mapping[str, re.Match[str]], context: ParseContext
) -> str | None:
    templates = [template for template, match in matches.items() if _get_sign_suffix(match)]
    suffixes = {_get_sign_suffix(matches[template]) for template in templates}
    if "dr" in suffixes:
        return "dr"
    if any("CR" in template for template in templates):  # "Cr" alone may be crore.
        # A statement that marks only its credits leaves the debits bare.
        return "cr" if context.is_detecting and len(templates) < len(matches) else "dr"
    for negative in "sw":
        axis = {negative, OPPOSITE_SUFFIXES[negative]}
        if suffixes and suffixes <= axis:
            # Without this evidence, 70 W is watts, and 12N and 12S are codes.
            is_compass = suggests_coordinate(context.name) or any("°" in template for template in templates)
            has_both = context.is_detecting and suffixes == axis and cells.str.contains("[.,]").any()
            return negative if is_compass or has_both else None
    return None


def _infer_magnitudes(
    name: str,
    affixes: Mapping[str, Affix],
    counts: Mapping[str, int],
    scaled_cells: pl.Series,
    bare_cells: pl.Series,
) -> tuple[str, ...] | None:
    """Return the letters that multiply in this column: none if they are units, and None if undecidable."""
    scaled = {template: affix for template, affix in affixes.items() if affix.magnitude}
    magnitudes = {affix.magnitude for affix in scaled.values()}
    has_currency = any(is_currency(affix.unit) for affix in affixes.values())
    if has_currency or magnitudes - {"k", *MAGNITUDE_LETTERS}:
        return tuple(MAGNITUDE_LETTERS)
    own_units = {"", *(affix.unit for affix in scaled.values())}
    other_unit_count = sum(
        counts[template] for template, affix in affixes.items() if affix.unit not in own_units
    )
    if 20 * other_unit_count > len(scaled_cells):  # Beside 31F, 25M is not 25 million.
        return ()
    if suggests_label(name):
        return None
    if suggests_amount(name):
        return tuple(MAGNITUDE_LETTERS)
    is_uppercase = magnitudes <= {"k", *_UPPERCASE_LETTERS}
    exponents = {affix.exponent for affix in scaled.values()}
    # A fraction or three digits show a rounded amount. Codes such as 12B and 4K have neither.
    are_rounded = scaled_cells.str.contains("[0-9][.,][0-9]|[0-9]{3}").any()
    if magnitudes == {"k"} or len(exponents) > 1:
        return _UPPERCASE_LETTERS if is_uppercase and ("k" in magnitudes or are_rounded) else None
    whole_parts = bare_cells.str.replace("[.,][0-9]{1,2}$", "")
    bare_digit_count = cast(int, whole_parts.str.count_matches("[0-9]").max() or 0)
    is_spaced = all(f"{PLACEHOLDER} " in template for template in scaled)
    is_physical = suggests_physical_unit(name)
    if not is_uppercase:  # Usually meters.
        is_minority = len(bare_cells) > len(scaled_cells)
        return None if bare_digit_count >= _LARGE_NUMBER_DIGITS or (is_physical and is_minority) else ()
    if bare_digit_count >= _LARGE_NUMBER_DIGITS and not is_physical:
        return _UPPERCASE_LETTERS
    if is_spaced or is_physical:
        return () if len(scaled_cells) > len(bare_cells) else None
    if magnitudes == {"K"}:  # Kelvin is written after a space.
        return _UPPERCASE_LETTERS if bare_digit_count not in (1, 2) else None
    return () if are_rounded and not len(bare_cells) else None


def _describe_ambiguous_letter(name: str, scaled_cells: pl.Series) -> ParsingDecision:
    description = (
        f"the cells stay text, because the suffix of {quote_value(scaled_cells.min())} may be a magnitude, "
        "a unit or part of a code"
    )
    return ParsingDecision(name, "magnitude", description, ("magnitudes", "ratio"))


def _build_affixes(
    matches: Mapping[str, re.Match[str]], notation: Notation, context: ParseContext
) -> dict[str, Affix]:
    return {
        template: affix
        for template, match in matches.items()
        if (affix := _build_affix(match, notation, context))
    }


def _build_affix(match: re.Match[str], notation: Notation, context: ParseContext) -> Affix | None:
    is_limit = bool(match["limit"] or match["plus"])
    if bool(match["open"] or match["inner_sign"] == "(") != bool(match["close"]):
        return None
    if is_limit and notation.has_limits is False:
        return None
    is_negative = bool(
        match["close"] or match["inner_sign"] or match["trailing_sign"] or match["sign"] not in (None, "+")
    )
    currency, magnitude, suffix = (match[group] or "" for group in ("currency", "magnitude", "unit"))
    if negative_suffix := notation.negative_suffix:
        sign_suffix = _get_sign_suffix(match)
        if sign_suffix in (negative_suffix, OPPOSITE_SUFFIXES[negative_suffix]) or suffix == "°":
            is_negative = is_negative or sign_suffix == negative_suffix
            return Affix(is_negative, 0, normalize_unit(currency), "", is_limit)
    if match["compass"] or suffix.rstrip(".") in ("st", "nd", "rd", "th"):
        return None
    if magnitude and normalize_unit(currency + magnitude + suffix) == notation.unit:
        magnitude, suffix = "", magnitude + suffix
    elif magnitude in MAGNITUDE_LETTERS and magnitude not in _get_magnitudes(
        notation, currency, context.name
    ):
        if not context.is_detecting:  # The fit gave no evidence of what the letter means.
            return None
        magnitude, suffix = "", magnitude + suffix
    unit = normalize_unit(currency + suffix)
    exponent = MAGNITUDE_LETTERS.get(magnitude) or _MAGNITUDE_WORDS.get(
        magnitude.lower().removesuffix("s"), 0
    )
    return Affix(is_negative, exponent - 2 * (unit == "%"), unit, magnitude, is_limit)


def _get_magnitudes(notation: Notation, currency: str, name: str) -> tuple[str, ...]:
    """Return the letters that multiply. If the fit had none, one cell alone must give the evidence."""
    if notation.magnitudes is not None:
        return notation.magnitudes
    if currency or is_currency(notation.unit) or suggests_amount(name):
        return tuple(MAGNITUDE_LETTERS)
    return () if suggests_physical_unit(name) else ("K",)
