"""The `columns=` option: a column's kind, the order of its levels, or how its cells are written."""

import re
from collections.abc import Mapping, Sequence, Set, Sized
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex

from nearkin.columns.categories import format_labels
from nearkin.columns.kinds.base import Kind
from nearkin.columns.kinds.embedding import EmbeddingKind, EmbeddingOverride
from nearkin.columns.kinds.ordinal import OrdinalKind
from nearkin.columns.kinds.registry import get_kind, list_kinds
from nearkin.data import ColumnLike, Notation, find_column, ingest_column
from nearkin.data.conversion import convert_to_series
from nearkin.data.parsing.affixes import MAGNITUDE_LETTERS, OPPOSITE_SUFFIXES, normalize_unit
from nearkin.data.parsing.cells import NUMERIC_DTYPES, ParsedColumn, get_dtype_name
from nearkin.data.parsing.notation import UNKNOWN_NOTATION, normalize_text
from nearkin.errors import InputError
from nearkin.formatting import format_list
lazy from nearkin.data.pretrained.model import CachedFunction

# A kind and notation keywords, the levels from low to high, or a pretrained model.
type KindOverride = str | Sequence[object] | EmbeddingOverride
# Keys are names or positions. They are Any because Mapping is invariant in its key type.
type ColumnOverrides = Mapping[Any, KindOverride]

_NOTATION_KEYWORDS = {
    "day-first": Notation(dayfirst=True, yearfirst=False),
    "month-first": Notation(dayfirst=False, yearfirst=False),
    "year-first": Notation(yearfirst=True),
    "decimal-comma": Notation(decimal=","),
    "decimal-point": Notation(decimal="."),
    "magnitudes": Notation(magnitudes=tuple(MAGNITUDE_LETTERS)),
    "no-limits": Notation(has_limits=False),
    "no-sentinels": Notation(sentinels=()),
    "time-of-day": Notation(clock_format="time-of-day"),
    "hours-minutes": Notation(clock_format="hours-minutes"),
    "minutes-seconds": Notation(clock_format="minutes-seconds"),
    "exact-spellings": Notation(merges_spellings=False),
    "merge-spellings": Notation(merges_spellings=True),
    "channels-first": Notation(channels_first=True),
    "channels-last": Notation(channels_first=False),
}


@dataclass(frozen=True)
class ColumnOverride:
    """What the user specified for one column. None leaves the choice to inference."""

    kind: str | None = None
    level_order: tuple[str, ...] | None = None
    notation: Notation = UNKNOWN_NOTATION
    embedding_source: str | CachedFunction | None = None

    @property
    def traits(self) -> Kind | None:
        return get_kind(self.kind) if self.kind else None

    @property
    def is_ignored(self) -> bool:
        return self.kind is not None and get_kind(self.kind).is_ignored


def parse_override(text: str) -> str | list[str]:
    """Convert the KIND of `--kind COLUMN=KIND` to a value of `columns=`.

    >>> parse_override("nominal"), parse_override("S<M<L"), parse_override("ordinal:<18,18-64,65+")
    ('nominal', ['S', 'M', 'L'], ['<18', '18-64', '65+'])
    """
    levels = text.removeprefix("ordinal:")
    for separator in ",<":
        if separator in levels:
            return [level.strip() for level in levels.split(separator)]
    return text.strip()


