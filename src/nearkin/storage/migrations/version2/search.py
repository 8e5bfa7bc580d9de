"""Version-2 migrations: the inverted file, which had no projection, and whose graph was indexed by row."""

import numpy as np

from nearkin.storage.migrations.migration import Migration
from nearkin.storage.saved_object import SavedObject, State


def _index_graph_by_node(state: State) -> State:
    """A node is an index into the listed rows. Without list codes, loading computes the graph's too."""
    if state["graph"] is None:
        return state
    rows, edges = state["assignment"].state["rows"], state["graph"].state["edges"]
    nodes = np.full(len(edges), -1, np.int32)
    nodes[rows] = np.arange(len(rows))
    graph = {"edges": nodes[edges[rows]], "codes": np.empty((0, 0), np.int8), "stats": np.empty((0, 2))}
    return state | {"graph": SavedObject("proximity_graph", graph), "list_codes": np.empty((0, 0), np.uint8)}


MIGRATIONS: dict[str, Migration] = {
    "inverted_file": Migration(
        "inverted_file", convert=_index_graph_by_node, added={"axes": None, "byte_items": None}
    ),
}
