"""Headers of several rows: group headings above the names, and units or further headings below them."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from nearkin.files.layout.grid import Row
from nearkin.files.layout.header import WORD_SCORE, is_quantity, is_word, is_year, score_cell

_MAX_HEADER_ROWS = 5
_SAMPLE_SIZE = 60  # Rows, and columns.
_MIN_DISTINCT_WORDS = 4  # One record does not spell a missing value in this many ways.
_PLACEHOLDER = re.compile(r"(?i):?[-–—_=]+:?|(open-ended )?response")  # Fills a heading without naming it.
_UNIT_SYMBOL = (
    r"[pnµμumcdhkKMGT]?(?:m|g|s|l|L|Hz|hz|Pa|pa|Wh?|wh?|V|A|Ah|J|N|B|mol|M|bar|cal|t|ohm|Ω|S|eq|U)"
    r"|[°º]\s?[A-Z]?|deg\s?[A-Z]?|[CFK%‰$€£¥]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|CNY"
    r"|pp[mbt]|dBA?|pH|IU|NTU|PSU|mm ?Hg"
    r"|(?i:(?:kilo|centi|milli)?(?:gram|met(?:er|re)|lit(?:er|re)|second|watt|volt)s?|celsius|fahrenheit|kelvin"
    r"|(?:min|minute|sec|hr?|hour|d|day|wk|week|mo|month|yr?|year|deg|degree|rad|lb|pound|ton|tonne|mi|mile"
    r"|gal|knot|kt|acre|pc|piece|unit|count|point|pt|dollar|euro|thousand|million|item|person|cell)s?"
    r"|in|inch(?:es)?|ft|feet|oz|ha|cc|hp|psi|atm|rpm|bpm|mph|mpg|kph|px|pct|percent|people|ratio|score|index)"
)
_UNIT_TERM = rf"(?:{_UNIT_SYMBOL})\.?(?:\^?-?[1-3]|[²³]|⁻[¹²³])?"
_QUESTION = re.compile(r"(?s)\S+ .*\?|\{.*\}")  # Qualtrics adds a row of JSON below the questions.
_UNIT = (  # Also a type, or a date format. Compiled on first use, since few files need it.
    rf"(?:1/|in )?{_UNIT_TERM}(?:(?:[ /·*._]| per ){_UNIT_TERM}){{0,3}}|[(\[].*[)\]]"
    r"|(?i:(?:int|float)(?:32|64)?|integer|double|real|number|numeric|decimal|continuous|date(?:time)?"
    r"|[ymdhs]{2,4}(?:[-/.: ][ymdhs]{2,4})+)"
)
_UNIT_LABEL = re.compile(r"(?i)\W*(?:units?|text|string|name|id)\W*")  # in a text column of a row of units
_NONRESPONSE = re.compile(r"(?i)refus|withh|declin|absent|pending|unknown|missing|\b(no|not|don.t)\b")


def count_group_heading_rows(rows: Sequence[Row], start: int) -> int:
    """Count the rows directly above `rows[start]` that are needed to give each column a distinct name."""
    best_count, best_name_count = 0, _count_names(rows[start])
    for count in range(1, min(start + 1, _MAX_HEADER_ROWS)):
        row = rows[start - count]
        is_title = not any(row[1:]) or row[0].endswith(":") or row[0].startswith("#")
        if is_title or len(row) > len(rows[start]):
            break
        if (name_count := _count_names(_join_rows(rows[start - count : start + 1]))) > best_name_count:
            best_count, best_name_count = count, name_count
    return best_count


def count_subheading_rows(header_rows: Sequence[Row], body: Sequence[Row]) -> int:
    """Count the first rows of `body` that continue `header_rows`, and that cannot be data."""
    for count in range(min(_MAX_HEADER_ROWS - 1, len(body) - 1), 0, -1):
        candidates = body[:count]
        if header_rows[-1] in candidates:
            continue
        sample = [row for row in body[count : count + _SAMPLE_SIZE] if row not in header_rows]
        columns = [
            [row[index] for row in sample if index < len(row) and row[index]]
            for index in range(min(max(map(len, header_rows)), _SAMPLE_SIZE))
        ]
        if sample and len(columns) > 1 and _are_subheadings(header_rows, candidates, columns, len(sample)):
            return count
    return 0


def merge_headings(header_rows: Sequence[Row]) -> tuple[list[str], int]:
    """Join the fewest `header_rows` that tell the most columns apart. Return the names and that count.

    >>> merge_headings([["id", "Sales", "", "Cost"], ["", "Q1", "Q2", "Q1"], ["", "$", "$", "$"]])
    (['id', 'Sales Q1', 'Sales Q2', 'Cost Q1'], 2)
    """
    candidates = [(_join_rows(header_rows[:count]), count) for count in range(1, len(header_rows) + 1)]
    return max(candidates, key=lambda candidate: _count_names(candidate[0]))


def _count_names(names: Row) -> int:
    return len(set(names) - {""})


def _join_rows(rows: Sequence[Row]) -> list[str]:
    """Join each column's cells. A group heading spans the empty cells to its right, as a merged cell does."""
    if len(rows) == 1:
        return list(rows[0])
    names, groups = [], list[str]()
    for column in zip_longest(*rows, fillvalue=""):
        first_level = next((level for level, cell in enumerate(column) if cell), 0)
        groups = [*groups[:first_level], *[""] * (first_level - len(groups)), *column[first_level:]]
        parts = [part for level, part in enumerate(groups) if not (level and _PLACEHOLDER.fullmatch(part))]
        names.append(" ".join(dict.fromkeys(filter(None, parts))))
        if len(names) == 1:  # The first column labels the rows, so its heading spans no other.
            groups = []
    return names