def resolve_overrides(columns: ColumnOverrides | None, names: Sequence[str]) -> dict[str, ColumnOverride]:
    """Validate `columns`, and key it by the table's `names`. An integer key is a position."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise InputError(f"columns= must map names to kinds, as in {{'zip': 'nominal'}}, but is {columns!r}.")
    return {
        (name := _resolve_key(key, names)): _build_override(name, value) for key, value in columns.items()
    }


def parse_with_override(cells: ColumnLike, override: ColumnOverride, notation: Notation) -> ParsedColumn:
    """Parse a column as `override` requires."""
    column, kind = ingest_column(cells), override.traits
    if override.notation is not UNKNOWN_NOTATION:
        notation = _combine_notations(notation, override.notation)
    if override.level_order and "NA" in override.level_order:
        notation = replace(notation, na_is_value=True)
    if kind and kind.is_short_string:
        notation = replace(notation, verbatim=True)
    dtype = "text" if override.level_order else kind.parse_dtype if kind else None
    if dtype not in NUMERIC_DTYPES:
        return column.parse_values(notation, dtype)
    parsed = column.parse_values(notation)  # Dates are quantities too.
    if get_dtype_name(parsed.values.dtype) == "text":
        parsed = column.parse_values(notation, dtype)
    if len(parsed.invalid_rows) > parsed.values.count():
        invalid_cells = column.values.alias("").gather(parsed.invalid_rows).unique(maintain_order=True)
        raise InputError(
            f"Column {column.name!r} cannot be of kind {override.kind}: most of it is not numbers or dates "
            f"({format_list(invalid_cells, max_count=3)}). Make it nominal, or give its levels in order."
        )
    return parsed


def _resolve_key(key: object, names: Sequence[str]) -> str:
    if isinstance(key, SupportsIndex) and str(key) not in names and -len(names) <= int(key) < len(names):
        return names[int(key)]
    return find_column(names, str(key))


def _build_override(name: str, value: KindOverride) -> ColumnOverride:
    if isinstance(value, EmbeddingOverride):
        return ColumnOverride(EmbeddingKind.name, embedding_source=value.source)
    if isinstance(value, Sized) and not isinstance(value, str | Set | Mapping):
        levels = tuple(format_labels(convert_to_series(list(value)).alias("").drop_nulls()))
        if not levels or len(set(map(normalize_text, levels))) < len(value):
            raise InputError(
                f"The order given for column {name!r} must name each level once, from low to high, "
                f"but is [{format_list(value, max_count=10)}]."
            )
        return ColumnOverride(OrdinalKind.name, levels)
    kind_names = sorted(kind.name for kind in list_kinds())
    override = ColumnOverride()
    for word in str(value).split() or [""]:
        if word.lower() in kind_names and not override.kind:
            override = replace(override, kind=word.lower())
        elif notation := _parse_notation_keyword(word):
            override = replace(override, notation=_combine_notations(override.notation, notation))
        else:
            raise InputError(
                f"Column {name!r} cannot be of kind {value!r}. "
                f"Choose {format_list(kind_names, 'or', max_count=len(kind_names))}, "
                "or give its levels from low to high, or a notation such as 'day-first' or 'years-from:1900'."
            )
    return override


def _parse_notation_keyword(word: str) -> Notation | None:
    keyword, _, argument = word.partition(":")
    match keyword.lower():
        case "years-from" if re.fullmatch("[12][0-9]{3}", argument):
            return Notation(first_year=int(argument))
        case "unit" if argument:
            return Notation(unit=normalize_unit(argument), magnitudes=())
        case "negative" if argument.lower() in OPPOSITE_SUFFIXES:
            return Notation(negative_suffix=argument.lower())
        case "missing" if argument:  # A number is missing in any spelling.
            is_number = re.fullmatch(r"-?[0-9]{1,6}(\.[0-9]+)?", argument)
            return Notation(missing=(argument,), sentinels=(float(argument),) if is_number else None)
    return _NOTATION_KEYWORDS.get(word.lower())


def _combine_notations(base: Notation, override: Notation) -> Notation:
    """Return `base` with the fields that `override` sets. Missing-value markers accumulate."""
    changes = {
        name: value for name, value in vars(override).items() if value != getattr(UNKNOWN_NOTATION, name)
    }
    if override.sentinels:
        changes["sentinels"] = tuple(dict.fromkeys((*(base.sentinels or ()), *override.sentinels)))
    changes["missing"] = tuple(dict.fromkeys(base.missing + override.missing))
    return replace(base, **changes)
