"""Conversion between instances and `SavedObject`s, for the classes in `saved_types` and registered ones.

A dataclass or named tuple is saved by its constructor's fields, and an enum as the one field `value`. Any
class may instead define `get_state() -> dict` and the classmethod `from_state(state)`. Either way, the fields
must be exactly those that are declared, so renaming one cannot change the format unnoticed.
"""

import dataclasses
from enum import Enum
from pkgutil import resolve_name
from typing import Any

from nearkin.errors import InputError
from nearkin.storage.saved_object import SavedObject, State
from nearkin.storage.saved_types import SAVED_TYPES, SavedType
from nearkin.version import __version__

_tags_by_location = {saved_type.location: tag for tag, saved_type in SAVED_TYPES.items()}
_classes_by_tag: dict[str, type] = {}


def register_saved_type(tag: str, cls: type, fields: tuple[str, ...] | None = None) -> None:
    """Let files hold instances of a class that is defined outside nearkin.

    Parameters
    ----------
    tag : str
        The name under which instances are saved. A process must register the same tag before loading them.
    cls : type
        A dataclass, named tuple or enum, or a class with `get_state` and `from_state`.
    fields : tuple of str, optional
        The keys of `get_state()`. For other classes, the default is the constructor's fields.
    """
    location = _get_location(cls)
    if tag in SAVED_TYPES and SAVED_TYPES[tag].location != location:
        raise InputError(f"tag {tag!r} is already registered for {SAVED_TYPES[tag].location}.")
    SAVED_TYPES[tag] = SavedType(location, _get_constructor_fields(cls) if fields is None else fields)
    _tags_by_location[location], _classes_by_tag[tag] = tag, cls


def get_tag(cls: type) -> str | None:
    """Return the tag of `cls`, or None if it is not registered."""
    return _tags_by_location.get(_get_location(cls))


def describe_object(instance: Any) -> SavedObject | None:
    """Return the tag and state of `instance`, or None if its class is not registered."""
    cls = type(instance)
    if (tag := get_tag(cls)) is None:
        return None
    if hasattr(cls, "from_state"):
        state = instance.get_state()
    else:
        state = {name: getattr(instance, name) for name in _get_constructor_fields(cls)}
    if mismatch := _describe_field_mismatch(tag, state):
        raise TypeError(f"{cls.__name__} differs from its declaration in the registry: it has {mismatch}.")
    return SavedObject(tag, state)


def construct_object(saved: SavedObject) -> object:
    """Return the instance that `saved` describes. Refuse unknown tags, and unknown or missing fields."""
    if saved.tag not in SAVED_TYPES:
        raise InputError(
            f"it holds an object tagged {saved.tag!r}, which nearkin {__version__} does not know. "
            "Upgrade nearkin, or register the class before loading"
        )
    if mismatch := _describe_field_mismatch(saved.tag, saved.state):
        raise InputError(f"its {saved.tag!r} object has {mismatch}")
    if saved.tag not in _classes_by_tag:
        _classes_by_tag[saved.tag] = resolve_name(SAVED_TYPES[saved.tag].location)
    cls = _classes_by_tag[saved.tag]
    return cls.from_state(saved.state) if hasattr(cls, "from_state") else cls(**saved.state)


def _get_location(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _get_constructor_fields(cls: type) -> tuple[str, ...]:
    if issubclass(cls, Enum):
        return ("value",)
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls) if field.init)
    if hasattr(cls, "_fields"):
        return cls._fields
    raise InputError(f"{cls.__name__} is not a dataclass, named tuple or enum, so `fields` is required.")


def _describe_field_mismatch(tag: str, state: State) -> str:
    """Name the fields in which `state` differs from the declaration of `tag`. Empty if there are none."""
    fields = SAVED_TYPES[tag].fields
    differences = {"unknown": state.keys() - set(fields), "missing": set(fields) - state.keys()}
    return " and ".join(f"{label} fields {sorted(names)}" for label, names in differences.items() if names)
