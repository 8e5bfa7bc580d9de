"""Cosine on sparse rows, Jaccard on baskets, and graphs: building and searching together."""

import numpy as np

from benchmarks.checks import expect_peer_distances, select_smallest
from benchmarks.contenders import use_nearkin
from benchmarks.environment import get_shared_path, get_thread_count
from benchmarks.harness import Case, WithSetup
from benchmarks.legacy.client import call_in_worker
from benchmarks.legacy.peers import search_sparse_cosine
from benchmarks.strings_data import load_glosses, load_words, make_typos

K = 10


def vectorize_texts(items, queries, **options):
    """Return TF-IDF rows in float32, which the peers multiply fastest."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(dtype=np.float32, **options)
    matrices = vectorizer.fit_transform(items).sorted_indices(), vectorizer.transform(queries)
    return tuple(matrix[np.diff(matrix.indptr) > 0] for matrix in matrices)


def make_sentences():
    glosses = load_glosses()
    return vectorize_texts(glosses[:100_000], glosses[100_000:110_000])


def make_paragraphs():
    glosses = load_glosses()
    gloss_indices = np.random.default_rng(0).integers(len(glosses), size=(35_000, 8))
    paragraphs = [" ".join(glosses[index] for index in row) for row in gloss_indices]
    return vectorize_texts(paragraphs[:30_000], paragraphs[30_000:])


def make_trigrams():
    words = load_words()
    return vectorize_texts(
        words, make_typos(words, 10_000, max_edits=2), analyzer="char_wb", ngram_range=(3, 3)
    )


def search_sp_matmul_rs(items, queries):
    return call_in_worker(search_sparse_cosine, "sp_matmul_rs", items, queries, K, get_thread_count())


def search_sparse_dot_topn(items, queries):
    return search_sparse_cosine("sparse_dot_topn", items, queries, K, get_thread_count())


def binarize_baskets(baskets):
    from sklearn.preprocessing import MultiLabelBinarizer

    return MultiLabelBinarizer(sparse_output=True).fit_transform(baskets).astype(bool)


def load_groceries():
    lines = get_shared_path("transactions/groceries.csv").read_text().splitlines()
    baskets = binarize_baskets([line.split(",") for line in lines])
    return baskets, baskets


def make_baskets():
    """Return baskets of about ten from a thousand products, whose popularity follows Zipf's law."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(1, 1001)
    sizes = 1 + rng.poisson(10, 105_000)
    members = rng.choice(1000, sizes.sum(), p=popularity / popularity.sum())
    baskets = binarize_baskets(np.split(members, np.cumsum(sizes)[:-1])).sorted_indices()
    return baskets[:-5000], baskets[-5000:]


def set_up_faiss_binary(items, queries):
    """Faiss has only Hamming on bits, so each basket size gets an index: within one, the orders agree."""
    import faiss

    items, queries = items.toarray(), queries.toarray()
    item_sizes, query_sizes = items.sum(axis=1), queries.sum(axis=1, keepdims=True)
    items, queries = np.packbits(items, axis=1), np.packbits(queries, axis=1)
    items, queries = (np.pad(bits, [(0, 0), (0, -bits.shape[1] % 32)]) for bits in (items, queries))

    def search():
        distances = []
        for size in np.unique(item_sizes):
            index = faiss.IndexBinaryFlat(8 * items.shape[1])
            index.add(items[item_sizes == size])
            mismatches = index.search(queries, min(K, index.ntotal))[0]
            distances.append(2 * mismatches / (size + query_sizes + mismatches))
        return select_smallest(np.hstack(distances), K)

    return search


def set_up_scikit_learn(items, queries):
    from sklearn.neighbors import NearestNeighbors

    peer = NearestNeighbors(n_neighbors=K, metric="jaccard", n_jobs=get_thread_count())
    items, queries = items.toarray(), queries.toarray()
    return lambda: peer.fit(items).kneighbors(queries)[0]


def make_molecules():
    """Return trees of 10 to 30 labeled atoms, each closed into a few rings."""
    import networkx as nx

    rng, graphs = np.random.default_rng(0), []
    for size in rng.integers(10, 31, 5000).tolist():
        atoms = rng.choice(list("CNOSFP"), size, p=[0.7, 0.12, 0.12, 0.02, 0.02, 0.02]).tolist()
        graph = nx.Graph()
        graph.add_nodes_from((node, {"label": atom}) for node, atom in enumerate(atoms))
        graph.add_edges_from((node, max(0, node - 1 - int(rng.integers(3)))) for node in range(1, size))
        graph.add_edges_from((node, node + 5) for node in rng.integers(size - 5, size=2).tolist())
        graphs.append(graph)
    return graphs, None


def search_grakel(graphs, _):
    from grakel import WeisfeilerLehman, graph_from_networkx

    kernel = WeisfeilerLehman(n_iter=3, normalize=True)
    distances = 1 - kernel.fit_transform(graph_from_networkx(graphs, node_labels_tag="label"))
    np.fill_diagonal(distances, np.inf)
    return select_smallest(distances, K)


def make_cosine_case(name, make_data):
    peers = {"sp_matmul_rs": search_sp_matmul_rs, "sparse_dot_topn": search_sparse_dot_topn}
    check = expect_peer_distances(1e-5)
    return Case(f"cosine, {name}, k={K}", make_data, use_nearkin(K, "cosine"), peers, check, 2, rounds=2)


def make_jaccard_case(name, make_data, with_scikit_learn=False):
    peers = {"Faiss binary": WithSetup(set_up_faiss_binary)}
    if with_scikit_learn:
        peers["scikit-learn"] = WithSetup(set_up_scikit_learn)
    check = expect_peer_distances()
    return Case(f"Jaccard, {name}, k={K}", make_data, use_nearkin(K, "jaccard"), peers, check, 5, rounds=2)


CASES = [
    make_cosine_case("words of 10,000 among 100,000 sentences", make_sentences),
    make_cosine_case("words of 5,000 among 30,000 paragraphs", make_paragraphs),
    make_cosine_case("trigrams of 10,000 typos among 348,454 words", make_trigrams),
    make_jaccard_case("9,835 grocery baskets", load_groceries, with_scikit_learn=True),
    make_jaccard_case("5,000 among 100,000 baskets", make_baskets),
    Case(
        f"5,000 molecules, 3 hops, k={K}",
        make_molecules,
        use_nearkin(K, "khop:hops=3"),
        {"GraKeL": search_grakel},
        expect_peer_distances(),
        target=5,
        rounds=1,
    ),
]
