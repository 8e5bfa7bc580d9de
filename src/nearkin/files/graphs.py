"""Building a column of graphs from tables of nodes and edges."""

import numpy as np
import polars as pl

from nearkin.data.objects import GRAPH_DTYPE


def build_graph_column(graph_count: int, nodes: pl.DataFrame, edges: pl.DataFrame) -> pl.Series:
    """Return a column named "graph" with `graph_count` undirected graphs.

    `nodes` has the columns `graph` (an index) and `label`. `edges` has `source` and `target` (row indices
    into `nodes`) and `label`.
    """
    nodes = nodes.with_columns(local_index=pl.int_range(pl.len(), dtype=pl.Int32).over("graph"))
    # An undirected edge may be listed once in each direction.
    endpoints = pl.struct(
        low=pl.min_horizontal("source", "target"), high=pl.max_horizontal("source", "target")
    )
    edges = edges.filter(endpoints.is_first_distinct())
    edges = edges.select(
        graph=nodes["graph"].gather(edges["source"]),
        sources=nodes["local_index"].gather(edges["source"]),
        targets=nodes["local_index"].gather(edges["target"]),
        edge_labels="label",
    )
    graphs = pl.DataFrame({"graph": np.arange(graph_count, dtype=np.int64)})
    for members in (nodes.select("graph", nodes="label"), edges):
        graphs = graphs.join(members.group_by("graph").agg(pl.all()), "graph", "left", maintain_order="left")
    return graphs.select(pl.exclude("graph").fill_null([])).to_struct("graph").cast(GRAPH_DTYPE)
