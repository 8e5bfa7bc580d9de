"""Saving and loading models, indexes and preparation steps. `docs/formats.md` describes the format.

    object --codec--> JSON and arrays --archive--> file
    file --archive--> JSON and arrays --codec--> SavedObject tree --migrations--> --registry--> object

A file is data: nothing is unpickled, and only registered classes are constructed. `saved_types` gives
each class a tag and lists its saved fields, so the format depends on neither module paths nor class layout.
"""

from nearkin.storage.atomic import open_atomic
from nearkin.storage.file import is_saved_object, load_object, save_object
from nearkin.storage.migrations import FORMAT_VERSION
from nearkin.storage.registry import register_saved_type

__all__ = [
    "FORMAT_VERSION",
    "is_saved_object",
    "load_object",
    "open_atomic",
    "register_saved_type",
    "save_object",
]
