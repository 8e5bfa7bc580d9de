"""One edge per line. The file is one graph or, if it has a column `graph`, one graph per value in it."""

import re
from collections.abc import Iterator

import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.graphs import build_graph_column
from nearkin.files.layout.dialect import Dialect, iter_records
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.formatting import format_list
from nearkin.log import log_warning

EDGE_LIST_SUFFIXES = (".edges", ".edgelist", ".el")
_COMMENT_CHARACTERS = "#%"
_HEADER_SEARCH_LINES = 5
_NAMES_BY_FIELD = {
    "graph": ("graph", "graph_id", "graphid"),
    "source": ("source", "src", "from", "u", "node1", "node_1"),
    "target": ("target", "dst", "to", "v", "node2", "node_2"),
    "source_label": ("source_label",),
    "target_label": ("target_label",),
    "edge_label": ("edge_label",),
    "label": ("label", "graph_label", "class"),
}
_FIELD_BY_NAME = {name: field for field, names in _NAMES_BY_FIELD.items() for name in names}
_NETWORKX_ATTRIBUTES = r"\s*\{(?:.*'label': '?([^',}]*))?.*\}$"  # Captures the label.


def detect_edge_list(source: Source) -> bool:
    lines = sample_content_lines(source, _HEADER_SEARCH_LINES, _COMMENT_CHARACTERS)
    return source.suffix in EDGE_LIST_SUFFIXES or any("graph" in _parse_header(line[:200]) for line in lines)


def read_edge_list(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = NumberedLines.from_source(
        source, options.first_line_number, _COMMENT_CHARACTERS
    ).drop_decoration()
    first_lines = lines.texts[:_HEADER_SEARCH_LINES]
    header_index = next((index for index, line in enumerate(first_lines) if _parse_header(line)), None)
    if header_index is None:
        fields = ["source", "target", "edge_label"]
        edges = _parse_edges(lines, fields)
        if edges["edge_label"].str.contains(r"^-?\d*\.\d").any():  # The third column holds weights.
            edges = edges.with_columns(edge_label=pl.lit(""))
    else:
        lines = lines.skip_preamble(header_index)
        fields = _parse_header(lines.texts[0])
        names = _split_line(lines.texts[0])
        if unused_names := [name for name in names if name and name.lower() not in _FIELD_BY_NAME]:
            log_warning(f"Ignored {format_list(unused_names)} of the edges in {source.name}.")
        if "graph" not in fields:
            fields = ["edge_label" if field == "label" else field for field in fields]
        edges = _parse_edges(lines.drop_first(1), fields)
    yield RawBatch(_build_graph_table(edges, fields), skipped_rows=lines.skipped_rows)


def _build_graph_table(edges: pl.DataFrame, fields: list[str]) -> pl.DataFrame:
    if "graph" not in fields:
        return _group_into_graphs(edges, pl.Series([""])).to_frame()
    first_edges = edges.unique("graph", keep="first", maintain_order=True)
    table = pl.DataFrame(
        {"id": first_edges["graph"], "graph": _group_into_graphs(edges, first_edges["graph"])}
    )
    return table.with_columns(first_edges["label"]) if "label" in fields else table


def _parse_header(line: str) -> list[str]:
    """Return the field of each column, with "" for an unknown name, or [] if `line` is not a header."""
    fields = [_FIELD_BY_NAME.get(name.lower(), "") for name in _split_line(line)]
    return fields if {"source", "target"} <= set(fields) else []


def _split_line(line: str) -> list[str]:
    unquoted_line = re.sub('"[^"]*"', "", line) if '"' in line else line
    separator = next((separator for separator in "\t;," if separator in unquoted_line), None)
    if unquoted_line == line:
        cells = line.split(separator)
    else:
        cells = next(iter_records([line], Dialect(separator or " ", is_padded=True))).cells
    return [cell.strip() for cell in cells]


def _parse_edges(lines: NumberedLines, fields: list[str]) -> pl.DataFrame:
    """Return a column for every known field, with "" where the file has no value."""
    texts = lines.texts.str.replace(_NETWORKX_ATTRIBUTES, " $1").str.strip_chars()
    rows = pl.Series([_split_line(text) for text in texts], dtype=pl.List(pl.String))
    blank_column = pl.repeat("", len(rows), eager=True)
    edges = pl.DataFrame(
        {
            field: rows.list.get(fields.index(field), null_on_oob=True) if field in fields else blank_column
            for field in _NAMES_BY_FIELD
        }
    ).fill_null("")
    lacks_endpoint = (edges["source"] == "") | (edges["target"] == "")
    lines.reject_lines(lacks_endpoint, "is not a complete edge. Give both of its endpoints.")
    return edges


def _group_into_graphs(edges: pl.DataFrame, graph_ids: pl.Series) -> pl.Series:
    edges = edges.with_columns(pl.col("graph").cast(pl.Enum(graph_ids)).to_physical().cast(pl.Int64))
    endpoints = pl.concat(
        edges.select("graph", node=end, label=f"{end}_label") for end in ("source", "target")
    )
    nodes = endpoints.unique(["graph", "node"], keep="first", maintain_order=True).with_row_index()
    node_indices = endpoints.join(nodes, ["graph", "node"], maintain_order="left")["index"]
    indexed_edges = pl.DataFrame(
        {
            "source": node_indices[: len(edges)],
            "target": node_indices[len(edges) :],
            "label": edges["edge_label"],
        }
    )
    return build_graph_column(len(graph_ids), nodes, indexed_edges)


EDGE_LIST = Format("edges", detect_edge_list, read_edge_list, is_text=True)
