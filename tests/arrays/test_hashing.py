"""Row hashes of arrays, and the shuffle by content."""

import numpy as np
from scipy.sparse import csr_array

from nearkin.arrays.hashing import hash_matrix_rows, hash_segments, mix_bits, shuffle_by_content


def test_mix_bits_zero_gives_first_splitmix64_output():
    assert mix_bits(np.zeros(1, np.uint64)).tolist() == [0xE220A8397B1DCDAF]


def test_hash_matrix_rows_sparse_and_dense_give_same_distinct_hashes():
    grid = np.indices((9, 9, 9)).reshape(3, -1).T - 4.0
    hashes = hash_matrix_rows(grid)
    assert len(np.unique(hashes)) == len(grid)
    np.testing.assert_array_equal(hash_matrix_rows(csr_array(grid)), hashes)


def test_hash_segments_order_and_length_change_hash():
    hashes = hash_segments(np.array([1, 2, 2, 1, 0, 1, 2]), np.array([2, 2, 0, 1, 2]))
    assert hashes[0] == hashes[4]
    assert len(set(hashes.tolist())) == 4


def test_shuffle_by_content_duplicates_are_drawn_independently():
    hashes = np.repeat(np.arange(2, dtype=np.uint64), 500)
    order = shuffle_by_content(hashes, seed=3)
    assert sorted(order) == list(range(1000))
    assert 0.35 < hashes[order[:100]].mean() < 0.65
    np.testing.assert_array_equal(hashes[::-1][shuffle_by_content(hashes[::-1], seed=3)], hashes[order])
    assert sorted(shuffle_by_content(hashes, distinct=True)) == [0, 500]
    assert (shuffle_by_content(hashes, seed=4) != order).any()
