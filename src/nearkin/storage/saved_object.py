"""An object as a file describes it, before its class is constructed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

JSON_SCALAR_TYPES = {str, int, bool, type(None)}  # Not float: JSON has no NaN or infinity.

type State = dict[str, Any]  # saved fields by name


@dataclass(frozen=True)
class SavedObject:
    tag: str
    state: State


def map_saved_objects(value: object, function: Callable[[SavedObject], object]) -> object:
    """Replace each `SavedObject` nested in `value` with `function` of it, innermost first."""
    match value:
        case SavedObject(tag, state):
            mapped = {name: map_saved_objects(item, function) for name, item in state.items()}
            return function(SavedObject(tag, mapped))
        case dict():
            return {key: map_saved_objects(item, function) for key, item in value.items()}
        case list() | tuple() if not set(map(type, value)) <= JSON_SCALAR_TYPES:
            return type(value)(map_saved_objects(item, function) for item in value)
    return value
