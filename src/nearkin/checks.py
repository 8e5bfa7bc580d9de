"""Parsing and validation of options, so that each kind of mistake gets one kind of message."""

from collections.abc import Collection
from contextlib import suppress
from numbers import Integral
from typing import SupportsInt, cast

from nearkin.errors import InputError

_CONSTANTS = {"none": None, "true": True, "false": False}


def is_integer_at_least(value: object, minimum: int) -> bool:
    """Whether `value` is an integer of at least `minimum`. True and False are not integers here."""
    return not isinstance(value, bool) and isinstance(value, int | Integral) and int(value) >= minimum


def check_integer(value: object, minimum: int, option: str) -> int:
    """Return `value` as an int, or raise an error that names `option`."""
    if type(value) is int and value >= minimum:  # A single query has no time for the abstract classes.
        return value
    if not is_integer_at_least(value, minimum):
        raise InputError(f"{option} must be a whole number of at least {minimum}; got {value!r}.")
    return int(cast(SupportsInt, value))


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"There is no {option} {value!r}. Choose from {', '.join(choices)}.")


def parse_option_value(text: str) -> int | float | bool | str | None:
    """Return the number, boolean or None that `text` spells, or else `text`."""
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return _CONSTANTS.get(text.lower(), text)
