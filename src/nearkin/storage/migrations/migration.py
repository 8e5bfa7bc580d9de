"""How the objects of one tag change from a format version to the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nearkin.storage.saved_object import SavedObject, State


@dataclass(frozen=True)
class Migration:
    """Applied innermost first, so `convert` sees nested objects in their new form, as `SavedObject`."""

    tag: str | None  # The new tag. With None, the result of `convert` replaces the object as it is.
    renamed: Mapping[str, str] = field(default_factory=dict)  # new field names by old name
    convert: Callable[[State], object] | None = None  # takes the renamed fields, and returns the new state
    added: Mapping[str, object] = field(default_factory=dict)  # immutable values of new fields

    def apply_to(self, old_state: State) -> object:
        state = {self.renamed.get(name, name): value for name, value in old_state.items()}
        state.update(self.added)
        converted = self.convert(state) if self.convert else state
        if self.tag is None:
            return converted
        assert isinstance(converted, dict)
        return SavedObject(self.tag, converted)
