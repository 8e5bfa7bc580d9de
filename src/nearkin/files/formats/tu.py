"""A graph data set of the TU Dortmund collection: files NAME_A.txt, NAME_graph_indicator.txt and others."""

from pathlib import Path

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.files.formats.base import Format
from nearkin.files.graphs import build_graph_column
from nearkin.files.layout.numbered_lines import NumberedLines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.formatting import format_count

_INDICATOR_SUFFIX = "_graph_indicator.txt"
_EDGES_SUFFIX = "_A.txt"


def detect_tu(source: Source) -> bool:
    return _find_path_prefix(source) is not None


def read_tu(source: Source, options: ReadOptions) -> pl.DataFrame:
    if not (prefix := _find_path_prefix(source)):
        raise InputError(
            f"{source.name} is not a TU data set. Give a directory with one NAME{_INDICATOR_SUFFIX}."
        )

    def read_lines(suffix: str) -> NumberedLines:
        with source.open_related(prefix + suffix) as file:
            return NumberedLines.from_source(file)

    def read_optional_values(suffix: str, expected_count: int, noun: str) -> pl.Series | None:
        if not Path(prefix + suffix).exists():
            return None
        lines = read_lines(suffix)
        if len(lines.texts) != expected_count:
            raise InputError(
                f"{lines.source_name} has {format_count(len(lines.texts), 'line')} for "
                f"{format_count(expected_count, noun)}. Give one line per {noun}."
            )
        return lines.texts.str.replace_all(r"\s", "")

    node_lines = read_lines(_INDICATOR_SUFFIX).require_non_empty("the graph of each node")
    edge_lines = read_lines(_EDGES_SUFFIX)
    node_count, edge_count = len(node_lines.texts), len(edge_lines.texts)
    graph_indices = _parse_indices(node_lines, node_lines.texts, node_count, "the number of a graph")
    graph_count = int(graph_indices.max()) + 1
    endpoints = edge_lines.texts.str.extract_groups(r"^(\d+)[,;\s]+(\d+)$").struct.unnest()
    sources, targets = (_parse_indices(edge_lines, column, node_count, "two nodes") for column in endpoints)
    edge_lines.reject_lines(
        graph_indices[sources] != graph_indices[targets], "joins nodes of different graphs. Correct it."
    )
    nodes = _add_labels(
        {"graph": graph_indices}, read_optional_values("_node_labels.txt", node_count, "node")
    )
    edges = _add_labels(
        {"source": sources, "target": targets}, read_optional_values("_edge_labels.txt", edge_count, "edge")
    )

    columns = {"graph": build_graph_column(graph_count, nodes, edges)}
    if (labels := read_optional_values("_graph_labels.txt", graph_count, "graph")) is not None:
        columns["label"] = labels
    if (attributes := read_optional_values("_graph_attributes.txt", graph_count, "graph")) is not None:
        value_lists = attributes.str.split(",")
        for index in range(len(value_lists[0])):
            columns[f"target{index or ''}"] = value_lists.list.get(index, null_on_oob=True)
    return pl.DataFrame(columns)


def _find_path_prefix(source: Source) -> str | None:
    """Return the path up to NAME. `source` may be the data set's directory, its parent, or its edge file."""
    if source.path is None:
        return None
    if source.is_directory:
        directories = (source.path, source.path / "raw", source.path / source.path.absolute().name)
        indicators = [
            path for directory in directories for path in directory.glob("[!.]*" + _INDICATOR_SUFFIX)
        ]
    elif source.name.endswith(_EDGES_SUFFIX):
        indicators = [Path(str(source.path).removesuffix(_EDGES_SUFFIX) + _INDICATOR_SUFFIX)]
    else:
        return None
    is_unique = len(indicators) == 1 and indicators[0].is_file()
    return str(indicators[0]).removesuffix(_INDICATOR_SUFFIX) if is_unique else None


def _parse_indices(lines: NumberedLines, texts: pl.Series, max_number: int, description: str) -> np.ndarray:
    """Convert numbers counted from 1 to indices."""
    numbers = texts.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
    is_invalid = (numbers < 1) | (numbers > max_number)
    lines.reject_lines(is_invalid, f"is not {description}, from 1 to {max_number:,}. Correct it.")
    return numbers - 1


def _add_labels(columns: dict[str, np.ndarray], labels: pl.Series | None) -> pl.DataFrame:
    return pl.DataFrame(columns).with_columns(label=pl.lit("" if labels is None else labels))


TU = Format("tu", detect_tu, read_tu, is_text=True)
