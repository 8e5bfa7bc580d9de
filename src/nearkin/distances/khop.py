"""Graphs, compared by the k-hop neighborhoods of their nodes (the Weisfeiler-Lehman subtree kernel)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from nearkin.checks import check_integer
from nearkin.distances.bag_metric import BagDistance, BagMetric, check_bag_distance
from nearkin.distances.ragged import RaggedArray, to_item_list
from nearkin.distances.token_hashing import (
    GOLDEN_GAMMA,
    apply_splitmix64,
    count_keys,
    hash_tokens,
    hashes_to_keys,
)
from nearkin.errors import RowError
from nearkin.log import log_warning


@dataclass(frozen=True)
class KHop(BagMetric):
    """The cosine distance between counts of node neighborhoods: the Weisfeiler-Lehman subtree kernel.

    A graph is a NetworkX graph, or a dict of lists: `nodes` (their labels), `sources` and `targets` (each
    edge once, as indices into `nodes`) and, optionally, `edge_labels` and `directed`. In a directed graph,
    a node's neighbors are its successors.

    Parameters
    ----------
    hops : int, default 2
        Neighborhoods of radius 0 to `hops` are counted.
    distance : {"cosine", "jaccard", "dot", "euclidean", "manhattan"}, default "cosine"
        How the counts are compared. "dot" gives the unnormalized kernel.
    node_label, edge_label : str or None, default "label"
        The NetworkX attribute that labels a node or an edge, or None to ignore those labels. Labels are
        compared as strings, and a missing one is the empty string.

    Examples
    --------
    >>> import nearkin as nk
    >>> ethanol = {"nodes": ["C", "C", "O"], "sources": [0, 1], "targets": [1, 2]}
    >>> ether = {"nodes": ["C", "O", "C"], "sources": [0, 1], "targets": [1, 2]}
    >>> nk.distance(ethanol, ether, metric=nk.KHop(hops=1, distance="manhattan"))
    6.0
    """

    name: ClassVar[str] = "khop"
    hops: int = 2
    distance: BagDistance = "cosine"
    node_label: str | None = "label"
    edge_label: str | None = "label"

    def __post_init__(self) -> None:
        object.__setattr__(self, "hops", check_integer(self.hops, 0, "KHop's hops"))
        check_bag_distance(self, self.distance)

    @property
    def bag_distance(self) -> BagDistance:
        return self.distance

    def fit(self, items: object) -> Self:
        first_graph = items[0] if isinstance(items, list | tuple) and items else None
        if first_graph is not None and hasattr(first_graph, "is_multigraph") and self.node_label is not None:
            names = {name for _, attributes in first_graph.nodes(data=True) for name in attributes}
            if names and self.node_label not in names:
                log_warning(
                    f"The first graph's nodes have no {self.node_label!r} and count as unlabeled. "
                    f"Set KHop's node_label to one of {sorted(map(str, names))}, or to None."
                )
        return self

    def extract_bags(self, items: object, role: str) -> RaggedArray:
        union = _DisjointUnion(self.node_label, self.edge_label)
        for row, graph in enumerate(to_item_list(items, role, "graphs")):
            if not union.try_add_graph(graph):
                raise RowError(
                    row,
                    f" of the {role} is {graph!r:.60}, not a graph. Give a NetworkX graph, or a dict of "
                    "nodes (their labels) and of sources and targets (indices into nodes, from 0).",
                )
        first_nodes = np.repeat(np.array(union.node_offsets[:-1], np.int64), np.diff(union.arc_offsets))
        sources, targets = (
            np.array(nodes, np.int64) + first_nodes for nodes in (union.sources, union.targets)
        )
        arc_hashes = _hash_labels(union.arc_labels, self.edge_label) * GOLDEN_GAMMA
        hashes_by_hop = [_hash_labels(union.node_labels, self.node_label)]
        for _ in range(self.hops):  # a sum of hashes does not depend on the order of the neighbors
            sums = hashes_by_hop[-1] * GOLDEN_GAMMA
            np.add.at(sums, sources, apply_splitmix64(hashes_by_hop[-1][targets] + arc_hashes))
            hashes_by_hop.append(apply_splitmix64(sums))
        keys = hashes_to_keys(np.stack(hashes_by_hop, 1).ravel())
        return count_keys(RaggedArray(np.array(union.node_offsets) * len(hashes_by_hop), keys))


def _hash_labels(labels: list[object], attribute_name: str | None) -> np.ndarray:
    if attribute_name is None:
        return np.zeros(len(labels), np.uint64)
    return apply_splitmix64(hash_tokens(["" if label is None else str(label) for label in labels]))


@dataclass
class _DisjointUnion:
    """The nodes and arcs of several graphs. An undirected edge is two arcs, unless it is a self-loop."""

    node_label: str | None
    edge_label: str | None
    node_labels: list[object] = field(default_factory=list)
    arc_labels: list[object] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)  # node indices within the arc's own graph
    targets: list[int] = field(default_factory=list)
    node_offsets: list[int] = field(default_factory=lambda: [0])
    arc_offsets: list[int] = field(default_factory=lambda: [0])

    def try_add_graph(self, graph: object) -> bool:
        """Append `graph`, or return False if it is not a valid graph."""
        if hasattr(graph, "is_multigraph"):
            self._add_networkx_graph(graph)
        elif not (isinstance(graph, Mapping) and self._try_add_edge_lists(graph)):
            return False
        self.node_offsets.append(len(self.node_labels))
        self.arc_offsets.append(len(self.sources))
        return True

    def _add_networkx_graph(self, graph: Any) -> None:
        node_indices = {node: index for index, node in enumerate(graph)}
        self.node_labels += [attributes.get(self.node_label) for _, attributes in graph.nodes(data=True)]
        is_multigraph, edge_label = graph.is_multigraph(), self.edge_label
        for node, neighbors in graph.adjacency():
            source = node_indices[node]
            for neighbor, edges in neighbors.items():
                for attributes in edges.values() if is_multigraph else (edges,):
                    self.sources.append(source)
                    self.targets.append(node_indices[neighbor])
                    self.arc_labels.append(attributes.get(edge_label))

    def _try_add_edge_lists(self, graph: Mapping) -> bool:
        if not {"nodes", "sources", "targets"} <= graph.keys():
            return False
        lists = (graph.get(name) for name in ("nodes", "sources", "targets", "edge_labels"))
        nodes, sources, targets, labels = ([] if values is None else list(values) for values in lists)
        labels = labels or [None] * len(sources)
        if not (len(sources) == len(targets) == len(labels) and {*sources, *targets} <= {*range(len(nodes))}):
            return False
        reversed_edges = (
            []
            if graph.get("directed")
            else [edge for edge, source in enumerate(sources) if source != targets[edge]]
        )
        self.node_labels += nodes
        self.sources += sources + [targets[edge] for edge in reversed_edges]
        self.targets += targets + [sources[edge] for edge in reversed_edges]
        self.arc_labels += labels + [labels[edge] for edge in reversed_edges]
        return True
