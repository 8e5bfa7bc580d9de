"""Version-1 migrations: indexes."""

import numpy as np

from nearkin.storage.migrations.migration import Migration
from nearkin.storage.saved_object import SavedObject, State


def _migrate_index(state: State) -> State:
    options, live_mask = state.pop("options"), state.pop("alive")
    has_removed_rows = live_mask is not None and not live_mask.all()
    converted = {
        "live_ids": np.flatnonzero(live_mask) if has_removed_rows else None,
        "assigned_count": len(live_mask) if has_removed_rows else None,
        "label_digest": (0, 0),
        "structure": _migrate_index_structure(state["structure"], has_removed_rows),
    }
    return state | options | converted


def _migrate_index_structure(
    structure: State | list | None, has_removed_rows: bool
) -> SavedObject | list | None:
    """An exact collection saved None, and a composite one a list with the structure of each part."""
    if structure is None:
        return None
    if isinstance(structure, list):
        return [_migrate_index_structure(part, has_removed_rows) for part in structure]
    if has_removed_rows:  # They had slots in the structure, which is therefore built again.
        structure |= {"stop": 0, "holdout": None, "searcher": None}
    state = {
        "indexed_stop": structure["stop"],
        "holdout": structure["holdout"],
        "index_state": _migrate_approximate_index(structure["searcher"]),
        "trials": {},  # They lack the distances that drift detection needs, and are run again.
        "calibration_queries": structure["typical"],
    }
    return SavedObject("approximation", state)


def _migrate_approximate_index(saved: State | list | None) -> object:
    """Return the state of a MinHash or inverted-file index."""
    if saved is None:
        return None
    if isinstance(saved, list):
        signatures, trees = saved
        return {"signatures": signatures, "trees": trees}
    rows, list_sizes, unlisted_rows, next_duplicate = saved["filing"]
    assignment = {
        "rows": rows,
        "list_sizes": list_sizes,
        "unlisted_rows": unlisted_rows,
        "next_duplicate": next_duplicate,
    }
    graph = saved["links"] and dict(zip(("edges", "list_ids", "codes", "stats"), saved["links"], strict=True))
    list_codes, list_stats = saved["panels"]
    state = {
        "coarse_parameters": saved["sorter"],
        "assignment": SavedObject("inverted_list_assignment", assignment),
        "list_codes": list_codes,
        "list_stats": list_stats,
        "graph": graph and SavedObject("proximity_graph", graph),
        "exact_query_cost": saved["exact"],
    }
    return SavedObject("inverted_file", state)


MIGRATIONS: dict[str, Migration] = {
    "search.Index": Migration("index", {"items": "live_items", "names": "column_names"}, _migrate_index),
    "search.approximate.calibration.Holdout": Migration(
        "recall_holdout", {"queries": "query_rows", "unseen": "held_out_mask"}
    ),
    "search.approximate.calibration.Trial": Migration(None),  # discarded with its index's `trials`
}
