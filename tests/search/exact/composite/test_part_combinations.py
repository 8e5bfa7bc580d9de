"""Composite search, against the weighted sum of each part's reference distance."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from scipy.spatial.distance import cdist

import nearkin as nk
from nearkin.distances.composite import CompositeItems, CompositeMetric
from nearkin.distances.sparse import SetMetric
from nearkin.search.core.options import IndexOptions
from nearkin.search.exact.composite import collection, threshold
from nearkin.search.exact.composite.delegation import SinglePartSearch
from nearkin.search.exact.dense import collection as dense_collection
from tests.search.exact.reference_distances import compute_distance_matrix

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

MISSING_DISTANCE = 0.75
QUERY_COUNT = 12


@pytest.fixture(autouse=True)
def eager_sources(monkeypatch):
    monkeypatch.setattr(collection, "MIN_PAIRS_FOR_SOURCES", 0)
    monkeypatch.setattr(collection, "MIN_PAIRS_PER_CALL", 0)
    monkeypatch.setattr(threshold, "CANDIDATE_COST", 2)
    monkeypatch.setattr(threshold, "PILOT_QUERY_COUNT", 3)


def compute_set_cosine(a, b):
    return 1 - len(a & b) / np.sqrt(len(a) * len(b)) if a and b else float(a != b)


def compute_haversine_matrix(a, b):
    (lat_a, lon_a), (lat_b, lon_b) = np.radians(a).T[:, :, None], np.radians(b).T[:, None]
    haversine = (
        np.sin((lat_a - lat_b) / 2) ** 2 + np.cos(lat_a) * np.cos(lat_b) * np.sin((lon_a - lon_b) / 2) ** 2
    )
    return 2 * 6371.0088 * np.arcsin(np.sqrt(haversine))


class PartType(NamedTuple):
    metric: object
    make_items: Callable  # of a random generator and a row count
    compute_expected_matrix: Callable


PART_TYPES = {
    "l1": PartType(
        nk.Minkowski(p=1), lambda rng, n: rng.integers(0, 6, (n, 3)) * 1.0, partial(cdist, metric="cityblock")
    ),
    "l2": PartType(nk.Minkowski(p=2), lambda rng, n: rng.normal(size=(n, 2)), cdist),
    "wide": PartType(nk.Euclidean(), lambda rng, n: rng.normal(1e6, 1, (n, 40)), cdist),
    "cosine": PartType(nk.Cosine(), lambda rng, n: rng.normal(size=(n, 40)), partial(cdist, metric="cosine")),
    "regional": PartType(
        nk.Haversine(), lambda rng, n: rng.uniform((40, 175), (45, 185), (n, 2)), compute_haversine_matrix
    ),
    "global": PartType(
        nk.Haversine(), lambda rng, n: rng.uniform((-90, -180), (90, 180), (n, 2)), compute_haversine_matrix
    ),
    "set": PartType(
        SetMetric("jaccard"),
        lambda rng, n: [{*rng.integers(0, 9, 3).tolist()} for _ in range(n)],
        partial(compute_distance_matrix, compute_distance=lambda a, b: 1 - len(a & b) / len(a | b)),
    ),
    **{
        name: PartType(
            SetMetric("cosine"),
            lambda rng, n, length=length: [{*rng.zipf(1.3, rng.integers(length)).tolist()} for _ in range(n)],
            partial(compute_distance_matrix, compute_distance=compute_set_cosine),
        )
        for name, length in (("title", 5), ("body", 15))
    },
    "string": PartType(
        nk.Levenshtein(),
        lambda rng, n: ["".join(rng.choice(list("ab"), rng.integers(60, 140))) for _ in range(n)],
        partial(compute_distance_matrix, compute_distance=Levenshtein.distance),
    ),
}


def make_composite_data(weights, item_count, missing_fraction):
    """Return a metric, items, queries and the expected distances. `weights` is keyed by part type."""
    rng, part_types = np.random.default_rng(0), [PART_TYPES[name] for name in weights]
    raw_items, raw_queries = (
        [part_type.make_items(rng, count) for part_type in part_types] for count in (item_count, QUERY_COUNT)
    )
    item_mask, query_mask = (
        rng.random((count, len(weights))) < missing_fraction for count in (item_count, QUERY_COUNT)
    )
    metrics = [part_type.metric.fit(part) for part_type, part in zip(part_types, raw_items, strict=True)]

    def encode_parts(parts, missing_mask):
        encoded = tuple(metric.encode_items(part) for metric, part in zip(metrics, parts, strict=True))
        return CompositeItems(encoded, missing_mask)

    expected = 0
    for part, (part_type, weight) in enumerate(zip(part_types, weights.values(), strict=True)):
        is_query_missing, is_item_missing = query_mask[:, part, None], item_mask[:, part]
        expected += weight * np.where(
            is_query_missing | is_item_missing,
            MISSING_DISTANCE * (is_query_missing != is_item_missing),
            part_type.compute_expected_matrix(raw_queries[part], raw_items[part]),
        )
    metric = CompositeMetric(metrics, list(weights.values()), [MISSING_DISTANCE] * len(weights))
    return metric, encode_parts(raw_items, item_mask), encode_parts(raw_queries, query_mask), expected


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize(
    ("weights", "item_count"),
    [
        ({"set": 3}, 90),
        ({"l1": 1, "set": 0}, 90),
        ({"l1": 0.5, "set": 2}, 700),
        ({"l2": 1, "string": 0.1, "global": 1e-4}, 60),
        ({"l1": 0.1, "wide": 1, "cosine": 5}, 600),
        ({"l1": 1, "regional": 0.02}, 3000),
        ({"l2": 2, "regional": 0.01, "global": 1e-5}, 3000),
        ({"l1": 1, "global": 0.01}, 3000),
        ({"title": 3, "body": 2}, 900),
        ({"title": 1, "l2": 1, "body": 2, "regional": 1e-3}, 900),
    ],
)
def test_composite_search_matches_weighted_reference(weights, item_count, missing_fraction):
    metric, items, queries, expected = make_composite_data(weights, item_count, missing_fraction)
    index = nk.Index(items[: item_count // 2], metric)
    index.search(queries, 1)
    index.add(items[item_count // 2 :])
    for mask in (np.ones(item_count, bool), np.arange(item_count) % 3 > 0, np.arange(item_count) < 7):
        distances, rows = index.search(queries, 7, where=mask)
        np.testing.assert_allclose(distances, np.sort(expected[:, mask])[:, :7], rtol=1e-6)
        masked_matrix = np.where(mask, nk.pairwise(queries, items, metric=metric), np.inf)
        np.testing.assert_array_equal(rows, np.argsort(masked_matrix, kind="stable")[:, :7])
    radius = np.sort(expected.ravel())[50] + 1e-4
    for rows, expected_distances in zip(index.within(queries, radius)[1], expected, strict=True):
        assert sorted(rows) == np.flatnonzero(expected_distances <= radius).tolist()


@pytest.mark.parametrize("weights", [{"set": 1}, {"l1": 1, "set": 1}, {"l1": 1, "regional": 0.02}])
def test_loaded_composite_index_without_queries_excludes_self(weights, tmp_path):
    metric, items, _, _ = make_composite_data(weights, 200, 0.1)
    nk.Index(items, metric).save(tmp_path / "index.nk")
    distances = nk.pairwise(items, metric=metric) + np.diag(np.full(200, np.inf))
    rows = nk.load(tmp_path / "index.nk").search(None, 2)[1]
    np.testing.assert_array_equal(rows, np.argsort(distances, kind="stable")[:, :2])


@pytest.mark.parametrize("weights", [{"title": 1, "body": 1}, {"l2": 3, "body": 1}])
def test_threshold_search_finishes_most_queries_without_a_scan(weights, monkeypatch):
    metric, items, queries, expected = make_composite_data(weights, 3000, 0)
    monkeypatch.setattr(threshold, "CANDIDATE_COST", 12)
    monkeypatch.setattr(threshold, "PILOT_QUERY_COUNT", QUERY_COUNT)
    monkeypatch.setattr(threshold, "scan_collection", scan := Mock(wraps=threshold.scan_collection))
    np.testing.assert_allclose(
        nk.Index(items, metric).search(queries, 3)[0], np.sort(expected)[:, :3], atol=1e-9
    )
    assert sum(len(call.args[1].queries) for call in scan.call_args_list) < QUERY_COUNT / 2


def test_choose_strategy_with_one_weighted_part_delegates():
    metric, items, _, _ = make_composite_data({"l2": 2, "set": 0}, 300, 0)
    strategy = collection.CompositeCollection(items, metric, IndexOptions()).choose_strategy(1)
    assert isinstance(strategy, SinglePartSearch)


def test_dense_paired_kernel_matches_scipy_and_checks_bounds(monkeypatch):
    monkeypatch.setattr(dense_collection, "should_compile", lambda metric, term_count: True)
    items, pairs = np.random.default_rng(0).normal(size=(9, 37)), np.array([[3, 3, 8], [0, 8, 2]])
    expected = cdist(items, items, "cosine")[*pairs]
    all_rows, fewer_rows = (
        dense_collection.DenseCollection(rows, nk.Cosine(), IndexOptions()) for rows in (items, items[:8])
    )
    np.testing.assert_allclose(all_rows.compute_paired_distances(items, *pairs), expected)
    with pytest.raises(IndexError, match="do not fit"):
        fewer_rows.compute_paired_distances(items, *pairs)
