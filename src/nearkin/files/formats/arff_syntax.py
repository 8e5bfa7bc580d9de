"""The lines of an ARFF file: attribute declarations, and dense or sparse rows."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from nearkin.formatting import quote_value

type DenseRow = list[str | None]
type SparseRow = dict[int, str | None]

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+((?:[0-9]++\s++)?(?:{_QUOTED})(?=\s*+(?:,|$))|[^,]*+)\s*+,")
# An unquoted % starts a comment, unless it ends a value such as 50%.
_BEFORE_COMMENT = re.compile(rf"(?:(?<!\w)(?:{_QUOTED})|\\.|[^%]|(?<=[0-9])%(?=\s*+(?:[,}}]|$)))*+")
_WEIGHT = re.compile(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class AttributeType(Enum):
    NUMERIC = auto()
    NOMINAL = auto()
    STRING = auto()
    DATE = auto()
    RELATIONAL = auto()


_TYPE_BY_KEYWORD = dict.fromkeys(("numeric", "real", "integer"), AttributeType.NUMERIC) | {
    "string": AttributeType.STRING,
    "date": AttributeType.DATE,
    "relational": AttributeType.RELATIONAL,
}


class Attribute(NamedTuple):
    name: str
    type: AttributeType
    sparse_default: str | None = None  # The value in a sparse row that omits the attribute.
    date_format: str | None = None  # In the syntax of Java's SimpleDateFormat.
    children: tuple[Attribute, ...] = ()  # The attributes of a relational attribute's rows.


class MalformedLineError(Exception):
    """Its message completes the sentence "Line N of FILE ..."."""


def strip_comment(line: str) -> str:
    if "%" in line and (match := _BEFORE_COMMENT.match(line)):
        line = match[0]
    return line.strip()


def parse_attributes(lines: Iterator[str], parent_name: str | None = None) -> list[Attribute]:
    """Consume the declarations up to @data or, inside the relational attribute `parent_name`, up to @end."""
    attributes: list[Attribute] = []
    for line in lines:
        keyword = line.split(maxsplit=1)[0].lower()
        if attributes and keyword == ("@data" if parent_name is None else "@end"):
            return attributes
        if keyword.startswith("@relation"):
            continue
        attribute = _parse_attribute(line)
        if attribute.type is AttributeType.RELATIONAL:
            if parent_name is not None:
                raise MalformedLineError(f"declares a relational attribute inside {parent_name!r}")
            attribute = attribute._replace(children=tuple(parse_attributes(lines, attribute.name)))
        attributes.append(attribute)
    return []


def split_weight(line: str) -> tuple[str, float | None]:
    """Separate a row from its instance weight, as in `1,x,{5}`."""
    if line.endswith("}"):
        row, _, weight = line[:-1].rpartition("{")
        if row.endswith((",", "}", " ", "\t")) and _WEIGHT.fullmatch(weight):
            return row.rstrip().removesuffix(",").rstrip(), float(weight)
    return line, None


def parse_row(line: str, attribute_count: int) -> DenseRow | SparseRow:
    if line.startswith("{"):
        return _parse_sparse_row(line, attribute_count)
    cells = _split_cells(line)
    if len(cells) == 1 < attribute_count:  # Separated by whitespace.
        cells = re.findall(rf"{_QUOTED}|\S+", line)
    if len(cells) != attribute_count:
        raise MalformedLineError(f"has {len(cells):,} values for {attribute_count:,} attributes")
    return list(map(_unquote_cell, cells))


def _parse_attribute(line: str) -> Attribute:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        raise MalformedLineError(f"should declare an attribute, but is {quote_value(line)}")
    name, declaration = _unquote_cell(match[1]) or match[1], match[2]
    if declaration.startswith("{"):
        return Attribute(name, AttributeType.NOMINAL, _unquote_cell(_split_braced_cells(declaration)[0]))
    keyword = next(filter(declaration.lower().startswith, _TYPE_BY_KEYWORD), None)
    if keyword is None:
        choices = ", ".join(_TYPE_BY_KEYWORD)
        raise MalformedLineError(
            f"declares the type {quote_value(declaration)}, which is not one of {choices}"
        )
    attribute_type = _TYPE_BY_KEYWORD[keyword]
    if attribute_type is AttributeType.DATE:
        return Attribute(name, attribute_type, date_format=_unquote_cell(declaration[len(keyword) :].strip()))
    return Attribute(name, attribute_type, "0" if attribute_type is AttributeType.NUMERIC else None)


def _parse_sparse_row(line: str, attribute_count: int) -> SparseRow:
    row = {}
    for entry in filter(None, _split_braced_cells(line)):
        index, *value = entry.split(maxsplit=1)
        if not (value and re.fullmatch("[0-9]{1,9}", index) and int(index) < attribute_count):
            raise MalformedLineError(
                f"contains {quote_value(entry)}, which is not an attribute's index and its value"
            )
        row[int(index)] = _unquote_cell(value[0])
    return row


def _split_cells(text: str) -> list[str]:
    return [cell.strip() for cell in _CELL.findall(text + ",")]


def _split_braced_cells(text: str) -> list[str]:
    return _split_cells(text[1:].rpartition("}")[0])


def _unquote_cell(cell: str) -> str | None:
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])
    return None if cell == "?" else cell
