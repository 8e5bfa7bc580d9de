"""Names, spellings and units change no result."""

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import nearkin as nk
from tests.kind_samples import make_text

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

TRAIN_COUNT = 240


def make_mixed_table(rng, row_count=300):
    """Return codes, numbers and a score. Categories and columns have equal counts, so that counts tie."""
    codes = np.column_stack([rng.permutation(np.arange(row_count) % count) for count in (2, 2, 6, 60)])
    numbers = np.column_stack(
        [rng.normal(size=row_count), *(rng.permutation(row_count) % 7 * 0.5 for _ in range(2))]
    )
    score = codes[:, 0] + codes[:, 2] % 3 * numbers[:, 0] + numbers[:, 1] + rng.normal(size=row_count)
    return codes, numbers, score


def name_table(codes, numbers, rng):
    """Give the columns and the categories random names, and shuffle the columns."""
    columns = [np.array([f"c{code}x" for code in rng.permutation(60)])[column] for column in codes.T]
    names = [f"column_{letter}" for letter in rng.permutation(list("abcdefg"))]
    table = pl.DataFrame(dict(zip(names, [*columns, *numbers.T], strict=True)))
    return table.select(sorted(names)), dict.fromkeys(names[: len(columns)], "nominal")


def find_nearest_rows(X):
    return nk.neighbors(X, k=1, cells=False)["row"].to_numpy()


def find_euclidean_nearest_rows(X):
    return (cdist(X, X) + np.diag(np.full(len(X), np.inf))).argmin(axis=1)


@pytest.mark.parametrize("metric", ["auto", "gower"])
@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_fit_renamed_columns_categories_and_labels_give_same_predictions(class_count, metric):
    rng = np.random.default_rng(class_count)
    codes, numbers, score = make_mixed_table(rng)
    classes = np.argsort(np.argsort(score)) * class_count // len(score)

    def fit_and_predict(labels):
        X, kinds = name_table(codes, numbers, rng)
        if not class_count:
            model = nk.Regressor(metric=metric, columns=kinds).fit(X[:TRAIN_COUNT], score[:TRAIN_COUNT])
            return model.predict(X[TRAIN_COUNT:])
        model = nk.Classifier(metric=metric, columns=kinds).fit(
            X[:TRAIN_COUNT], labels[classes[:TRAIN_COUNT]]
        )
        return model.predict_proba(X[TRAIN_COUNT:])[:, np.searchsorted(model.classes_, labels)]

    labels = np.array(["ash", "elm", "fir", "oak"][:class_count])
    np.testing.assert_allclose(fit_and_predict(labels[::-1]), fit_and_predict(labels), rtol=1e-9)


def test_fit_swapped_text_column_names_give_same_predictions():
    rng = np.random.default_rng(0)
    first, second = ([make_text(label, rng) for label in rng.choice(["a", "b"], 80)] for _ in range(2))
    y = np.array([text.count("oak") for text in first]) + rng.normal(size=80)
    tables = pl.DataFrame({"note": first, "text": second}), pl.DataFrame({"text": first, "note": second})
    expected, actual = (nk.Regressor().fit(table[:60], y[:60]).predict(table[60:]) for table in tables)
    np.testing.assert_array_equal(actual, expected)


def test_evaluate_renamed_columns_and_categories_give_same_scores():
    rng = np.random.default_rng(0)
    codes, numbers, score = make_mixed_table(rng, 120)
    expected, actual = (
        nk.evaluate(X.with_columns(y=score), "y", columns=kinds, folds=2).scores
        for X, kinds in (name_table(codes, numbers, rng) for _ in range(2))
    )
    assert actual == pytest.approx(expected, rel=1e-9)


def test_fit_and_evaluate_never_call_polars_hash(monkeypatch):
    def reject_call(*args, **kwargs):
        raise AssertionError("Polars' hash changes between releases.")

    for owner, name in ((pl.Series, "hash"), (pl.Expr, "hash"), (pl.DataFrame, "hash_rows")):
        monkeypatch.setattr(owner, name, reject_call)
    rng = np.random.default_rng(0)
    labels = rng.choice(["a", "b"], 60)
    table = {"text": [make_text(label, rng) for label in labels], "size": rng.normal(size=60), "y": labels}
    assert nk.evaluate(table, "y", folds=2).scores["accuracy"] > 0.9


@pytest.mark.parametrize("column_count", [3, 31, 32, 200])
@pytest.mark.parametrize("container", [np.asarray, pl.DataFrame])
def test_neighbors_one_rescaled_column_keeps_nearest_rows(column_count, container):
    X = np.random.default_rng(0).normal(size=(300, column_count))
    rescaled = X * np.where(np.arange(column_count) == 1, 2.54, 1)
    np.testing.assert_array_equal(find_nearest_rows(container(rescaled)), find_nearest_rows(container(X)))


def test_neighbors_pixels_are_scaled_by_their_range_in_any_unit():
    X = load_digits().data[:400]
    X = X[:, np.ptp(X, axis=0) > 0]
    expected = np.sort(cdist(*[X / np.ptp(X, axis=0)] * 2))[:, 1]
    for factors in (1, np.linspace(1, 50, X.shape[1])):
        np.testing.assert_allclose(
            nk.neighbors(X * factors, k=1, cells=False)["distance"], expected, rtol=1e-5
        )


@pytest.mark.parametrize("column_count", [8, 64])
def test_neighbors_normalized_embeddings_use_euclidean_distance(column_count):
    X = np.random.default_rng(0).normal(size=(300, column_count)) / np.arange(1, column_count + 1)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    np.testing.assert_array_equal(find_nearest_rows(X), find_euclidean_nearest_rows(X))


def test_neighbors_large_offset_is_not_mistaken_for_normalization():
    X = np.random.default_rng(0).normal(size=(100, 3))
    np.testing.assert_array_equal(find_nearest_rows(X * [1, 100, 1] + [1e6, 0, 0]), find_nearest_rows(X))
