"""Embed the nodes of one network as points."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components
lazy from sklearn.manifold import spectral_embedding

from nearkin.checks import check_integer
from nearkin.columns import Schema
from nearkin.data import Table, TableLike, find_column, ingest_column, ingest_table
from nearkin.errors import InputError
from nearkin.log import log_warning
from nearkin.prepare.steps.per_column import split_matrix_columns

if TYPE_CHECKING:
    import networkx as nx

type Network = nx.Graph | TableLike  # An alias is evaluated lazily, so `help()` works without NetworkX.


def spectral_coordinates(network: Network, count: int = 2, *, weight: str | None = None) -> pl.DataFrame:
    """Compute coordinates for each node such that adjacent nodes are close (Laplacian eigenmaps).

    The coordinates are the lowest eigenvectors of the normalized Laplacian, after the constant one.

    Parameters
    ----------
    network : networkx.Graph or table
        A graph, or a table whose first two columns hold the endpoints of each edge. Direction is ignored, and
        of parallel edges only the largest weight counts.
    count : int, default=2
        The number of coordinates.
    weight : str, optional
        The column or edge attribute that holds non-negative edge weights. By default, all weights are 1.

    Returns
    -------
    polars.DataFrame
        A row for each node, in sorted order: `node`, `s1`, `s2`, ...

    Examples
    --------
    >>> path = spectral_coordinates({"from": ["a", "b", "c"], "to": ["b", "c", "d"]}, 1)
    >>> path.sort("s1")["node"].str.join().item() in ("abcd", "dcba")
    True
    """
    if hasattr(network, "is_multigraph"):  # a NetworkX graph, which may also have isolated nodes
        edge_table, listed_nodes = _convert_graph(network, weight)
    else:
        edge_table, listed_nodes = ingest_table(network), None
    nodes, edges = _index_edges(edge_table, listed_nodes, weight)
    if check_integer(count, 1, "count") >= len(nodes) - 1:
        raise InputError(
            f"count={count} needs at least {count + 2} nodes, but the network has {len(nodes):,}."
        )
    endpoints = tuple(edges[name].to_numpy().astype(np.int32) for name in ("source", "target"))
    upper_triangle = coo_array((edges["weight"].to_numpy(), endpoints), shape=(len(nodes), len(nodes)))
    adjacency = (upper_triangle + upper_triangle.T).tocsr()
    if (component_count := connected_components(adjacency)[0]) > 1:
        log_warning(
            f"The network has {component_count:,} connected components, so its first {component_count - 1:,} "
            "coordinates only separate those."
        )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # scikit-learn warns of the same.
        points = spectral_embedding(adjacency, n_components=count, random_state=0)
    coordinates = split_matrix_columns((f"s{index + 1}" for index in range(count)), points)
    return pl.DataFrame([nodes.alias("node"), *coordinates])


def _convert_graph(graph: nx.Graph, weight: str | None) -> tuple[Table, pl.Series]:
    """Return the edge table and the nodes of `graph`."""
    edges = list(graph.edges(data=weight or False, default=1))
    names = ["\0source", "\0target", *([weight] if weight else [])]  # No attribute name can clash with these.
    columns = {name: [edge[index] for edge in edges] for index, name in enumerate(names)}
    return ingest_table(columns), ingest_column(list(graph)).values


def _index_edges(
    table: Table, listed_nodes: pl.Series | None, weight: str | None
) -> tuple[pl.Series, pl.DataFrame]:
    """Return the sorted nodes, and the distinct edges between their indices, with `source` <= `target`."""
    endpoints = [column.values for column in table][:2]
    if len(endpoints) < 2 or any(values.has_nulls() for values in endpoints):
        raise InputError(
            "The first two columns of network must hold both endpoints of every edge, with no missing values."
        )
    weights = np.ones(len(table)) if weight is None else _extract_weights(table, weight)
    node_columns = endpoints if listed_nodes is None else [listed_nodes, *endpoints]
    nodes = pl.concat(
        [values.to_frame("node") for values in node_columns], how="vertical_relaxed"
    ).to_series()
    indices = (nodes.rank("dense") - 1).to_numpy()[len(nodes) - 2 * len(table) :].reshape(2, -1)
    edges = pl.DataFrame({"source": indices.min(axis=0), "target": indices.max(axis=0), "weight": weights})
    edges = edges.filter(weights > 0).group_by("source", "target").max().sort("source", "target")
    return nodes.unique().sort(), edges


def _extract_weights(table: Table, weight: str) -> np.ndarray:
    name = find_column(table.column_names, weight)
    (column,) = Schema.describe_table(table.select_columns([name]), {name: "interval"}).columns
    weights = column.encode_cells(table.get_column(name))
    if len(invalid_rows := np.flatnonzero(~(weights >= 0))):
        raise InputError(
            f"weight={name!r} must be >= 0 and not missing, but edge {invalid_rows[0]} has "
            f"{weights[invalid_rows[0]]:g}."
        )
    return weights
