"""Tables of several kinds: exact search under a sum of distances, against summing the peer's matrices."""

import numpy as np

import nearkin as nk
from benchmarks.checks import expect_peer_distances, select_smallest
from benchmarks.harness import Case
from benchmarks.strings_data import load_words
from nearkin.distances.composite import CompositeItems, CompositeMetric

K, QUERY_COUNT, PEER_BATCH_SIZE = 10, 1000, 100
KILOMETER_WEIGHT, TEXT_WEIGHT = 0.05, 6.0
EARTH_RADIUS_KM = 6371.0088


def make_numbers_and_locations():
    rng = np.random.default_rng(0)
    return rng.normal(size=(50_000, 5)), rng.normal((40, -74), 1, (50_000, 2))


def make_numbers_and_texts():
    rng = np.random.default_rng(0)
    vocabulary = [word for word in load_words() if word.isalpha() and word.isascii()]
    ranks = rng.zipf(1.2, (50_000, 15)) % len(vocabulary)
    return rng.normal(size=(50_000, 5)), [" ".join(vocabulary[rank] for rank in row) for row in ranks]


def search_nearkin(numbers, cells):
    metric, weight = (
        (nk.TfIdf(), TEXT_WEIGHT) if isinstance(cells, list) else (nk.Haversine(), KILOMETER_WEIGHT)
    )
    metric, encoded = metric.fit_and_encode(cells)
    items = CompositeItems((numbers, encoded), np.zeros((len(numbers), 2), bool))
    index = nk.Index(items, CompositeMetric((nk.Minkowski(p=1), metric), (1, weight), (0, 0)))
    return index.search(items[:QUERY_COUNT], K)


def search_scikit_learn(numbers, cells):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import pairwise_distances

    if isinstance(cells, list):
        rows, metric, weight = (
            TfidfVectorizer(token_pattern=r"\w+").fit_transform(cells),
            "cosine",
            TEXT_WEIGHT,
        )
    else:
        rows, metric, weight = np.radians(cells), "haversine", KILOMETER_WEIGHT * EARTH_RADIUS_KM
    distances = []
    for batch in (slice(start, start + PEER_BATCH_SIZE) for start in range(0, QUERY_COUNT, PEER_BATCH_SIZE)):
        matrix = pairwise_distances(numbers[batch], numbers, "manhattan", n_jobs=-1)
        matrix += weight * pairwise_distances(rows[batch], rows, metric, n_jobs=-1)
        distances.append(select_smallest(matrix, K))
    return np.concatenate(distances)


CASES = [
    Case(
        f"1,000 among 50,000 rows of numbers and a {kind}, k={K}",
        make_data,
        search_nearkin,
        {"scikit-learn": search_scikit_learn},
        expect_peer_distances(1e-6),
        target=2,
        rounds=1,
    )
    for kind, make_data in (("location", make_numbers_and_locations), ("text", make_numbers_and_texts))
]
