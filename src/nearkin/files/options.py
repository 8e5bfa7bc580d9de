"""The options that override what the readers would detect."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from nearkin.errors import InputError

type DecimalSeparator = Literal[".", ","]

_CHARACTER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "none": ""}


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as keyword arguments."""

    format: str | None
    separator: str | None
    quote: str | None
    header: bool | None
    skip: int | None
    encoding: str | None
    sheet: str | int | None
    decimal: DecimalSeparator | None
    dayfirst: bool | None
    missing: Sequence[str] | None
    limit_factor: float
    header_rows: int | None
    keep_rows: bool


@dataclass
class ReadOptions:
    """The validated options of `nearkin.read`, which documents them. None means "detect from the file".

    After validation, `separator` and `quote` are one character, or "" for "none", and `missing` is a tuple.
    """

    format: str | None = None
    separator: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    decimal: DecimalSeparator | None = None
    dayfirst: bool | None = None
    missing: Sequence[str] | None = None
    limit_factor: float = 1
    header_rows: int | None = None
    keep_rows: bool = False

    def __post_init__(self) -> None:
        self.separator = _resolve_character("separator", self.separator)
        self.quote = _resolve_character("quote", self.quote)
        markers = [self.missing] if isinstance(self.missing, str | int | float) else self.missing or ()
        self.missing = tuple(str(marker).strip() for marker in markers)
        if self.separator and self.separator == self.quote:
            raise InputError(f"`separator` and `quote` must differ; got {self.quote!r} for both.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ','; got {self.decimal!r}.")
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(
                f"`header` must be True or False; got {self.header!r}. To ignore lines above the header, "
                "use `skip`."
            )
        if self.header_rows is not None and not (isinstance(self.header_rows, int) and self.header_rows >= 1):
            raise InputError(f"`header_rows` must be an integer >= 1; got {self.header_rows!r}.")
        if self.header_rows and self.header is False:
            raise InputError(f"`header_rows` requires a header; got {self.header_rows} with header=False.")
        if self.skip is not None and not (isinstance(self.skip, int) and self.skip >= 0):
            raise InputError(f"`skip` must be an integer >= 0; got {self.skip!r}.")
        if not (isinstance(self.limit_factor, int | float) and self.limit_factor > 0):
            raise InputError(f"`limit_factor` must be a number > 0; got {self.limit_factor!r}.")
        if self.encoding:
            _check_encoding(self.encoding)

    @property
    def first_line_number(self) -> int:
        """The number of the first line that `skip` leaves, counted from 1."""
        return 1 + (self.skip or 0)


def _resolve_character(parameter: str, value: str | None) -> str | None:
    character = value and _CHARACTER_ALIASES.get(value, value)
    if character and (len(character) > 1 or not character.isascii() or character in "\r\n\0"):
        raise InputError(
            f"`{parameter}` must be one ASCII character, 'tab', 'space' or 'none'; got {value!r}."
        )
    return character


def _check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)  # Rejects codecs that are not text encodings, such as "zip".
        codecs.getincrementaldecoder(encoding)
    except LookupError:
        raise InputError(
            f"`encoding` must be a text encoding, such as utf-8, utf-16 or cp1252; got {encoding!r}."
        ) from None
