"""Match a frame's columns by name, so that a different order cannot give wrong distances."""

from collections.abc import Sequence
from typing import Any

from nearkin.errors import InputError

type ColumnNames = Sequence[str | int]


def get_column_names(items: object) -> list[str | int] | None:
    """Return the column names of a pandas or Polars frame, if they are distinct strings or integers."""
    names = list(getattr(items, "columns", ()))
    is_uniform = any(all(isinstance(name, name_type) for name in names) for name_type in (str, int))
    return names if names and is_uniform and len(set(names)) == len(names) else None


def align_columns[Table](items: Table, expected_names: ColumnNames | None, role: str) -> Table:
    """Select the `expected_names` of a frame, in that order. Return any other `items` unchanged."""
    if not expected_names:
        return items
    names = get_column_names(items)
    if not names or names == expected_names:
        return items
    are_strings = isinstance(expected_names[0], str) and isinstance(names[0], str)
    if not are_strings and set(names) != set(expected_names):
        return items  # Integers identify columns only if both sides have the same ones.
    if missing := [name for name in expected_names if name not in names]:
        raise InputError(
            f"The {role} lack the columns {missing}. Add them, or pass arrays to match by position."
        )
    indices = [names.index(name) for name in expected_names]
    positional_indexer: Any = getattr(items, "iloc", items)  # pandas, or else Polars
    return positional_indexer[:, indices]
