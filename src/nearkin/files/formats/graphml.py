"""GraphML, with one row per graph."""

from collections.abc import Iterator
from typing import cast
from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl

from nearkin.data.objects import GraphCell, build_graph_series
from nearkin.errors import InputError
from nearkin.files.formats.base import Format
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

_LABEL_ATTRIBUTES = ("label", "type", "element", "symbol", "kind")  # In order of preference.


def detect_graphml(source: Source) -> bool:
    prefix = "".join(line[:1000] for line in source.sample_lines[:50]).lstrip()
    return source.suffix == ".graphml" or (prefix.startswith("<") and "<graphml" in prefix)


def read_graphml(source: Source, options: ReadOptions) -> pl.DataFrame:
    document = _Document(source)
    graphs = document.root.findall("{*}graph")
    if not graphs:
        raise InputError(f"{source.name} contains no graph. Give a GraphML file with a <graph> element.")
    columns = {"graph": build_graph_series(list(map(document.convert_graph, graphs)))}
    attributes = [document.get_attributes(graph, "graph") for graph in graphs]
    for name in dict.fromkeys(name for row in attributes for name in row if name != "graph"):
        columns[name] = pl.Series([row.get(name) for row in attributes], dtype=pl.String)
    return pl.DataFrame(columns)


class _Document:
    """A parsed GraphML file, with the names and default values that its <key> elements declare."""

    def __init__(self, source: Source) -> None:
        self._source_name = source.name
        self._line_numbers = dict(_iter_elements(source))
        self.root = next(iter(self._line_numbers))
        self._names_by_key: dict[str, str] = {}
        self._defaults: dict[str, dict[str, str]] = {"graph": {}, "node": {}, "edge": {}}
        for key in self.root.iterfind("{*}key"):
            key_id = key.get("id", "")
            name = self._names_by_key[key_id] = _normalize_name(key.get("attr.name", key_id))
            default = key.findtext("{*}default")
            for tag, defaults in self._defaults.items():
                if default is not None and key.get("for", "all") in (tag, "all"):
                    defaults[name] = default.strip()

    def get_attributes(self, element: ElementTree.Element, tag: str) -> dict[str, str]:
        """Return the <data> values of a graph, node or edge, by attribute name."""
        attributes = dict(self._defaults[tag])
        for data in element.iterfind("{*}data"):
            key_id = data.get("key", "")
            attributes[self._names_by_key.get(key_id) or _normalize_name(key_id)] = (data.text or "").strip()
        return attributes

    def convert_graph(self, graph: ElementTree.Element) -> GraphCell:
        """Convert a <graph> element. The nodes and edges of nested graphs belong to `graph`."""
        nodes, edges = graph.findall(".//{*}node"), graph.findall(".//{*}edge")
        node_indices = {node.get("id", ""): index for index, node in enumerate(nodes)}
        for edge in edges:
            if not {edge.get("source"), edge.get("target")} <= node_indices.keys():
                raise InputError(
                    f"Line {self._line_numbers[edge]:,} of {self._source_name} has an edge with an unknown "
                    f"node: source={edge.get('source')!r}, target={edge.get('target')!r}. Correct it."
                )
        return {
            "nodes": [self._get_label(node, "node") for node in nodes],
            "sources": [node_indices[edge.attrib["source"]] for edge in edges],
            "targets": [node_indices[edge.attrib["target"]] for edge in edges],
            "edge_labels": [self._get_label(edge, "edge") for edge in edges],
            "directed": graph.get("edgedefault") == "directed",
        }

    def _get_label(self, element: ElementTree.Element, tag: str) -> str:
        attributes = self.get_attributes(element, tag)
        return next((attributes[name] for name in _LABEL_ATTRIBUTES if name in attributes), "")


def _iter_elements(source: Source) -> Iterator[tuple[ElementTree.Element, int]]:
    """Parse the XML, and yield each element with its line number, starting with the root."""
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(events=["start"])

    def take_new_elements(line_number: int) -> Iterator[tuple[ElementTree.Element, int]]:
        return ((cast("ElementTree.Element", event[-1]), line_number) for event in parser.read_events())

    try:
        for line_number, line in enumerate(source.read_text().split("\n"), 1):
            if "<!ENTITY" in line:  # Entities can expand a small file to gigabytes.
                raise InputError(
                    f"Line {line_number:,} of {source.name} declares an XML entity, which GraphML does not "
                    "need. Delete the declaration."
                )
            parser.feed(line + "\n")
            yield from take_new_elements(line_number)
        parser.close()
        yield from take_new_elements(line_number)
    except ElementTree.ParseError as error:
        raise InputError(
            f"Line {error.position[0]:,} of {source.name} is not valid XML: {expat.ErrorString(error.code)}. "
            "Correct it."
        ) from None


def _normalize_name(name: str) -> str:
    return name.lower() if name.lower() in _LABEL_ATTRIBUTES else name


GRAPHML = Format("graphml", detect_graphml, read_graphml, is_text=True)
