"""Conversion of structured Python objects (lists, sets, arrays, graphs, paths) to the cells of a column."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from os import PathLike, fspath
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np
import polars as pl

from nearkin.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

# The label of each node, and for each edge its two zero-based node indices and its label.
GRAPH_DTYPE = pl.Struct(
    {
        "nodes": pl.List(pl.String),
        "sources": pl.List(pl.Int32),
        "targets": pl.List(pl.Int32),
        "edge_labels": pl.List(pl.String),
    }
)
DIRECTED_GRAPH_DTYPE = pl.Struct([*GRAPH_DTYPE.fields, pl.Field("directed", pl.Boolean)])
_LIST_TYPES = (list, tuple, np.ndarray)

type GraphCell = dict[str, list[str] | list[int] | bool]  # the fields of `DIRECTED_GRAPH_DTYPE`


def convert_structured_cells(cells: Sequence[object]) -> pl.Series | None:
    """Convert a column of graphs, sets, lists, arrays or paths. Return None if it holds anything else."""
    first = next((cell for cell in cells if not _is_missing(cell)), None)
    if not (isinstance(first, (*_LIST_TYPES, Set, PathLike)) or _is_graph(first)):
        return None
    cells = [None if _is_missing(cell) else cell for cell in cells]
    present = [cell for cell in cells if cell is not None]
    if all(map(_is_graph, present)):
        return build_graph_series([convert_graph(cell) if _is_graph(cell) else None for cell in cells])
    if all(isinstance(cell, PathLike) for cell in present):
        return pl.Series(
            [fspath(cell) if isinstance(cell, PathLike) else None for cell in cells], dtype=pl.String
        )
    if all(isinstance(cell, Set) for cell in present):
        members = [sorted(map(str, cell)) if isinstance(cell, Set) else None for cell in cells]
        return pl.Series(members, dtype=pl.List(pl.String))
    return _convert_lists(cells) if all(isinstance(cell, _LIST_TYPES) for cell in present) else None


def convert_to_single_column(data: object) -> pl.Series | None:
    """Convert a list of texts, sets, graphs or ragged series, or a stack of images. Otherwise return None."""
    if isinstance(data, np.ndarray) and data.ndim > 2 and data.dtype.kind in "biuf":
        return pl.Series(np.ascontiguousarray(data))
    if isinstance(data, pl.Series):
        return data if data.dtype == pl.String or data.dtype.is_nested() else None
    is_dense_vector = getattr(data, "ndim", 0) == 1 and not hasattr(data, "tocsr")
    if not isinstance(data, Iterable) or not (isinstance(data, list | tuple) or is_dense_vector):
        return None
    cells = [None if _is_missing(cell) else cell for cell in data]
    present = [cell for cell in cells if cell is not None]
    if present and all(isinstance(cell, str) for cell in present):
        return pl.Series(cells, dtype=pl.String)
    if isinstance(data, list | tuple) and all(isinstance(cell, _LIST_TYPES) for cell in present):
        modal_length_count = max(Counter(map(len, present)).values(), default=0)
        is_flat = not any(len(cell) and isinstance(cell[0], _LIST_TYPES) for cell in present)
        if is_flat and modal_length_count >= len(present) - 1:  # A table's rows; one may have lost a cell.
            return None
    return convert_structured_cells(cells)


def build_graph_series(cells: Sequence[GraphCell | None]) -> pl.Series:
    """Return a column of graphs, which has the field `directed` only if some graph is directed."""
    is_directed = any(cell and cell["directed"] for cell in cells)
    return pl.Series(cells, dtype=DIRECTED_GRAPH_DTYPE if is_directed else GRAPH_DTYPE)


def convert_graph(graph: nx.Graph) -> GraphCell:
    """Convert a NetworkX graph to a cell. Labels come from the attribute `label`, if set."""
    node_indices = {node: index for index, node in enumerate(graph.nodes)}
    edges = list(graph.edges(data=True))
    return {
        "nodes": [str(attributes.get("label", "")) for _, attributes in graph.nodes(data=True)],
        "sources": [node_indices[source] for source, _, _ in edges],
        "targets": [node_indices[target] for _, target, _ in edges],
        "edge_labels": [str(attributes.get("label", "")) for _, _, attributes in edges],
        "directed": graph.is_directed(),
    }


def _is_missing(cell: object) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and cell != cell)


def _is_graph(cell: object) -> TypeGuard[nx.Graph]:
    return hasattr(cell, "is_multigraph")


def _convert_lists(cells: Sequence[object]) -> pl.Series:
    try:
        arrays = [None if cell is None else _convert_to_array(cell) for cell in cells]
    except ValueError:
        raise InputError(
            "A cell holds lists of different lengths. Give each step the same number of channels."
        ) from None
    nonempty = [array for array in arrays if array is not None and array.size]
    if len(nonempty) == len(arrays) and len({array.shape for array in nonempty}) == 1:
        stack = np.stack(nonempty)
        if stack.dtype.kind in "iuf" and stack.ndim > 2:
            return pl.Series(stack)
        if stack.dtype.kind in "iuf" and stack.ndim == 2:
            vectors = pl.Series(stack)
            return vectors.cast(pl.List(cast("pl.Array", vectors.dtype).inner))  # `arr.to_list` runs a query.
    depths = {array.ndim for array in nonempty} or {1}
    if len(depths) > 1:
        raise InputError(
            f"A column mixes flat lists with lists of lists (depths {sorted(depths)}). "
            "Give every cell the same depth."
        )
    dtype_kinds = {array.dtype.kind for array in nonempty}
    dtype: pl.DataType = (
        pl.Int64()
        if dtype_kinds <= set("biu")
        else pl.Float64()
        if dtype_kinds <= set("biuf")
        else pl.String()
    )
    for _ in range(depths.pop()):
        dtype = pl.List(dtype)
    return pl.Series(
        [None if array is None else array.tolist() for array in arrays], dtype=dtype, strict=False
    )


def _convert_to_array(cell: object) -> np.ndarray:
    array = np.asarray(cell)
    if array.dtype.hasobject and not any(isinstance(element, str) for element in array.flat):
        return np.asarray(array.tolist(), np.float64)  # None becomes NaN.
    return array
