"""Boosted trees: their evaluation, their inputs, and what they add to a model."""

import subprocess
import sys

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import nearkin as nk
from nearkin.learn.base_model.trees import forest as forest_module
from nearkin.learn.base_model.trees import lightgbm as binding
from nearkin.learn.base_model.trees.categories import PRIOR_ROW_COUNT, CategoryStatistics
from nearkin.learn.base_model.trees.lightgbm import BoostingRows, open_booster, parse_forest


def train_forest(class_count: int, min_leaf_rows: int = 5):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(6, 600)).round(1).astype(np.float32)
    labels = (inputs[0] * inputs[1] > 0) * (1 + (inputs[2] > 0))
    parameters = {"objective": "multiclass" if class_count > 1 else "l2", "num_class": class_count}
    parameters |= {"num_leaves": 32, "min_data_in_leaf": min_leaf_rows, "feature_fraction": 0.5}
    with open_booster(parameters, BoostingRows(inputs, labels, np.ones(600)), None) as booster:
        for _ in range(12):
            booster.add_round()
        text = booster.export_model()
    return parse_forest(text, class_count, 12), lightgbm.Booster(model_str=text), inputs


def make_conjunction(row_count: int, seed: int = 0) -> tuple[pl.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    numbers, shops = rng.uniform(size=(row_count, 6)), rng.integers(12, size=row_count)
    y = 4.0 * (numbers[:, :3] > 0.4).all(axis=1) * (shops % 3 > 0) + rng.normal(0, 0.5, row_count)
    return pl.DataFrame(numbers).with_columns(shop=pl.Series([f"shop {chr(97 + shop)}" for shop in shops])), y


def get_parts(estimator) -> tuple:
    return estimator.model_.encoder.base_model.parts


@pytest.mark.parametrize(("class_count", "min_leaf_rows"), [(1, 5), (3, 5), (3, 100), (1, 600)])
@pytest.mark.parametrize("row_count", [1, 31, 32, 260, 600])
def test_forest_sums_match_lightgbm_and_kernel(class_count, min_leaf_rows, row_count, monkeypatch):
    forest, reference, inputs = train_forest(class_count, min_leaf_rows)
    queries = inputs[:, :row_count] + np.float32(0.05)  # on the thresholds, up to rounding
    results, contributions = [], []
    for is_compiled in (False, True):
        monkeypatch.setattr(forest_module, "should_compile", lambda *_, answer=is_compiled: answer)
        results.append(forest.compute_sums(queries))
        contributions.append(forest.compute_contributions(queries))
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(*contributions)
    expected = reference.predict(queries.T, raw_score=True, num_threads=1).reshape(row_count, -1)
    np.testing.assert_allclose(results[0], expected, atol=1e-5)


@pytest.mark.parametrize("class_count", [1, 3])
def test_forest_contributions_sum_to_deviation_from_training_mean(class_count):
    forest, _, inputs = train_forest(class_count)
    sums = forest.compute_sums(inputs)
    np.testing.assert_allclose(
        forest.compute_contributions(inputs).sum(axis=1), sums - sums.mean(axis=0), atol=1e-6
    )


def test_category_statistics_match_naive_means_of_other_folds():
    rng = np.random.default_rng(0)
    numbers, y = rng.integers(6, size=(90, 2)).astype(np.float32), rng.normal(size=(90, 1))
    numbers[numbers == 5] = np.nan
    weights, folds = rng.uniform(0.5, 2, 90), np.arange(90) % 3
    statistics, row_statistics = CategoryStatistics.fit(
        np.array([[0, 0], [0, 1]]), numbers, y, weights, folds
    )
    deviations, is_equal = y[:, 0] - np.average(y[:, 0], weights=weights), np.nan_to_num(numbers, nan=9)
    is_equal = is_equal[:, None] == is_equal
    for key, matches in enumerate([is_equal[:, :, 0], is_equal.all(axis=2)]):
        for actual, used, own_count in (
            (statistics.look_up_rows(numbers), matches, 0),
            (row_statistics, matches & (folds[:, None] != folds), 1),
        ):
            means = used @ (weights * deviations) / (used @ weights + PRIOR_ROW_COUNT)
            np.testing.assert_allclose(actual[:, 2 * key], means, atol=1e-6)
            np.testing.assert_array_equal(actual[:, 2 * key + 1], matches.sum(axis=1) - own_count)
    assert not statistics.look_up_rows(np.float32([[-1, 0]])).any()


def test_regressor_conjunction_of_four_columns_is_learned():
    (X, y), (X_test, y_test) = make_conjunction(1500), make_conjunction(500, seed=1)
    model = nk.Regressor().fit(X, y)
    assert np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2)) < 0.5 * y_test.std()
    assert model.feature_importances_[3:6].sum() < 0.15


def test_base_model_conjunction_in_narrow_table_is_explained():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1500, 5))
    model = nk.Regressor().fit(X, 5 * (X[:, :3] > 0.5).all(axis=1) + rng.normal(0, 0.1, 1500))
    assert model.model_.encoder.base_model.explained_variance > 0.93


