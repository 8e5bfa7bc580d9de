"""The migrations from format version 2."""

from nearkin.storage.migrations.migration import Migration
from nearkin.storage.migrations.version2 import base_model, search

MIGRATIONS: dict[str, Migration] = {
    **base_model.MIGRATIONS,
    **search.MIGRATIONS,
    "model": Migration(
        "model",
        added={"fold_coefficients": None, "provenance": None, "held_out_scores": None, "decision_rule": None},
    ),
    "settings": Migration(
        "settings",
        added=dict.fromkeys(("embedding_columns", "decision_threshold", "pos_label", "time_column")),
    ),
    "structured_parts": Migration("structured_parts", added={"scorers": ()}),
}
