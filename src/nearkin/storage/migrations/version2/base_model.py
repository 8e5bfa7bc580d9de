"""Version-2 migrations: the base model, which was the additive model alone."""

import numpy as np

from nearkin.storage.migrations.migration import Migration
from nearkin.storage.saved_object import SavedObject, State


def _wrap_additive_model(state: State) -> State:
    if (additive := state["base_model"]) is None:
        return state
    fields = {name: additive.state[name] for name in ("link", "score_limits", "explained_variance")}
    fields |= {"additive": additive, "parts": (), "part_weights": np.ones(1)}
    fields["offset"] = np.zeros_like(additive.state["intercept"])
    return state | {"base_model": SavedObject("base_model", fields)}


MIGRATIONS: dict[str, Migration] = {
    "axes": Migration("axes", added={"cycles": None}),
    "column_effect": Migration("column_effect", added={"cycle": None}),
    "link": Migration("link", added={"class_offsets": None}),
    "weighted_encoder": Migration("weighted_encoder", convert=_wrap_additive_model),
}
