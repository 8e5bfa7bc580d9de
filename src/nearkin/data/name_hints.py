"""Hints that a column's name gives about its content. A name never decides alone: the values must agree."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[^\W\d_][^\W\d_A-Z]*|\d+|#")
_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid|identifier|pid)( \d+)?|id .*"
    r"|(user|customer|client|patient|order|item|product|movie|row|record|subject|case|object)id"
)
_ROW_NUMBER = re.compile(r"row ?(names?|num|number|no)|sample (number|no)|unnamed 0( \d)?|index level \d")
_SERIAL = re.compile(r"(.* )?(no|nr|number|#|key|ref|serial)|index|idx|order|row|record|case|obs|sn")
_CODE = re.compile(
    r"(.* )?(zip|zipcode|postcode|postal|plz|(?<!of )code|fips|sku|isbn|ean|upc|phone|telephone)"
)
_AXIS = re.compile(
    r"[a-z]( \d+)?|\d+|(.* )?(time|year|month|week|day|hour|minute|second|step|period|age|rank|size|count)s?"
)
_NO_TRUE_ZERO = re.compile(
    r"(.* )?(year|yr|date|timestamp|temp|temperature|lat|latitude|lon|lng|longitude)( .*)?"
)
_DATE = re.compile(r"(.* )?(date|day|dob|dt|datum|fecha|born|birthdate|birthday|yyyymmdd)( .*)?")
_BIRTH_DATE = re.compile(r"(.* )?(birth\w*|dob|born|geburts\w+|nacimiento|naissance)( .*)?")
_FUTURE_DATE = re.compile(r"(.* )?(due|expir\w+|matur\w+|deadline|until|renewal|retirement)( .*)?")
_DURATION = re.compile(r"(.* )?(duration|elapsed|length|runtime|pace|lap|split|spent|taken)( .*)?")
_COORDINATE = re.compile(r"(.* )?(lat|latitude?|lon|lng|long|longitude?)( .*)?")
_LABEL = re.compile(
    r"(.* )?(version|ver|release|revision|firmware|section|clause|chapter|icd|diag|diagnosis|batch|lot"
    r"|apartment|apt|flat|suite|seat|gate)( (no|nr|number|\d+))?"
)
_AMOUNT = re.compile(
    r"(.* )?(price|cost|amount|count|quantity|sale|income|salary|wage|revenue|profit|budget|gross|worth|cap"
    r"|funding|valuation|population|gdp|follower|subscriber|view|like|vote|review|download|install|visit)s?"
)
_PHYSICAL = re.compile(r"(.* )?(age|temp|temperature|kelvin|conc|concentration|molarity|tenure|term)( .*)?")
_MEASURED = re.compile(r"(.* )?(weight|height|width|length|depth|distance|dose|score|rating|rate|balance)")
_PART_OF_TIME = re.compile(r"(.* )?(year|month|week|day|hour|minute|second)s?")
_CLASS = re.compile(r"(.* )?(class|label|category|type|group|cluster|digit|species|id|code)")
_QUANTITY = re.compile(
    r"(.* )?(price|cost|amount|count|cnt|total|quantity|qty|sales|income|salary|age|days|years|visits)"
    r"|(n|num|number) .*"
)


def suggests_identifier(name: str) -> bool:
    """Match names such as `id`, `PassengerId` or `store_id`."""
    return _matches_name(_IDENTIFIER, name)


def suggests_row_number(name: str) -> bool:
    """Match names such as `row.names`: a counter, even if it restarts within the table."""
    return _matches_name(_ROW_NUMBER, name)


def suggests_serial_number(name: str) -> bool:
    """Match names such as `Invoice No`: an identifier, provided that no value repeats."""
    return _matches_name(_SERIAL, name)


def suggests_code(name: str) -> bool:
    """Match names such as `zip` or `store_id`: digits that are labels, not measurements."""
    return suggests_identifier(name) or _matches_name(_CODE, name)


def suggests_axis(name: str) -> bool:
    """Match names such as `x` or `day`: a measurement that may increase in steps of one."""
    return _matches_name(_AXIS, name)


def suggests_no_true_zero(name: str) -> bool:
    """Match names such as `Year Built` or `latitude`."""
    return _matches_name(_NO_TRUE_ZERO, name)


def suggests_date(name: str) -> bool:
    """Match names such as `order_date` or `DOB`."""
    return _matches_name(_DATE, name)


def suggests_measurement(name: str) -> bool:
    """Match names such as `price` or `month`: a number, even if it is zero-padded."""
    patterns = (_QUANTITY, _PART_OF_TIME, _AMOUNT, _PHYSICAL, _MEASURED, _COORDINATE)
    return any(_matches_name(pattern, name) for pattern in patterns)


def suggests_label(name: str) -> bool:
    """Match names such as `version` or `apartment`: cells that matter as they are written."""
    return suggests_code(name) or _matches_name(_LABEL, name)


def suggests_amount(name: str) -> bool:
    """Match names such as `revenue` or `followers`, under which 5M is five million."""
    return _matches_name(_AMOUNT, name)


def suggests_physical_unit(name: str) -> bool:
    """Match names such as `age` or `concentration`, under which the M of 5M is a unit."""
    return _matches_name(_PHYSICAL, name)


def suggests_coordinate(name: str) -> bool:
    """Match names such as `latitude` or `pickup_lon`."""
    return _matches_name(_COORDINATE, name)


def suggests_duration(name: str) -> bool:
    """Match names such as `duration` or `lap_time`."""
    return _matches_name(_DURATION, name)


def suggests_birth_date(name: str) -> bool:
    """Match names such as `date_of_birth`: dates that are not in the future."""
    return _matches_name(_BIRTH_DATE, name)


def suggests_future_date(name: str) -> bool:
    """Match names such as `due_date` or `maturity`: dates that may be decades ahead."""
    return _matches_name(_FUTURE_DATE, name)


def suggests_class(name: str) -> bool:
    """Match names such as `label` or `Cover_Type`."""
    return _matches_name(_CLASS, name)


def suggests_quantity(name: str) -> bool:
    """Match names such as `SalePrice` or `n_visits`."""
    return _matches_name(_QUANTITY, name)


def get_name_pattern(name: str) -> str:
    """Replace each number in `name` with 0, so that `pixel7` and `pixel12` are equal."""
    return re.sub(r"\d+", "0", name)


def split_name(name: str) -> list[str]:
    """Split `pickup_lat` or `PickupLat` into lowercase words and numbers."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def ends_with_keyword(name: str, keywords: str) -> bool:
    """Return whether the last word of `name` is one of the space-separated `keywords`, or its plural."""
    last_word = "".join([word for word in split_name(name) if not word.isdecimal()][-1:])
    return not {last_word, last_word.removesuffix("s")}.isdisjoint(keywords.split())


def _matches_name(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(_join_words(name)))


@lru_cache(maxsize=1024)
def _join_words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
