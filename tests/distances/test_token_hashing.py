"""Saved files contain token keys and category codes, so they must equal those of the first release."""

import pytest

import nearkin as nk
from nearkin.distances.token_hashing import hash_tokens

GRAPH = {"nodes": ["C", "O"], "sources": [0], "targets": [1]}


def test_hash_tokens_of_mixed_types_returns_released_keys():
    tokens = ["a", "é", "oak", "a token of more than 16 bytes", 7, 2.5, (1, "x")]
    assert hash_tokens(tokens).tolist() == [
        97,
        233,
        3553075140290821907,
        7651761468970812138,
        3475758067457208727,
        523632094336342736,
        2519967795641779171,
    ]


def test_hash_tokens_of_equal_numbers_returns_one_key():
    one, *equal_numbers, text = hash_tokens([1, 1.0, True, "1"]).tolist()
    assert equal_numbers == [one, one] and text != one


@pytest.mark.parametrize(
    ("metric", "item", "expected_keys"),
    [
        (nk.Spectrum(3), "GATT", [5564444785306925753, 8893358429428616451]),
        (nk.TfIdf(size=2), "Red oak", [5487438052903340775]),
        (
            nk.KHop(1),
            GRAPH,
            [2201894350312935125, 4884969805837051793, 7897875446801961082, 8275176551047676514],
        ),
    ],
    ids=["spectrum", "tfidf", "khop"],
)
def test_bag_metric_encoding_has_released_keys(metric, item, expected_keys):
    assert metric.encode_items([item]).values.tolist() == expected_keys


def test_category_encoding_has_released_code():
    assert nk.Hamming().encode_items([["oak"]]).ravel().tolist() == [7358080938595053.0]
