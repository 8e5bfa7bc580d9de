import json

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file
from sklearn.neighbors import KNeighborsClassifier

import nearkin as nk
from nearkin.cli import run_command

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")


@pytest.fixture
def wide_problem(tmp_path):
    """Two files of 40 rows whose billion columns could not be made dense, and their non-zero columns."""
    rng = np.random.default_rng(0)
    labels = np.arange(80) % 2
    dense = rng.uniform(1, 2, (80, 12)) * (rng.random((80, 12)) < 0.4)
    dense[np.arange(80), labels] = 9
    dense[:40, -1] = 0  # Only the queries have the highest index.
    compact = csr_array(dense)
    wide = csr_array((compact.data, compact.indices * 80_000_000, compact.indptr), shape=(80, 10**9))
    paths = [str(tmp_path / name) for name in ("train.txt", "test.txt")]
    for path, rows in zip(paths, (slice(40), slice(40, None)), strict=True):
        dump_svmlight_file(wide[rows], labels[rows], path)
    return *paths, dense, labels


def test_read_libsvm_returns_sparse_rows(read_columns):
    assert read_columns("# note\n+1 qid:3 1:10 2:10 # first\n-1 qid:3\n-1 qid:4 7:-2.5e1\n") == {
        "label": [1, -1, -1],
        "qid": [3, 3, 4],
        "features": [
            {"indices": [1, 2], "values": [10, 10]},
            {"indices": [], "values": []},
            {"indices": [7], "values": [-25]},
        ],
    }


def test_read_clock_times_are_not_libsvm(read_columns):
    assert list(read_columns("1 09:30 10:05\n2 11:45 12:00\n3 08:15 09:00\n", "shifts.txt")) == [
        "x0",
        "x1",
        "x2",
    ]


@pytest.mark.parametrize("row", ["1 3:1 2:1", "1 2:x", "1 2:nan", "1 99999999999:1"])
def test_read_libsvm_malformed_row_raises_with_line(read_columns, row):
    with pytest.raises(nk.InputError, match=r"Line 3 .* index:value"):
        read_columns(f"1 1:1\n0 2:1\n{row}\n1 1:1\n", format="libsvm")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_classifier_libsvm_rows_match_scikit_learn(wide_problem, metric):
    train_path, test_path, dense, labels = wide_problem
    train = nk.read(train_path)
    model = nk.Classifier(metric=metric).fit(train.drop("label"), train["label"])
    reference = KNeighborsClassifier(3, metric=metric).fit(dense[:40], labels[:40])
    distances, indices = model.kneighbors(nk.read(test_path, like=model), 3)
    expected_distances, expected_indices = reference.kneighbors(dense[40:])
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_allclose(distances, expected_distances, atol=1e-9)


def test_commands_libsvm_fit_predict_and_evaluate(wide_problem, tmp_path, capsys):
    train_path, test_path, _, labels = wide_problem
    model_path, output_path = str(tmp_path / "model.nk"), str(tmp_path / "output.csv")
    assert run_command(["fit", train_path, "-t", "label", "-o", model_path]) == 0
    assert run_command(["predict", model_path, test_path, "-o", output_path]) == 0
    assert pl.read_csv(output_path)["prediction"].to_list() == labels[40:].tolist()
    assert nk.profile(nk.read(output_path))["features"].kind == "sparse"
    capsys.readouterr()
    assert run_command(["evaluate", train_path, "-t", "label", "--json", "--folds", "2"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"]["accuracy"] == 1
