"""What fastexcel does not report about a workbook: its decoded size, merged cells and number formats."""

import io
import re
import zipfile
from collections import Counter
from functools import cached_property
from typing import NamedTuple
lazy from xml.etree import ElementTree

from nearkin.files.limits import CELL_BYTES, Limits

_REFERENCE = rb"([A-Z]{1,3})([0-9]{1,9})"
_NON_EMPTY_CELL = re.compile(rb'c r="%b"[^>/]*><[^/]' % _REFERENCE)
_DECLARED_LAST_CELL = re.compile(rb'dimension ref="(?:[A-Z]+[0-9]+:)?%b"' % _REFERENCE)
_MERGED_RANGE = re.compile(rb'mergeCell ref="%b:[A-Z]+([0-9]{1,9})"' % _REFERENCE)
_ROW_START = re.compile(rb'row r="([0-9]{1,9})"')
_SHARED_STRING_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si ?/>")
_SHARED_STRING_INDEX = re.compile(rb"""t=["']s["'][^<>]*>\s*<(?:\w+:)?v>([0-9]{1,9})""")
_ERROR_CELL_TYPE = re.compile(rb'(<(?:\w+:)?c\s[^<>]*)t="e"')
_DURATION_FORMAT = re.compile(rb'(?i)numFmtId="46"|\[(?:h+|m+|s+)\]')
_MIN_XML_BYTES_PER_STRING_CELL = len('<c t="s"><v>0</v></c>')
_SHEET_CELL_BYTES = 2 * CELL_BYTES  # A sheet is loaded as strings and as numbers.


class CellRange(NamedTuple):
    """The first column of a range, and its rows. Indices count from 0."""

    column: int
    first_row: int
    last_row: int


class XlsxPackage:
    """The zip archive of a workbook. For .ods and .xlsb, only its decompressed size is checked."""

    def __init__(self, content: bytes, limits: Limits) -> None:
        self._archive, self._limits = zipfile.ZipFile(io.BytesIO(content)), limits
        limits.check_decoded_size(sum(member.file_size for member in self._archive.infolist()))
        self._member_names = {name.lower(): name for name in self._archive.namelist()}
        self.is_xlsx = "xl/workbook.xml" in self._member_names

    def has_duration_format(self) -> bool:
        return bool(_DURATION_FORMAT.search(self._read_member("xl/styles.xml")))

    def inspect_sheet(self, sheet_name: str) -> list[CellRange]:
        """Check the sheet's decoded size, and return its merged ranges."""
        xml = self._read_member(self._sheet_members.get(sheet_name, ""))
        self._check_area(xml)
        self._check_shared_strings(xml)
        return [
            CellRange(_parse_column_number(column) - 1, int(first_row) - 1, int(last_row) - 1)
            for column, first_row, last_row in _MERGED_RANGE.findall(xml, xml.rfind(b"sheetData"))
        ]

    def convert_errors_to_text(self, sheet_name: str) -> bytes | None:
        """Return the workbook with the sheet's error cells as text, or None if it has none.

        fastexcel rejects a sheet with an error that it does not know, such as #SPILL!.
        """
        sheet_member = self._sheet_members.get(sheet_name, "")
        xml, error_count = _ERROR_CELL_TYPE.subn(rb'\1t="str"', self._read_member(sheet_member))
        if not error_count:
            return None
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for key, name in self._member_names.items():
                archive.writestr(name, xml if key == sheet_member.lower() else self._archive.read(name))
        return content.getvalue()

    def _read_member(self, name: str) -> bytes:
        return (
            self._archive.read(self._member_names[name.lower()])
            if name.lower() in self._member_names
            else b""
        )

    @cached_property
    def _sheet_members(self) -> dict[str, str]:
        """The archive member of each sheet, by the sheet's name."""
        if not self.is_xlsx:
            return {}
        relationships = ElementTree.fromstring(self._read_member("xl/_rels/workbook.xml.rels"))
        targets = {element.get("Id"): element.get("Target", "") for element in relationships}
        return {
            sheet.attrib["name"]: "xl/" + targets.get(value, "").removeprefix("/").removeprefix("xl/")
            for sheet in ElementTree.fromstring(self._read_member("xl/workbook.xml")).iterfind(".//{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }

    @cached_property
    def _shared_string_sizes(self) -> list[int]:
        """Upper bounds, which include the markup."""
        return list(map(len, _SHARED_STRING_END.split(self._read_member("xl/sharedStrings.xml"))))

    def _check_area(self, xml: bytes) -> None:
        """A sheet is loaded as a dense rectangle, so one distant cell can need gigabytes."""
        declared, last_row = (
            _DECLARED_LAST_CELL.search(xml, 0, 4096),
            _ROW_START.match(xml, xml.rfind(b'row r="')),
        )
        is_accurate = declared and last_row and int(last_row[1]) <= int(declared[2])
        declared_size = _compute_area([(declared[1], declared[2])] if declared else []) * _SHEET_CELL_BYTES
        # The declared range includes cells that have only a style, so a large one is not conclusive.
        if is_accurate and declared_size <= self._limits.max_decoded_bytes:
            return
        self._limits.check_decoded_size(
            _compute_area(_NON_EMPTY_CELL.findall(xml)) * _SHEET_CELL_BYTES,
            "Delete any stray cells far from the table (Ctrl+End finds the last).",
        )

    def _check_shared_strings(self, xml: bytes) -> None:
        """Each cell gets its own copy of a shared string."""
        sizes = self._shared_string_sizes
        if max(sizes) * (len(xml) // _MIN_XML_BYTES_PER_STRING_CELL) > self._limits.max_decoded_bytes:
            counts = Counter(map(int, _SHARED_STRING_INDEX.findall(xml)))
            self._limits.check_decoded_size(sum(size * counts[index] for index, size in enumerate(sizes)))


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _compute_area(references: list[tuple[bytes, bytes]]) -> int:
    """Return the area from A1 that covers `references`, which are pairs such as (b"AB", b"12")."""
    width = max(map(_parse_column_number, {column for column, _ in references}), default=0)
    return width * max(map(int, {row for _, row in references}), default=0)