def _are_subheadings(
    header_rows: Sequence[Row], candidates: Sequence[Row], columns: Sequence[Row], sample_size: int
) -> bool:
    """Return whether no candidate row has a value of its column, and the evidence excludes missing values."""
    are_proven, words_above_numbers = [], set[str]()
    for index, row in enumerate(candidates):
        rows_above = [*header_rows, *candidates[:index]]
        first_column = int(len(rows_above) == 1)  # One row with an unnamed first column is a complete header.
        old_names, new_names = _join_rows(rows_above), _join_rows([*rows_above, row])
        adds_names = _count_names(new_names[first_column:]) > _count_names(old_names[first_column:])
        scores = _score_subheading_cells(row, columns, adds_names)
        if min(scores.values(), default=0) < 0:
            return False
        words = [row[column] for column, score in scores.items() if score == WORD_SCORE]
        words_above_numbers.update(word for word in words if word[:2].isalpha())
        if _is_placeholder_row(row, columns) or _describes_columns(row, rows_above[0], scores):
            are_proven = [True] * (index + 1)  # Data never precedes a heading.
            continue
        lacks_key = not row[0] and len(columns[0]) == sample_size and all(scores.values())
        names_index = len(rows_above) > 1 and not any(row[1:]) and not any(above[0] for above in rows_above)
        is_unlike_data = sum(scores.values()) >= 1 or all(map(is_year, filter(None, row)))
        if any(_NONRESPONSE.search(word) or word[0].isdigit() for word in words):
            return False
        are_proven.append(
            (is_unlike_data and (adds_names or lacks_key)) or (names_index and sum(scores.values()) > 0)
        )
        if not (words or are_proven[-1]):
            return False
    is_sample_conclusive = sample_size > len(candidates) + 1
    return all(are_proven) or (is_sample_conclusive and len(words_above_numbers) >= _MIN_DISTINCT_WORDS)


def _score_subheading_cells(row: Row, columns: Sequence[Row], adds_names: bool) -> dict[int, float]:
    """Score each cell that is not a missing value, by column index, up to the first data value (< 0)."""
    scores = {}
    for index, (cell, column) in enumerate(zip(row, columns, strict=False)):
        if cell.startswith("1/") and re.fullmatch(_UNIT, cell):
            scores[index] = -1 if cell in column else WORD_SCORE  # Such as 1/s.
        elif is_quantity(cell):
            scores[index] = score_cell(cell, column) if adds_names else -1
        elif is_word(cell) and not (adds_names and set(column) == {cell}):  # A survey's checkbox option.
            scores[index] = score_cell(cell, column)
        if scores.get(index, 0) < 0:
            break
    return scores


def _is_placeholder_row(row: Row, columns: Sequence[Row]) -> bool:
    """Return whether `row` is a line of dashes, or the second heading of a survey export."""
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=False) if cell]
    placeholders = [cell for cell, column in pairs if _PLACEHOLDER.fullmatch(cell) and cell not in column]
    if sum(cell[0].isalpha() for cell in placeholders) > bool(row[0]):
        return True
    return bool(placeholders) and all(_PLACEHOLDER.fullmatch(cell) for cell, _ in pairs)


def _describes_columns(row: Row, header: Row, scores: dict[int, float]) -> bool:
    """Return whether `row` has units, types or questions, in columns that hold other values."""
    words = [row[index] for index, score in scores.items() if score == WORD_SCORE]
    questions = [row[index] for index, score in scores.items() if score and _QUESTION.fullmatch(row[index])]
    if len(questions) > 1 or set(questions) & set(words):
        return True
    if not words or any(map(_NONRESPONSE.search, words)):
        return False
    if any(cell and _fold_name(cell) == _fold_name(name) for cell, name in zip(row, header, strict=False)):
        return True
    # Beside a name, single letters may be grades or sizes as well as units.
    has_name = any(not score and not _UNIT_LABEL.fullmatch(row[index]) for index, score in scores.items())
    are_grades = has_name and all(len(word) == 1 and word.isalpha() for word in words)
    return not are_grades and 2 * sum(bool(re.fullmatch(_UNIT, word)) for word in words) > len(words)


def _fold_name(name: str) -> str:
    return re.sub(r"[ _]", "", name).lower()
