"""Tables whose rows occur several times."""

import numpy as np
import pytest

import nearkin as nk


def make_table(row_count, feature_count, seed, is_discrete=False):
    rng = np.random.default_rng(seed)
    shape = (row_count, feature_count)
    X = rng.integers(6, size=shape) - 2.5 if is_discrete else rng.normal(size=shape)
    return X, (X[:, 0] + rng.normal(0, 1, row_count) > 0).astype(int)


@pytest.mark.parametrize("copy_count", [2, 19, 20, 75])
@pytest.mark.parametrize(("feature_count", "is_discrete"), [(1, False), (4, False), (3, True)])
def test_fit_on_repeated_table_matches_one_copy(feature_count, is_discrete, copy_count):
    (X, y), (queries, _) = (make_table(300, feature_count, seed, is_discrete) for seed in (0, 1))
    expected = nk.Classifier().fit(X, y)
    actual = nk.Classifier().fit(np.tile(X, (copy_count, 1)), np.tile(y, copy_count))
    assert actual.settings_ == expected.settings_
    assert actual.predict_proba(queries) == pytest.approx(expected.predict_proba(queries))
    assert actual.predict_set(queries) == expected.predict_set(queries)


def test_fit_with_unequal_copy_counts_matches_sample_weights():
    (X, y), (queries, _) = make_table(300, 4, 0), make_table(300, 4, 1)
    counts = np.random.default_rng(0).integers(20, 40, size=300)
    expected = nk.Classifier().fit(X, y, sample_weight=counts)
    actual = nk.Classifier().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert actual.predict_proba(queries) == pytest.approx(expected.predict_proba(queries))


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ({"a": [0.0, 0, 1, 1], "b": [0.0, 1, 0, 1]}, [0, 1, 1, 0]),
        ({"shop": [f"shop {letter}{other}" for letter in "abcdefgh" for other in "vwxyz"]}, [0, 1] * 20),
    ],
    ids=["xor", "categories"],
)
def test_fit_on_repeated_lookup_table_reproduces_it(table, labels):
    model = nk.Classifier().fit({name: values * 25 for name, values in table.items()}, labels * 25)
    assert model.predict(table).tolist() == labels


def test_fit_on_repeated_measurements_estimates_each_mean():
    rng = np.random.default_rng(0)
    X, means = rng.normal(size=(60, 4)), rng.normal(size=60)
    model = nk.Regressor().fit(X.repeat(40, axis=0), means.repeat(40) + rng.normal(0, 0.5, 2400))
    assert model.score(X, means) > 0.95
