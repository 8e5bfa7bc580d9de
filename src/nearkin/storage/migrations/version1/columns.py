"""Version-1 migrations: columns."""

from nearkin.storage.migrations.migration import Migration
from nearkin.storage.saved_object import SavedObject, State

# Version 1 recorded who chose a column's kind, and why it was ignored, only in the text of `reason`.
_VERSION_1_USER_REASON = "you said so"
_VERSION_1_IGNORE_REASONS = {
    _VERSION_1_USER_REASON: "user",
    "it has no values": "empty",
    "every row has the same value": "constant",
    "its name says that it numbers the rows": "row_number",
    "it counts up like a row number": "row_number",
    "it is an identifier, by its name and its many different values": "identifier",
    "nearly every value is different, as in an identifier": "identifier",
    "its numbers are in more than one unit": "mixed_units",
}


def _migrate_column_reason(state: State) -> State:
    reason, ignore_reason = state["reason"], None
    if state["kind"] == "ignore":
        default = "unsupported_type" if reason.startswith("values of type") else "not_selected"
        ignore_reason = SavedObject(
            "ignore_reason", {"value": _VERSION_1_IGNORE_REASONS.get(reason, default)}
        )
    is_user_specified = reason == _VERSION_1_USER_REASON
    return state | {
        "reason": "specified by the user" if is_user_specified else reason,
        "is_user_specified": is_user_specified,
        "ignore_reason": ignore_reason,
    }


def _migrate_notation(state: State) -> State:
    """Record the conventions that version 1 applied to every column."""
    return state | {
        "is_declared_text": False,
        "magnitudes": ("K", "M", "B"),
        "negative_suffix": None,
        "has_limits": False,
        "sentinels": (),
        "yearfirst": False,
        "first_year": 1940,
        "clock_format": None,
        "merges_spellings": None,
        "channels_first": False,
    }


MIGRATIONS: dict[str, Migration] = {
    "columns.Column": Migration("column", {"missing": "missing_count"}, _migrate_column_reason),
    "columns.Notation": Migration("notation", convert=_migrate_notation),
    "columns.Schema": Migration("schema", {"named": "has_names"}),
    "columns.Target": Migration("target"),
}
