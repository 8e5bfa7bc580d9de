"""Conversion of older format versions to the current one.

A migration works on plain data and imports none of the saved classes, so later changes to those cannot break
it.
"""

from collections.abc import Mapping
from functools import partial

from nearkin.storage.migrations.migration import Migration
from nearkin.storage.migrations.version1 import MIGRATIONS as VERSION_1_MIGRATIONS
from nearkin.storage.migrations.version2 import MIGRATIONS as VERSION_2_MIGRATIONS
from nearkin.storage.migrations.version3 import MIGRATIONS as VERSION_3_MIGRATIONS
from nearkin.storage.saved_object import SavedObject, map_saved_objects

FORMAT_VERSION = 4

# For each older version, the migrations to the next version, by old tag. Other tags pass unchanged.
_MIGRATIONS: dict[int, Mapping[str, Migration]] = {
    1: VERSION_1_MIGRATIONS,
    2: VERSION_2_MIGRATIONS,
    3: VERSION_3_MIGRATIONS,
}


def migrate_content(content: object, version: int) -> object:
    """Convert a file's decoded `content` from format `version` to `FORMAT_VERSION`."""
    for old_version in range(version, FORMAT_VERSION):
        content = map_saved_objects(content, partial(_migrate_object, _MIGRATIONS[old_version]))
    return content


def migrate_tag(tag: str | None, version: int) -> str | None:
    """Return the current name of a tag of format `version`."""
    for old_version in range(version, FORMAT_VERSION):
        if tag is not None and tag in _MIGRATIONS[old_version]:
            tag = _MIGRATIONS[old_version][tag].tag
    return tag


def _migrate_object(migrations: Mapping[str, Migration], saved: SavedObject) -> object:
    return migrations[saved.tag].apply_to(saved.state) if saved.tag in migrations else saved
