"""The migrations from format version 3."""

from nearkin.storage.migrations.migration import Migration

MIGRATIONS: dict[str, Migration] = {
    "settings": Migration("settings", added={"radius": None, "outlier_label": None}),
    "training_set": Migration("training_set", added={"label_digest": None}),
    "voting_rule": Migration("voting_rule", added={"radius": None}),
}
