"""Ordinal scales that are common knowledge: sequences of words, and numeric ranges."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from nearkin.data.parsing.notation import fold_text

# Each scale runs from low to high. Words joined by | have the same rank.
_SCALES = (
    "none|no, very low|vlow|minimal, low|lo, medium low, medium|med|mid|middle|moderate|normal|average, "
    "medium high, high|hi, very high|vhigh, extreme|critical|urgent",
    "very small|extra small|tiny, small|little, medium|med|mid, large|big, very large|extra large|huge",
    "xxs, xs, s, m, l, xl, xxl|2xl, xxxl|3xl",
    "terrible|very bad|very poor, bad|poor, below average, fair, average|ok|okay|neutral|satisfactory, "
    "above average, good, very good, great, excellent, outstanding",
    "none|absent|no|normal, minimal|trace, mild|slight|minor, moderate, severe|serious|major, "
    "very severe|critical, fatal",
    "strongly disagree, disagree, somewhat disagree|slightly disagree, "
    "neutral|undecided|neither agree nor disagree, somewhat agree|slightly agree, agree, strongly agree",
    "very dissatisfied|very unsatisfied, dissatisfied|unsatisfied, somewhat dissatisfied, neutral, "
    "somewhat satisfied, satisfied, very satisfied",
    "very unlikely, unlikely, neutral, likely, very likely",
    "very negative, negative, neutral, positive, very positive",
    "never, rarely|seldom, occasionally, sometimes, often|frequently, usually|very often, always",
    "never, yearly|annually, quarterly, monthly, weekly, daily, hourly",
    "freezing, cold, cool, mild, warm, hot",
    "very short, short, medium|average, long|tall, very long|very tall",
    "very slow, slow, medium|moderate|normal, fast, very fast",
    "very weak|very light, weak|light, medium|moderate, strong|heavy, very strong|very heavy",
    "very easy, easy, medium|moderate|normal, hard|difficult, very hard|very difficult",
    "beginner|novice, intermediate, advanced, expert",
    "intern, entry, junior, mid|middle, senior, lead, principal",
    "infant|baby, child, teen|teenager|youth, young|young adult, adult|middle aged, old|senior|elderly",
    "underweight, normal|healthy, overweight, obese",
    "none, primary|elementary, middle school, secondary|high school, some college, associate, "
    "tertiary|college|bachelor|bachelors|bachelor's, master|masters|master's, phd|doctorate",
    "bronze, silver, gold, platinum, diamond",
    "first, second, third, fourth, fifth, sixth",
    "one, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve",
    "i, ii, iii, iv, v, vi",
)
_WORD_RANKS = [
    {word: rank for rank, words in enumerate(scale.split(", ")) for word in words.split("|")}
    for scale in _SCALES
]
_NUMBER = r"[$€£]?(-?\d[\d,]*(?:\.\d+)?)\s?(k\b)?"
_UNIT = r"\s?(?:%|[a-z]+)?"
_BELOW = re.compile(rf"(?:<=?|≤|under|below|less than|up to)\s?{_NUMBER}{_UNIT}")
_ABOVE = re.compile(rf"(?:>=?|≥|over|above|more than)\s?{_NUMBER}{_UNIT}")
_OR_MORE = re.compile(rf"{_NUMBER}{_UNIT}\s?(?:\+|(?:or |and )?(?:more|over|above|older)){_UNIT}")
_BETWEEN = re.compile(rf"[\[(]?{_NUMBER}\s?(?:-|–|to|, |<=?\s?[a-z]\s?<=?)\s?{_NUMBER}{_UNIT}[\])]?")
_SINGLE = re.compile(rf"{_NUMBER}(?:st|nd|rd|th| [a-z]+)?")
# Words after a number that are not units. Labels in several units are not ordered: 6 months < 1 year.
_NON_UNITS = {"k", "to", "or", "and", "more", "over", "st", "nd", "rd", "th"}
_MAX_LEVELS = 50


def find_known_order(labels: Sequence[str]) -> tuple[str, ...] | None:
    """Sort `labels` from low to high if all are on one known scale. Otherwise return None.

    >>> find_known_order(["High", "low", "Medium"]), find_known_order(["65+", "under 18", "18-64"])
    (('low', 'Medium', 'High'), ('under 18', '18-64', '65+'))
    """
    if len(labels) > _MAX_LEVELS:
        return None
    words = {label: _normalize_word(label) for label in labels}
    for ranks in _WORD_RANKS:
        if all(word in ranks for word in words.values()):
            return tuple(sorted(labels, key=lambda label: (ranks[words[label]], label)))
    ranges = sorted((bounds, label) for label in labels if (bounds := _parse_range(fold_text(label))))
    if (
        len(ranges) < len(labels)
        or _has_several_units(labels)
        or all(label.replace(".", "", 1).isdigit() for label in labels)
    ):
        return None
    are_disjoint = all(lower[1] <= upper[0] for (lower, _), (upper, _) in pairwise(ranges))
    return tuple(label for _, label in ranges) if are_disjoint else None


def find_scale_positions(labels: Sequence[str]) -> list[float] | None:
    """Return the position of each label on a known scale that has them all, or None.

    >>> find_scale_positions(["S", "M", "XL"])
    [2, 3, 5]
    """
    words = list(map(_normalize_word, labels))
    for ranks in _WORD_RANKS:
        if all(word in ranks for word in words):
            return [ranks[word] for word in words]
    ranges = [bounds for label in labels if (bounds := _parse_range(fold_text(label)))]
    if len(ranges) < len(labels) or _has_several_units(labels):
        return None
    return [
        high if low == -math.inf else low if high == math.inf else (low + high) / 2 for low, high in ranges
    ]


def _normalize_word(label: str) -> str:
    return re.sub("[_-]", " ", fold_text(label))


def _has_several_units(labels: Sequence[str]) -> bool:
    units = {unit for label in labels for unit in re.findall(r"\d\+?\s?([a-z]+?)s?\b", fold_text(label))}
    return len(units - _NON_UNITS) > 1


def _parse_range(label: str) -> tuple[float, float] | None:
    if match := _BELOW.fullmatch(label):
        return -math.inf, _parse_bound(*match.groups())
    if match := _ABOVE.fullmatch(label) or _OR_MORE.fullmatch(label):
        return _parse_bound(*match.groups()), math.inf
    if match := _BETWEEN.fullmatch(label):
        low, high = _parse_bound(match[1], match[2] or match[4]), _parse_bound(match[3], match[4])
        return (low, high) if low <= high else None
    if match := _SINGLE.fullmatch(label):
        value = _parse_bound(*match.groups())
        return value, value
    return None


def _parse_bound(digits: str, thousands_suffix: str | None) -> float:
    return float(digits.replace(",", "")) * (1000 if thousands_suffix else 1)
