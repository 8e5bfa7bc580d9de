"""Version-1 migrations: models and estimators."""

from nearkin.storage.migrations.migration import Migration

MIGRATIONS: dict[str, Migration] = {
    "estimators.imputer.Imputer": Migration("imputer"),
    "estimators.outliers.OutlierDetector": Migration("outlier_detector"),
    "estimators.transformer.NeighborsTransformer": Migration("neighbors_transformer"),
    "estimators.transformer.Searchable": Migration(
        "neighbor_graph_model", {"ruler": "encoder", "rows": "row_index"}
    ),
    "learn.calibration.Calibration": Migration(
        "calibration",
        {
            "surprises": "nonconformity_scores",
            "reached": "coverages",
            "floors": "spread_offsets",
            "reach": "far_distance",
        },
        lambda state: state | {"class_scores": (), "distance_slopes": None, "bounds": None},
    ),
    "learn.cases.Cases": Migration(
        "voting_index",
        {
            "places": "slot_counts",
            "scatter": "target_std",
            "members": "member_rows",
            "starts": "member_starts",
            "sizes": "member_counts",
        },
    ),
    "learn.model.Model": Migration(
        "model",
        {
            "targets": "target_schema",
            "ruler": "encoder",
            "vote": "voting_rule",
            "cases": "voting_index",
            "records": "training_set",
            "mean": "target_mean",
        },
        lambda state: state | {"plan": None, "added_class_counts": {}, "added_category_counts": {}},
    ),
    "learn.records.Cells": Migration("stored_frame"),
    "learn.records.Records": Migration(
        "training_set",
        {"numbers": "row_numbers", "targets": "target_values", "count": "input_row_count"},
        lambda state: state | {"group_hashes": None},
    ),
    "learn.settings.Settings": Migration("settings", convert=lambda state: state | {"keep_columns": None}),
    "learn.targets.Targets": Migration("target_schema", {"each": "columns", "flat": "is_one_dimensional"}),
    "learn.votes.Vote": Migration(
        "voting_rule",
        {"width": "bandwidth", "knee": "distance_offset"},
        lambda state: state | {"class_ranks": ()},
    ),
}
