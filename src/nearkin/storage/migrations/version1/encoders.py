"""Version-1 migrations: encoders and the base model."""

import numpy as np

from nearkin.storage.migrations.migration import Migration
from nearkin.storage.migrations.version1.steps import migrate_step
from nearkin.storage.saved_object import SavedObject, State


def _migrate_feature_scaler(state: State) -> State:
    """Version 1 ordered the scalar columns by name, and used the codes of their levels."""
    columns = [column.state for column in state["schema"].state["columns"]]
    scalar_kinds = ("nominal", "ordinal", "interval", "ratio", "presence")
    names = tuple(sorted(column["name"] for column in columns if column["kind"] in scalar_kinds))
    return state | {"column_order": names, "code_maps": (None,) * len(names)}


def _migrate_matrix_layout(state: State) -> State:
    """Version 1 held, for each column, its category codes, its mean vector, or a scaler and a mean."""
    blocks = []
    for column, fitted in zip(state["columns"], state["knowledge"], strict=True):
        block = {"column": column, "category_codes": None, "mean": None, "scaler": None}
        if isinstance(fitted, tuple):
            block["scaler"], block["mean"] = fitted[0], None if fitted[1] is None else np.array([fitted[1]])
        else:
            block["category_codes" if column.state["kind"] == "nominal" else "mean"] = fitted
        blocks.append(SavedObject("matrix_layout_block", block))
    return {"blocks": tuple(blocks)}


MIGRATIONS: dict[str, Migration] = {
    "columns.rich.parts.Part": Migration(
        "structured_part",
        {
            "how": "description",
            "form": "item_options",
            "typical": "mean_distance",
            "unit": "scale",
            "cost": "pair_cost",
            "stand_in": "placeholder",
        },
    ),
    "columns.rich.parts.Rich": Migration("structured_parts"),
    "learn.additive.Additive": Migration(
        "additive_model",
        {"constant": "intercept", "limits": "score_limits", "explained": "explained_variance"},
    ),
    "learn.effects.Curve": Migration("column_effect", {"slots": "category_rows"}),
    "learn.effects.Lines": Migration("linear_effects", {"units": "scales", "slopes": "coefficients"}),
    "learn.effects.Pair": Migration("interaction_effect", {"table": "coefficients"}),
    "learn.link.Link": Migration("link", {"mean": "target_mean", "centers": "class_centers"}),
    "learn.named.AsGiven": Migration("item_encoder", {"width": "feature_count"}),
    "learn.named.Named": Migration(
        "fixed_metric_encoder", {"dense": "scalar_metric", "fills": "fill_values", "rich": "structured_parts"}
    ),
    "learn.prepared.Prepared": Migration("pipeline_encoder", {"inner": "inner_encoder"}),
    "learn.sheet.Reader": Migration(
        "feature_scaler", {"spreads": "scales", "rich": "structured_parts"}, _migrate_feature_scaler
    ),
    "learn.weighted.Axes": Migration("axes", {"sorts": "roles", "units": "scales"}),
    "learn.weighted.Vector": Migration("vector_encoder", {"reader": "scaler", "units": "scales"}),
    "learn.weighted.Weighted": Migration("weighted_encoder", {"reader": "scaler", "additive": "base_model"}),
    "prepare.layout.Layout": Migration("matrix_layout", convert=_migrate_matrix_layout),
    "prepare.selecting.Select": Migration("select", convert=migrate_step),
}