def test_classifier_pair_of_many_categories_is_learned():
    rng = np.random.default_rng(0)
    users, items = rng.integers(25, size=(2, 3000))
    y = rng.integers(2, size=(25, 25))[users, items]
    X = pl.DataFrame({"user": [f"u{user}" for user in users], "item": [f"i{item}" for item in items]})
    X = X.hstack(pl.DataFrame(rng.normal(size=(3000, 3))))
    model = nk.Classifier().fit(X[:2400], y[:2400])
    assert roc_auc_score(y[2400:], model.predict_proba(X[2400:])[:, 1]) > 0.95


@pytest.mark.parametrize("signal", [0, 1])
def test_fit_linear_or_random_target_drops_trees(signal):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 5))
    assert not get_parts(nk.Regressor().fit(X, signal * X.sum(axis=1) + rng.normal(size=1000)))


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_predict_with_trees_ignores_order_spelling_units_and_threads(class_count, tmp_path):
    (X, y), (queries, _) = make_conjunction(600), make_conjunction(40, seed=1)
    order = np.random.default_rng(0).permutation(len(y))

    def respell_table(table: pl.DataFrame) -> pl.DataFrame:
        changed = table.with_columns(pl.col("column_0") * 2.54 + 7, pl.col("shop").str.replace("a$", "z"))
        return changed.select(reversed(changed.columns))

    if class_count:
        y = np.digitize(y, [2, 0][: class_count - 1])
        first = nk.Classifier(n_jobs=1).fit(X, y)
        second = nk.Classifier(n_jobs=3).fit(respell_table(X)[order], 9 - y[order])
        expected, actual = first.predict_proba(queries), second.predict_proba(respell_table(queries))[:, ::-1]
    else:
        first = nk.Regressor(n_jobs=1).fit(X, y)
        second = nk.Regressor(n_jobs=3).fit(respell_table(X)[order], 1000 * y[order])
        expected, actual = first.predict(queries), second.predict(respell_table(queries)) / 1000
    assert get_parts(first)
    np.testing.assert_allclose(actual, expected, atol=1e-4)

    first.save(tmp_path / "model.nk")
    loaded = nk.load(tmp_path / "model.nk")
    predict = loaded.predict_proba if class_count else loaded.predict
    np.testing.assert_array_equal(np.concatenate([predict(queries[row]) for row in range(5)]), expected[:5])


def test_fit_with_trees_imports_no_lightgbm_package():
    script = """
import sys, numpy as np
from nearkin.learn.fit import fit_model
from nearkin.learn.settings import Settings
X = np.random.default_rng(0).uniform(size=(500, 4))
assert fit_model(X, 1.5 * (X[:, :3] > 0.3).all(axis=1), Settings(), "regression").encoder.base_model.parts
assert not {"lightgbm", "sklearn", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_fit_without_openmp_warns_and_omits_trees(monkeypatch, caplog):
    def fail_to_load(path: str):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(binding, "CDLL", fail_to_load)
    binding.load_library.cache_clear()
    try:
        assert not get_parts(nk.Regressor().fit(*make_conjunction(500)))
    finally:
        binding.load_library.cache_clear()
    assert "apt install libgomp1" in caplog.text


def make_degenerate_problem(name: str) -> tuple[np.ndarray, np.ndarray, dict]:
    rng = np.random.default_rng(0)
    X, rows = rng.uniform(size=(450, 3)), np.arange(450)
    y = 1.0 * (X > 0.3).all(axis=1)
    match name:
        case "unsplittable":
            return 1.0 * (rows[:, None] == [0, 1]), rng.normal(size=450), {"groups": rows}
        case "huge_target":
            return X, 1e200 * (y + X[:, 0]), {}
        case "heavy_tail":
            return X, np.exp(10 * y + 3 * rng.normal(size=450)), {}
        case "missing":
            return np.where(rng.uniform(size=X.shape) < 0.4, np.nan, X), y + X[:, 0], {}
        case "two_groups":
            return X, y + X[:, 0], {"groups": rows % 2}
        case "uneven_weights":
            return X, y + X[:, 0], {"sample_weight": 10.0 ** rng.integers(-6, 6, 450)}
        case "one_positive":
            return X, rows == 7, {}
    return X, np.where(rows == 7, 2, y).astype(int), {}


@pytest.mark.parametrize(
    "name",
    [
        "unsplittable",
        "huge_target",
        "heavy_tail",
        "missing",
        "two_groups",
        "uneven_weights",
        "one_positive",
        "rare_class",
    ],
)
def test_fit_degenerate_table_predicts_within_target_range_silently(name, capfd):
    X, y, options = make_degenerate_problem(name)
    model = (nk.Regressor() if y.dtype == float else nk.Classifier()).fit(X, y, **options)
    predictions, margin = model.predict(X[:20]) * 1.0, 0.2 * np.ptp(y * 1.0)
    assert y.min() - margin <= predictions.min() <= predictions.max() <= y.max() + margin
    assert "LightGBM" not in capfd.readouterr().out
