"""Small columns of each kind, whose cells depend on the class label."""

import networkx as nx
import numpy as np

ROW_COUNT = 40
LABELS = ["ab"[row % 2] for row in range(ROW_COUNT)]
_WORDS = {
    "a": ["oak", "elm", "ash", "fir", "yew", "birch"],
    "b": ["cod", "eel", "ray", "pike", "carp", "trout"],
}


def make_text(label, rng):
    return " ".join(rng.choice([*_WORDS[label], "the", "a"], 9))


def make_string(label, rng):
    return {"a": "ander", "b": "kowal"}[label] + "".join(rng.choice(list("nsoeiu"), 4))


def make_sequence(label, rng):
    return "".join(rng.choice(list("ACGT"), 8)) + {"a": "GGTAAG", "b": "CCAGTC"}[label]


def make_set(label, rng):
    return set(rng.choice(_WORDS[label], rng.integers(2, 6), replace=False).tolist())


def make_series(label, rng):
    steps = np.linspace(0, 3 if label == "a" else 12, rng.integers(12, 16))
    return np.sin(steps) + rng.normal(0, 0.05, len(steps))


def make_vector(label, rng):
    return rng.normal(0, 0.2, 8) + np.array([1, -1] * 4) * (1 if label == "a" else -1)


def make_graph(label, rng):
    graph = (nx.cycle_graph if label == "a" else nx.star_graph)(int(rng.integers(5, 9)))
    nx.set_node_attributes(graph, {node: str(rng.choice(["C", "C", "N"])) for node in graph}, "label")
    return graph


def make_image(label, rng):
    pixels = rng.integers(0, 40, (8, 8)).astype(np.uint8)
    (pixels if label == "a" else pixels.T)[3:5] = 250
    return pixels


CELL_FACTORIES = {
    "text": make_text,
    "string": make_string,
    "sequence": make_sequence,
    "set": make_set,
    "series": make_series,
    "vector": make_vector,
    "graph": make_graph,
    "image": make_image,
}


def make_column(kind, seed=0):
    rng = np.random.default_rng(seed)
    return [CELL_FACTORIES[kind](label, rng) for label in LABELS]
