"""The options that `Imputer` shares with scikit-learn's `KNNImputer`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import KNNImputer

import nearkin as nk
from nearkin.cli import run_command

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

CELLS = {"kg": [1.0, -1, 3, 9], "cm": [10.0, 20, 21, 90], "empty": [-1.0] * 4}


def make_incomplete_matrix(row_count, seed):
    """Column 0 is mostly missing, so its donors need a search of their own. Row 0 has no value."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(row_count, 5))
    matrix[rng.random(matrix.shape) < [0.9, 0.3, 0.3, 0.1, 0]] = np.nan
    matrix[0] = np.nan
    return matrix


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_transform_under_nan_euclidean_matches_knn_imputer(weights):
    X, queries = make_incomplete_matrix(300, 0), make_incomplete_matrix(50, 1)
    options = {"n_neighbors": 4, "weights": weights, "metric": "nan_euclidean", "add_indicator": True}
    imputer, reference = nk.Imputer(**options).fit(X), KNNImputer(**options).fit(X)
    for rows in (X, queries):
        np.testing.assert_allclose(imputer.transform(rows), reference.transform(rows), atol=1e-7)
    assert (
        imputer.get_feature_names_out(list("abcde")).tolist()
        == reference.get_feature_names_out(list("abcde")).tolist()
    )


def test_transform_under_nan_euclidean_with_tied_donors_averages_all_of_them():
    X = np.c_[np.zeros(101), [*np.arange(100) % 2, np.nan]]
    assert nk.Imputer(1, metric="nan_euclidean").fit_transform(X)[-1, 1] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.DataFrame, lambda cells: np.array([*cells.values()], int).T]
)
@pytest.mark.parametrize(("keep_empty_features", "empty_cells"), [(None, [np.nan]), (True, [0]), (False, [])])
def test_transform_with_marker_and_empty_column_follows_options(
    container, keep_empty_features, empty_cells, tmp_path
):
    options = {"missing_values": -1, "add_indicator": True, "keep_empty_features": keep_empty_features}
    nk.Imputer(1, metric="nan_euclidean", **options).fit(container(CELLS)).save(tmp_path / "imputer.nk")
    imputer, expected = nk.load(tmp_path / "imputer.nk"), [3, 20, *empty_cells, 1]
    np.testing.assert_array_equal(np.array(imputer.transform(container(CELLS)), float)[1], expected)
    frame = imputer.set_output(transform="pandas").transform(container(CELLS))
    assert frame.columns[-1] in ("missingindicator_kg", "missingindicator_x0")
    np.testing.assert_array_equal(frame.to_numpy(float)[1], expected)


def test_impute_command_with_indicator_appends_flags(tmp_path):
    pl.DataFrame(CELLS).drop("empty").write_csv(source := tmp_path / "in.csv")
    options = ["--missing", "-1.0", "-k", "1", "--metric", "nan_euclidean", "--add-indicator"]
    run_command(["impute", str(source), *options, "-o", str(tmp_path / "out.csv")])
    assert pl.read_csv(tmp_path / "out.csv").row(1, named=True) == {
        "kg": 3,
        "cm": 20,
        "missingindicator_kg": True,
    }
