import numpy as np
import polars as pl
import pytest
from rapidfuzz.distance import Hamming, Levenshtein
from rapidfuzz.process import cdist

import nearkin as nk
from nearkin.distances.strings import StringHamming
from tests.search.exact import reference_distances
from tests.search.exact.assertions import assert_distance_apis_agree, assert_exact_neighbors
from tests.search.exact.datasets import WIDE_ALPHABET, make_similar_strings

RAPIDFUZZ_SCORERS = {
    "levenshtein": Levenshtein.distance,
    "mismatches": Hamming.distance,
    "hamming": Hamming.normalized_distance,
}


@pytest.mark.parametrize("metric", RAPIDFUZZ_SCORERS)
@pytest.mark.parametrize(
    ("count", "lengths", "alphabet"),
    [
        (900, range(12), "abcdefghijklmnopqrstuvwxyzABC"),
        (500, range(5), "ab"),
        (400, [0, 31, 32, 33, 63, 64, 65, 128, 129], "ACGT"),
        (400, range(20, 90), WIDE_ALPHABET),
        (230, range(500, 700), "ACGT"),
    ],
)
def test_string_kernels_match_rapidfuzz(force_kernels, metric, count, lengths, alphabet):
    strings = make_similar_strings(count, lengths, alphabet, seed=count)
    queries, items = [*strings[:150], "", "?unseen?"], strings[150:]
    expected = cdist(queries, items, scorer=RAPIDFUZZ_SCORERS[metric], dtype=np.float64)
    assert_distance_apis_agree(queries, items, metric, expected)
    index = nk.Index(items, metric)
    for query, row in zip(queries[:10], expected, strict=False):
        assert_exact_neighbors(index.search([query], 3), row[None])


@pytest.mark.parametrize(
    ("metric", "compute_distance"),
    [("mismatches", reference_distances.count_mismatches), ("hamming", reference_distances.compute_hamming)],
)
def test_hamming_with_unequal_lengths_counts_extra_positions(force_numpy, metric, compute_distance):
    strings = make_similar_strings(30, range(8), "abc", seed=0)
    assert_distance_apis_agree(
        strings,
        strings,
        metric,
        reference_distances.compute_distance_matrix(strings, strings, compute_distance),
    )


@pytest.mark.parametrize(
    ("a", "b", "edits"),
    [
        ("kitten", "sitting", 3),
        ("delta", "delata", 1),
        ("", "", 0),
        ("", "abc", 3),
        ("naïve😀", "naive😁", 2),
        ("a\0b", "a\ud800b", 1),
        ("abé中😀\0", list("abé中😀\0"), 0),
        (["a long token, one", "", "a\0b", "éa"], ["a long token, two", "", "a\0c", "éb"], 3),
        (["open", "read", "close"], ["open", "close"], 1),
        ([1, 2, 3, "4"], (1.0, np.int32(2), 4, 4), 2),
        ([("a", 1), None], [("a", 1.0), 2**70], 1),
    ],
)
def test_levenshtein_on_known_pairs_returns_edit_count(force_each_implementation, a, b, edits):
    assert nk.distance(a, b, "levenshtein") == edits
    assert nk.pairwise([a], [b], "levenshtein").tolist() == [[edits]]


def test_levenshtein_on_token_lists_with_large_vocabulary_matches_rapidfuzz(force_kernels):
    rng = np.random.default_rng(0)
    lists = [(rng.zipf(1.2, length) % 5000).tolist() for length in rng.integers(80, size=300)]
    expected = cdist(lists[:40], lists[40:], scorer=Levenshtein.distance)
    assert_distance_apis_agree(lists[:40], lists[40:], "levenshtein", expected)


def test_string_hamming_on_unequal_token_lists_matches_reference(force_each_implementation):
    lists = [["open", "read"], ["open", "write", "close"], []]
    assert_distance_apis_agree(
        lists,
        lists,
        StringHamming(),
        reference_distances.compute_distance_matrix(lists, lists, reference_distances.compute_hamming),
    )


def test_levenshtein_on_long_strings_matches_rapidfuzz(force_kernels):
    strings = make_similar_strings(8, [9000], "ACGT", seed=1)
    strings += [strings[0][300:], strings[0][::-1]]
    expected = cdist(strings[:2], strings, scorer=Levenshtein.distance)
    assert_exact_neighbors(nk.Index(strings, "levenshtein").search(strings[:2], 4), expected)
    assert [nk.distance(strings[0], text, "levenshtein") for text in strings[-3:]] == expected[
        0, -3:
    ].tolist()


@pytest.mark.parametrize("container", [tuple, np.array, pl.Series])
def test_index_accepts_any_string_container(container):
    assert nk.Index(container(["fig", "pear"]), "levenshtein").search(container(["peas"]), 1)[1].tolist() == [
        [1]
    ]


@pytest.mark.parametrize(
    ("items", "metric", "message"),
    [
        ("kitten", "levenshtein", r"list of strings, not one str.*\[item\]"),
        (["a", None], "levenshtein", "Row 1 of the items is None"),
        (pl.DataFrame({"name": ["a"]}), "levenshtein", "Pass the one column"),
        ([[object()]], "levenshtein", "cannot be a token"),
        (["a", "b"], "euclidean", 'Use metric="levenshtein"'),
        (["ab"], nk.Hamming(weights=[1, 2]), r"Pass list\(text\)"),
        ([], "levenshtein", "no items"),
    ],
)
def test_index_with_invalid_strings_raises(items, metric, message):
    with pytest.raises(nk.InputError, match=message):
        nk.Index(items, metric)
