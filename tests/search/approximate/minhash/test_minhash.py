import pickle

import numpy as np
import pytest

import nearkin as nk
from nearkin import storage
from nearkin.distances.sparse import SetMetric
from nearkin.search.approximate.minhash.forest import Forest
from nearkin.search.approximate.minhash.index import MinHashIndex
from nearkin.search.approximate.minhash.signatures import HASH_COUNT, compute_signatures


def make_clustered_sets(count, seed=0):
    """Return clusters of about 20 sets: copies of a prototype with up to a third of the members replaced."""
    rng = np.random.default_rng(seed)
    sets = rng.integers(1 << 20, size=(count // 20, 60))[rng.integers(count // 20, size=count)]
    replaced_mask = rng.random(sets.shape) < rng.random((count, 1)) / 3
    return [
        set(row) for row in np.where(replaced_mask, rng.integers(1 << 20, size=sets.shape), sets).tolist()
    ]


@pytest.fixture(scope="module")
def dataset():
    """Items, queries, and the exact distance matrix."""
    sets = make_clustered_sets(3400)
    return sets[400:], sets[:400], nk.pairwise(sets[:400], sets[400:], "jaccard")


def compute_recall(result, exact_distances):
    """Also asserts that the distances are true ones, and that no row repeats."""
    distances, rows = result
    np.testing.assert_array_equal(distances, np.take_along_axis(exact_distances, rows, 1))
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    return np.mean(distances <= np.sort(exact_distances)[:, rows.shape[1] - 1, None])


@pytest.mark.parametrize("overlap", [10, 50, 90])
def test_signature_agreement_is_binomial_in_jaccard_similarity(overlap):
    starts = range(0, 400_000, 200)
    pairs = [range(start + shift, start + shift + 100) for start in starts for shift in (0, 100 - overlap)]
    signatures = compute_signatures(
        SetMetric("jaccard").encode_items(pairs), np.arange(len(pairs)), thread_count=2
    )
    agreement, similarity = (signatures[::2] == signatures[1::2]).sum(axis=1), overlap / (200 - overlap)
    probability = similarity + (1 - similarity) / 256
    assert agreement.mean() == pytest.approx(HASH_COUNT * probability, abs=0.5)
    assert agreement.var() == pytest.approx(HASH_COUNT * probability * (1 - probability), rel=0.15)


@pytest.mark.parametrize("recall", [0.8, 0.95, 0.99])
def test_lsh_on_unseen_queries_reaches_recall(dataset, recall):
    items, queries, exact_distances = dataset
    index = nk.Index(items, "jaccard", method="lsh", recall=recall)
    assert compute_recall(index.search(queries, 5), exact_distances) >= recall - 0.01
    assert index.method_ == "lsh"

    distances, rows = index.within(queries, 0.4)
    assert index.method_ == "lsh"
    assert all(
        (exact_distances[query, rows[query]] == query_distances).all() and (query_distances <= 0.4).all()
        for query, query_distances in enumerate(distances)
    )
    assert recall <= sum(map(len, rows)) / np.count_nonzero(exact_distances <= 0.4) <= 1


def test_lsh_with_wide_radius_disjoint_queries_or_mask_returns_neighbors(dataset):
    items, queries, exact_distances = dataset
    index = nk.Index(items, "jaccard", method="lsh", recall=0.9)
    assert [len(rows) for rows in index.within(queries[:2], 1.0)[1]] == [len(items)] * 2
    assert index.search([set(), {"unseen"}], 3)[0].tolist() == [[1, 1, 1]] * 2
    mask = np.arange(len(items)) % 2 == 0
    assert (
        compute_recall(index.search(queries, 3, where=mask), np.where(mask, exact_distances, np.inf)) >= 0.89
    )


def test_lsh_after_add_remove_and_save_keeps_recall(dataset, tmp_path):
    items, queries, exact_distances = dataset
    index = nk.Index(items[:-50], "jaccard", method="lsh", recall=0.95)
    index.search(queries, 5)
    index.add(items[-50:])
    index.remove(range(30))
    exact_distances = np.where(np.arange(len(items)) < 30, np.inf, exact_distances)
    assert compute_recall(index.search(queries, 5), exact_distances) >= 0.94
    index.save(tmp_path / "sets.nk")
    for copy in (storage.load_object(tmp_path / "sets.nk", mmap=True), pickle.loads(pickle.dumps(index))):
        np.testing.assert_array_equal(copy.search(queries, 5), index.search(queries, 5))
        assert copy.method_ == "lsh"


def test_lsh_within_finds_near_duplicate_sequences():
    rng = np.random.default_rng(0)
    strands = ["".join(row) for row in rng.choice(list("ACGT"), (300, 500))]
    strands += [strand[:200] + "A" + strand[203:] for strand in strands[:50]]
    index = nk.Index(strands, nk.Spectrum(p=12, distance="jaccard"), method="lsh", recall=0.999)
    rows = index.within(radius=0.2)[1]
    assert [query_rows.tolist() for query_rows in rows[:60]] == [[300 + row] for row in range(50)] + [[]] * 10
    assert index.method_ == "lsh"


def test_recall_below_one_without_jaccard_is_exact_or_raises(dataset):
    items, queries, _ = dataset
    index = nk.Index(items, "cosine", recall=0.9)
    np.testing.assert_array_equal(index.search(queries, 3), nk.Index(items, "cosine").search(queries, 3))
    assert index.recall_ == 1
    for metric, method in (("cosine", "lsh"), ("jaccard", "ivf")):
        with pytest.raises(nk.InputError, match='"lsh" with Jaccard'):
            nk.Index(items, metric, method=method, recall=0.9)


@pytest.mark.parametrize(
    "corrupt_state",
    [
        lambda state: list(state.values()),
        lambda state: {"signatures": state["signatures"]},
        lambda state: state | {"signatures": state["signatures"][1:]},
        lambda state: state | {"trees": state["trees"] + np.uint64(1)},
    ],
    ids=["positional", "missing field", "wrong shape", "index out of range"],
)
def test_minhash_index_from_damaged_state_raises(corrupt_state):
    metric, rows = SetMetric("jaccard"), np.arange(40)
    items = metric.encode_items(make_clustered_sets(40))
    state = MinHashIndex(items, rows, metric, Forest.build(items, rows, thread_count=1)).get_state()
    MinHashIndex.from_state(items, rows, metric, state)
    with pytest.raises(nk.InputError, match="damaged"):
        MinHashIndex.from_state(items, rows, metric, corrupt_state(state))
