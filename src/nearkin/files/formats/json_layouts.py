"""Finding the table in a JSON document: an array of rows, pandas' layouts, or rows inside an object."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeIs

from nearkin.errors import InputError
from nearkin.files.layout.detection import make_unique_names
from nearkin.formatting import format_list
from nearkin.log import log_warning

type JsonValue = dict[str, JsonValue] | list[JsonValue] | str | float | bool | None
type JsonObject = dict[str, JsonValue]

_INDEX_NAME = "Unnamed: 0"  # As in a CSV file from pandas.


class JsonTable(NamedTuple):
    rows: list[JsonObject]
    has_header: bool = True


def extract_table(document: JsonValue, source_name: str) -> JsonTable:
    """Return the rows of `document`. An object in no known layout is one row."""
    if isinstance(document, list):
        return _convert_array(document, source_name)
    if not isinstance(document, dict):
        raise InputError(f'{source_name} holds a single JSON value. Write each row as {{"name": value}}.')
    match document:
        case {"schema": {"fields": list(), **schema}, "data": list(rows)}:  # orient="table"
            table = _convert_array(rows, source_name)
            if schema.get("primaryKey") != ["index"]:
                return table
            return JsonTable(_prepend_index(table.rows, [row.pop("index", None) for row in table.rows]))
        case {"columns": list(labels), "data": list(rows)} if _are_arrays(rows):  # orient="split"
            names = make_unique_names(list(map(str, labels)), source_name)
            index = document.get("index")
            named_rows = _name_cells(rows, names, source_name)
            return JsonTable(_prepend_index(named_rows, index if isinstance(index, list) else []))
    members = list(document.values())
    if members and _are_objects(members) and _is_grid(members):
        return JsonTable(_convert_grid(list(document), members))
    if arrays := dict(_iter_row_arrays(document, "")):
        if len(arrays) > 1 and "data" not in arrays:
            raise InputError(
                f"{source_name} has rows under {format_list(list(arrays))}. Save one of them as its own file."
            )
        key = "data" if "data" in arrays else next(iter(arrays))
        if list(document) != [key]:
            log_warning(f"Read the rows under {key!r} of {source_name}, and skipped its other keys.")
        return _convert_array(arrays[key], source_name)
    if (
        len(members) > 1 and _are_arrays(members) and len(set(map(len, members))) == 1
    ):  # One array per column.
        return JsonTable([dict(zip(document, row, strict=True)) for row in zip(*members, strict=True)])
    return JsonTable([document])


def _are_objects(values: object) -> TypeIs[list[JsonObject]]:
    return isinstance(values, list) and all(isinstance(value, dict) for value in values)


def _are_arrays(values: object) -> TypeIs[list[list[JsonValue]]]:
    return isinstance(values, list) and all(isinstance(value, list) for value in values)


def _convert_array(values: object, source_name: str) -> JsonTable:
    if _are_objects(values):
        return JsonTable(values)
    if _are_arrays(values):  # orient="values"
        names = [f"x{index}" for index in range(len(values[0]))]
        return JsonTable(_name_cells(values, names, source_name), has_header=False)
    raise InputError(f'A row of {source_name} is not an object. Write each row as {{"name": value}}.')


def _name_cells(rows: list[list[JsonValue]], names: list[str], source_name: str) -> list[JsonObject]:
    for index, row in enumerate(rows):
        if len(row) != len(names):
            raise InputError(
                f"Row {index:,} of {source_name} has {len(row):,} values for {len(names):,} columns. "
                "Correct it."
            )
    return [dict(zip(names, row, strict=True)) for row in rows]


def _prepend_index(rows: list[JsonObject], index: list[JsonValue]) -> list[JsonObject]:
    """Keep pandas' index as the first column, unless it is the default 0, 1, 2, ..."""
    if len(index) != len(rows) or all(str(label) == str(position) for position, label in enumerate(index)):
        return rows
    return [{_INDEX_NAME: label} | row for label, row in zip(index, rows, strict=True)]


def _is_grid(members: list[JsonObject]) -> bool:
    """Return whether the objects have the same keys. A single one may instead wrap an array of rows."""
    if len(members) == 1:
        return not any(_iter_row_arrays(members[0], ""))
    return all(member.keys() == members[0].keys() for member in members)


def _convert_grid(outer_keys: list[str], members: list[JsonObject]) -> list[JsonObject]:
    """Convert orient="columns", which is pandas' default, or its transpose, orient="index".

    The columns are the axis whose keys are not numbers or, failing that, on which each key has one type.
    """
    inner_keys = list(members[0])
    transposed = [
        {name: member[key] for name, member in zip(outer_keys, members, strict=True)} for key in inner_keys
    ]
    members_as_columns = (not all(map(str.isdecimal, outer_keys)), _have_one_type_each(members))
    members_as_rows = (not all(map(str.isdecimal, inner_keys)), _have_one_type_each(transposed))
    if members_as_rows > members_as_columns:
        return _prepend_index(members, [*outer_keys])
    return _prepend_index(transposed, [*inner_keys])


def _have_one_type_each(objects: Iterable[JsonObject]) -> bool:
    return all(len(set(map(type, cells.values())) - {type(None)}) <= 1 for cells in objects)


def _iter_row_arrays(parent: JsonObject, prefix: str) -> Iterator[tuple[str, object]]:
    """Yield each array of objects, at any depth, with its dotted key. Rows under "data" may be arrays."""
    for key, value in parent.items():
        if isinstance(value, dict):
            yield from _iter_row_arrays(value, f"{prefix}{key}.")
        elif (value and _are_objects(value)) or (key == "data" and _are_arrays(value)):
            yield prefix + key, value
