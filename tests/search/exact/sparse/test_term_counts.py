"""Texts, spectra and graphs: the items that are measured by their term counts."""

from collections import Counter

import networkx as nx
import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import nearkin as nk
from nearkin.distances import ragged
from tests import oracle
from tests.search.exact import reference_distances
from tests.search.exact.assertions import assert_distance_apis_agree
from tests.search.exact.datasets import make_documents, make_graphs


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(ragged, "CHUNK_VALUE_COUNT", 100)


def pad_text(text):
    return f" {' '.join(text.lower().split())} " if text.strip() else ""


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        (nk.TfIdf(), {"token_pattern": r"\w+"}),
        (nk.TfIdf(size=2), {"token_pattern": r"\w+", "ngram_range": (2, 2)}),
        (nk.TfIdf(idf=False), {"token_pattern": r"\w+", "use_idf": False}),
        (nk.TfIdf("characters"), {"analyzer": "char", "ngram_range": (3, 3), "preprocessor": pad_text}),
    ],
)
def test_tfidf_matches_scikit_learn(force_kernels, metric, options):
    items, queries = make_documents(200, seed=0), make_documents(10, seed=0) + make_documents(10, seed=1)
    terms = TfidfVectorizer(**options).fit(items + queries).vocabulary_  # so that it too counts unseen terms
    reference = TfidfVectorizer(**options, vocabulary=terms).fit(items)
    expected = oracle.compute_distance_matrix(
        reference.transform(queries).toarray(), reference.transform(items).toarray(), "cosine"
    )
    assert_distance_apis_agree(queries, items, metric, expected, atol=1e-14)


def test_tfidf_with_unseen_word_increases_distance():
    distances, _ = nk.Index(["red oak", "pine"], "cosine").search(["Red OAK", "red oak zebra", "", "?!"], 1)
    assert distances[0, 0] == 0
    assert 0.3 < distances[1, 0] < 1
    assert distances[2:, 0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("a", "b"), [("café", "cafe\u0301"), ("STRASSE", "straße"), ("", " \n"), ("a b", "a\u00a0b")]
)
@pytest.mark.parametrize("terms", ["words", "characters"])
def test_tfidf_of_equivalent_spellings_is_zero(a, b, terms):
    assert nk.distance(a, b, nk.TfIdf(terms)) == 0


def test_word_tokenizer_keeps_vowel_signs_inside_words():
    assert nk.distance("किताब", "कातिब", "cosine") == 1


def test_jaccard_on_texts_compares_word_sets():
    assert nk.similarity("the oak, the elm", "The elm", "jaccard") == pytest.approx(2 / 3)


def test_spectrum_matches_textbook_example():
    assert nk.similarity("statistics", "computation", nk.Spectrum(p=3, normalize=False)) == 2
    assert nk.similarity("statistics", "computation", "spectrum:p=3") == pytest.approx(2 / np.sqrt(8 * 9))


@pytest.mark.parametrize("p", [1, 2, 5, 30])
@pytest.mark.parametrize(
    ("options", "distance"),
    [({}, "cosine"), ({"normalize": False}, "dot"), ({"distance": "jaccard"}, "jaccard")],
)
@pytest.mark.parametrize("symbols", ["ACGT", ["open", "read", "close"], [3, 1, 4]])
def test_spectrum_matches_ngram_counts(force_kernels, p, options, distance, symbols):
    rng = np.random.default_rng(p)
    lists = [rng.choice(list(symbols), rng.integers(40)).tolist() for _ in range(60)]
    items = list(map("".join, lists)) if isinstance(symbols, str) else lists
    counts = reference_distances.make_count_matrix(
        [reference_distances.count_ngrams(item, p) for item in items]
    )
    expected = oracle.compute_distance_matrix(counts[:10], counts[5:], distance)
    assert_distance_apis_agree(items[:10], items[5:], nk.Spectrum(p=p, **options), expected, atol=1e-15)


def count_neighborhood_trees(graph, hops):
    trees = dict(graph.nodes(data="label"))
    counts = Counter(trees.values())
    for _ in range(hops):
        edges = {node: graph.edges(node, data="label") for node in graph}
        trees = {
            node: (trees[node], *sorted((label, trees[other]) for _, other, label in edges[node]))
            for node in graph
        }
        counts.update(trees.values())
    return counts


@pytest.mark.parametrize("graph_type", [nx.Graph, nx.DiGraph, nx.MultiGraph])
@pytest.mark.parametrize(("hops", "distance"), [(0, "cosine"), (1, "manhattan"), (3, "cosine")])
def test_khop_matches_neighborhood_tree_counts(force_kernels, graph_type, hops, distance):
    items = make_graphs(60, graph_type)
    counts = reference_distances.make_count_matrix([count_neighborhood_trees(graph, hops) for graph in items])
    expected = oracle.compute_distance_matrix(counts[:10], counts[5:], distance)
    assert_distance_apis_agree(items[:10], items[5:], nk.KHop(hops, distance), expected, atol=1e-15)


def convert_to_edge_lists(graph):
    node_indices, edges = {node: index for index, node in enumerate(graph)}, list(graph.edges(data="label"))
    return {
        "nodes": [str(label) for _, label in graph.nodes(data="label")],
        "sources": [node_indices[source] for source, _, _ in edges],
        "targets": [node_indices[target] for _, target, _ in edges],
        "edge_labels": [str(label) for _, _, label in edges],
    }


def test_khop_on_struct_column_matches_networkx_input():
    items = make_graphs(10)[::-1]
    column = pl.Series(list(map(convert_to_edge_lists, items)))
    np.testing.assert_array_equal(nk.pairwise(column, items, "khop"), nk.pairwise(items, metric="khop"))


def test_khop_matches_grakel():
    grakel = pytest.importorskip("grakel")
    items = [graph for graph in make_graphs(40) if graph.edges]
    kernel = grakel.WeisfeilerLehman(n_iter=3, normalize=True)
    expected = kernel.fit_transform(list(grakel.graph_from_networkx(items, node_labels_tag="label")))
    np.testing.assert_allclose(
        1 - nk.pairwise(items, metric=nk.KHop(3, edge_label=None)), expected, atol=1e-14
    )


def test_khop_without_label_attribute_warns(caplog):
    carbon, oxygen = nx.Graph(), nx.Graph()
    carbon.add_node(0, atom="C")
    oxygen.add_node(0, atom="O")
    assert nk.distance(carbon, oxygen, nk.KHop(node_label="atom")) == 1
    assert not caplog.text
    assert nk.distance(carbon, oxygen, "khop") == 0
    assert "node_label to one of ['atom']" in caplog.text


@pytest.mark.parametrize(
    ("items", "metric", "message"),
    [
        ([{"nodes": ["C"], "sources": [0], "targets": [1]}], "khop", "Row 0 of the items.*not a graph"),
        ([nx.Graph(), "CCO"], "khop", "Row 1 of the items.*not a graph"),
        (nx.path_graph(3), "khop", "list of graphs, not one Graph"),
        (["a text", 3.5], "tfidf", "Row 1 of the items is 3.5"),
        (["ACGT"], "spectrum:p=0", "at least 1"),
        (["ACGT"], "spectrum:distance=canberra", "Choose from cosine"),
        (["a text"], "tfidf:terms=lines", '"words" or "characters"'),
        ([{"milk"}, None], "jaccard", "Row 1 of the items is None"),
    ],
)
def test_index_with_invalid_items_or_options_raises(items, metric, message):
    with pytest.raises(nk.InputError, match=message):
        nk.Index(items, metric)
