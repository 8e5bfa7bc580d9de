from functools import partial

import numpy as np
import pytest

import nearkin as nk
from tests.search.exact import reference_distances
from tests.search.exact.assertions import assert_distance_apis_agree
from tests.search.exact.datasets import make_random_walks


@pytest.mark.parametrize("window", [None, 0, 1, 4])
@pytest.mark.parametrize(
    ("lengths", "step_shape"), [([20], ()), (range(1, 25), ()), (range(9, 14), (3,)), ([1, 2, 7], (2, 2))]
)
def test_dtw_kernels_match_reference(force_kernels, window, lengths, step_shape):
    queries, items = (
        make_random_walks(6, lengths, step_shape, seed=1),
        make_random_walks(150, lengths, step_shape),
    )
    items += [queries[0], items[3]]
    expected = reference_distances.compute_distance_matrix(
        queries, items, partial(reference_distances.compute_dtw, window=window)
    )
    assert_distance_apis_agree(queries, items, nk.DTW(window=window), expected)


def test_dtw_search_on_integer_grid_breaks_ties_by_row(force_each_implementation):
    series = np.random.default_rng(0).integers(2, size=(24, 5))
    expected = reference_distances.compute_distance_matrix(
        series[:3], series, partial(reference_distances.compute_dtw, window=2)
    )
    assert_distance_apis_agree(series[:3], series, "dtw:window=2", expected)


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_dtw_with_extreme_magnitudes_matches_reference(force_kernels, scale):
    series = np.array(make_random_walks(40, [10]))
    expected = scale * reference_distances.compute_distance_matrix(
        series[:3], series, reference_distances.compute_dtw
    )
    assert_distance_apis_agree(scale * series[:3], scale * series, "dtw", expected)


def read_ucr_file(path):
    if path.suffix == ".txt":
        table = np.loadtxt(path)
        return table[:, 1:], table[:, 0]
    table = np.loadtxt(path.read_text().split("@data")[1].replace(":", ",").split(), delimiter=",")
    return table[:, :-1], table[:, -1]


@pytest.mark.parametrize(
    ("name", "euclidean_error", "dtw_error"),
    [
        ("GunPoint", 0.0867, 0.0933),
        ("Coffee", 0, 0),
        ("ECG200", 0.12, 0.23),
        ("ItalyPowerDemand", 0.0447, 0.0496),
    ],
)
def test_nearest_neighbor_on_ucr_data_matches_published_error(data, name, euclidean_error, dtw_error):
    (train, y_train), (test, y_test) = (
        read_ucr_file(next((data / "timeseries").glob(f"{name}_{split}.*"))) for split in ("TRAIN", "TEST")
    )
    for metric, error in (
        ("euclidean", euclidean_error),
        ("dtw:window=0", euclidean_error),
        ("dtw", dtw_error),
    ):
        rows = nk.Index(train, metric).search(test, 1)[1][:, 0]
        assert round(np.mean(y_train[rows] != y_test), 4) == error


def test_index_is_unaffected_by_modifying_input():
    series = np.array([[0.0, 1.0], [5.0, 6.0]])
    index = nk.Index(series, "dtw")
    series[:] = 9
    assert index.search([[5, 6]], 1)[0].tolist() == [[0]]


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([[1, np.nan]], "Row 0, step 1 of the queries is NaN"),
        ([[1], [2, 3, np.inf]], "Row 1, step 2 of the queries is inf"),
        ([[1e200]], "Rescale"),
        ([[1], []], "Row 1 of the queries.*at least one number"),
        ([1, 2, 3], r"single series as \[\[1, 2, 3\]\]"),
        ([["a", "b"]], "not a series"),
        ([[[1, 2]]], "2 channels, but the items have 1"),
        ([[[1, 2]], [1]], "Row 1 of the queries has 1 channels"),
    ],
)
def test_search_with_invalid_series_raises(queries, message):
    with pytest.raises(nk.InputError, match=message):
        nk.Index([[1, 2, 3]], "dtw").search(queries, 1)


@pytest.mark.parametrize("window", [0.1, -1, True, "wide"])
def test_dtw_with_invalid_window_raises(window):
    with pytest.raises(nk.InputError, match="in steps"):
        nk.DTW(window=window)
