"""Seeded generators of strings, series, sparse rows, texts and graphs."""

import networkx as nx
import numpy as np

WIDE_ALPHABET = "aé中😀" + "".join(map(chr, range(0x400, 0x500)))
WEIGHT_SAMPLERS = {
    "positive": lambda rng, shape: rng.random(shape),
    "signed": lambda rng, shape: rng.normal(size=shape),
    "counts": lambda rng, shape: rng.integers(1, 3, shape).astype(float),
    "heavy tails": lambda rng, shape: np.exp(20 * rng.normal(size=shape)),
}


def make_similar_strings(count, lengths, alphabet, seed):
    """Return random strings and edited copies of them, so that bounds and bands both matter."""
    rng, letters, strings = np.random.default_rng(seed), list(alphabet), []
    while len(strings) < count:
        symbols = list(rng.choice(letters, rng.choice(lengths)))
        for _ in range(rng.integers(1, 12)):
            strings.append("".join(symbols))
            position = rng.integers(len(symbols) + 1)
            symbols[position : position + rng.integers(3)] = rng.choice(letters, rng.integers(3))
    return [strings[index] for index in rng.permutation(count)]


def make_random_walks(count, lengths, step_shape=(), seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(rng.choice(lengths), *step_shape)).cumsum(axis=0) for _ in range(count)]


def make_sparse_rows(row_count, distribution, column_count=120, seed=0):
    """Return a dense array with a few frequent columns, and empty, duplicate and near-duplicate rows."""
    rng, shape = np.random.default_rng(seed), (row_count, column_count)
    weights = WEIGHT_SAMPLERS[distribution](rng, shape)
    rows = weights * (rng.random(shape) < 0.7 / np.arange(1, column_count + 1))
    rows[5::50], rows[6::50] = rows[0], rows[0] * (1 + 1e-7)
    return rows


def make_documents(count, seed):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcDEé7я中"), rng.integers(1, 6))) for _ in range(80)]
    separators = [" ", "  ", ", ", "\n", "-", "! "]
    return [
        "".join(words[rng.zipf(1.3) % 80] + rng.choice(separators) for _ in range(rng.integers(12)))
        for _ in range(count)
    ]


def make_graphs(count, graph_type=nx.Graph):
    """Return an empty graph, and `count` random ones with node and edge labels."""
    rng, graphs = np.random.default_rng(0), [graph_type()]
    for size in rng.integers(1, 9, count):
        graph = graph_type()
        graph.add_nodes_from((f"n{node}", {"label": rng.choice(list("CCN"))}) for node in range(size))
        for source, target in rng.integers(size, size=(size, 2)):
            graph.add_edge(f"n{source}", f"n{target}", label=rng.integers(1, 3))
        graphs.append(graph)
    return graphs
