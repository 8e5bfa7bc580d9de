"""Wide rows are searched by their leading principal axes, where those rank the neighbors well."""

import numpy as np
import pytest

import nearkin as nk
from tests.search.approximate.helpers import (
    assert_batch_independent,
    assert_results_equal,
    compute_reference_distances,
    make_approximate_index,
    make_low_rank_rows,
    measure_recall,
    prepare_segment,
)

ITEMS, QUERIES = make_low_rank_rows(8000, column_count=300)


def get_inverted_file(index):
    return prepare_segment(index).index.inverted_file


@pytest.mark.parametrize(
    ("metric", "method", "recall"),
    [
        ("euclidean", "ivf", 0.99),
        ("euclidean", "ivf+graph", 0.9),
        ("cosine", "ivf", 0.95),
        ("dot", "ivf", 0.9),
    ],
)
def test_search_on_projected_rows_reaches_the_recall_in_any_batch(metric, method, recall):
    index = make_approximate_index(ITEMS, metric, method, recall)
    distances = compute_reference_distances(QUERIES, ITEMS, metric)
    assert measure_recall(index.search(QUERIES), distances) >= recall - 0.01
    assert index.method_ == "ivf"
    assert len(get_inverted_file(index).axes) == 64
    assert_batch_independent(index, QUERIES)


def test_search_with_queries_outside_the_axes_reaches_the_recall():
    index = make_approximate_index(ITEMS, recall=0.95)
    axes = get_inverted_file(index).axes
    noise = 5 * np.random.default_rng(1).standard_normal(QUERIES.shape)
    queries = QUERIES + noise - noise @ axes.T @ axes
    assert measure_recall(index.search(queries), compute_reference_distances(queries, ITEMS)) >= 0.93


def test_index_of_clusters_with_isotropic_noise_keeps_all_columns():
    """The leading axes separate the clusters, but not the neighbors within one."""
    rng = np.random.default_rng(2)
    items = 3 * rng.standard_normal((20, 200))[rng.integers(20, size=4000)] + rng.standard_normal((4000, 200))
    assert get_inverted_file(make_approximate_index(items)).axes is None


@pytest.mark.parametrize("factor", [1e-150, 1e150])
def test_search_on_projected_rows_in_another_unit_reaches_the_recall(factor):
    index = make_approximate_index(ITEMS * factor)
    distances, rows = index.search(QUERIES * factor)
    assert measure_recall((distances / factor, rows), compute_reference_distances(QUERIES, ITEMS)) >= 0.89
    assert get_inverted_file(index).axes is not None


def test_search_on_projected_rows_finds_a_huge_outlier():
    items = np.vstack([ITEMS, 1e20 * ITEMS[:1]])
    index = make_approximate_index(items)
    assert index.search(items[-2:], 1)[1].ravel().tolist() == [len(items) - 2, len(items) - 1]
    assert get_inverted_file(index).axes is not None


@pytest.mark.parametrize("last_value", [7, 7.5, 256, -1])
def test_search_on_floats_reads_a_byte_copy_only_if_it_is_lossless(last_value):
    items, queries = (np.clip(np.rint(10 * rows + 128), 0, 255) for rows in (ITEMS, QUERIES))
    items[-1, -1], queries[0] = last_value, items[-1] + 0.25
    index = make_approximate_index(items)
    assert measure_recall(index.search(queries), compute_reference_distances(queries, items)) >= 0.89
    assert (get_inverted_file(index).byte_items is not None) == (last_value == 7)


def test_projected_index_after_save_gives_identical_results(tmp_path):
    index = make_approximate_index(np.clip(np.rint(10 * ITEMS + 128), 0, 255), method="ivf+graph")
    queries = 10 * QUERIES + 128
    index.save(tmp_path / "index.nk")
    assert_results_equal(nk.load(tmp_path / "index.nk").search(queries), index.search(queries))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("axes", np.zeros((64, 299), np.float32)),
        ("axes", np.zeros((60, 300), np.float32)),
        ("byte_items", np.zeros((10, 300), np.uint8)),
    ],
)
def test_state_with_an_array_of_the_wrong_shape_is_rejected(field, value):
    state = make_approximate_index(ITEMS).get_state()
    structure = state["structure"]
    state["structure"] = structure._replace(index_state=structure.index_state._replace(**{field: value}))
    with pytest.raises(nk.InputError, match="damaged"):
        nk.Index.from_state(state)
