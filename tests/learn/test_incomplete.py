"""Queries that lack columns which the training rows had."""

from copy import copy
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin import prepare
from nearkin.learn import incomplete, masked_models
from nearkin.learn.table_index import matches

AMES_FIELDS = (
    "Overall Qual,Gr Liv Area,Neighborhood,Year Built,Total Bsmt SF,Garage Cars,Lot Area,Full Bath,"
    "Overall Cond,BsmtFin SF 1"
)


def make_correlated_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(row_count, 1)) + rng.normal(0, 0.7, (row_count, 7))
    y = np.exp(numbers[:, 0] / 2) + numbers[:, 1:4].sum(axis=1) + rng.normal(0, 0.2, row_count)
    grades = np.array(["p", "q", "r"])[np.digitize(numbers[:, 1], [-0.5, 0.5])]
    return pl.DataFrame(numbers, list("abcdefg")).with_columns(grade=grades), y


def blank_columns(table, names):
    return table.with_columns(pl.lit(None, table[name].dtype).alias(name) for name in names)


def blank_random_cells(table, fraction):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        [c.clone().scatter(np.flatnonzero(rng.random(len(c)) < fraction), None) for c in table]
    )


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def compute_coverage(model, X, y):
    result = model.predict_table(X, 0.9)
    return ((result["lower"].to_numpy() <= y) & (y <= result["upper"].to_numpy())).mean()


@pytest.fixture(scope="module")
def model():
    return nk.Regressor().fit(*make_correlated_rows(800, 0))


@pytest.mark.parametrize("names", [["a"], ["a", "b", "grade"], list("abcdef")])
def test_predict_with_blank_columns_matches_fit_on_the_others(model, names):
    (X, y), (queries, y_true) = make_correlated_rows(800, 0), make_correlated_rows(1000, 1)
    reference, queries = nk.Regressor().fit(X.drop(names), y), blank_columns(queries, names)
    assert compute_rmse(model, queries, y_true) < 1.15 * compute_rmse(reference, queries, y_true)
    assert 0.85 < compute_coverage(model, queries, y_true) < 0.95


def test_predict_with_all_columns_blank_gives_the_mean(model):
    X, y = make_correlated_rows(800, 0)
    assert model.predict(blank_columns(X[:1], X.columns)) == pytest.approx(y.mean(), abs=0.05)


def test_predict_with_distinct_masks_shares_calibrations(model):
    queries, y_true = make_correlated_rows(300, 1)
    assert compute_coverage(model, blank_random_cells(queries, 0.35), y_true) > 0.85
    calibration_count = incomplete._get_cache(model.model_).factory._get_calibration.cache_info().currsize
    assert calibration_count <= masked_models.LEVEL_COUNT + queries.width


def test_predict_with_blank_column_after_load_fits_and_calibrates_nothing(model, tmp_path, monkeypatch):
    queries = blank_columns(make_correlated_rows(20, 1)[0], ["a"])
    model.save(tmp_path / "model.nk")
    expected = model.predict(queries)
    monkeypatch.delattr(masked_models, "fit_additive_model")
    monkeypatch.delattr(masked_models.MaskedModelFactory, "calibrate_mask")
    np.testing.assert_array_equal(nk.load(tmp_path / "model.nk").predict(queries), expected)


def test_predict_with_blank_column_without_saved_folds_reaches_coverage(model):
    """A file of format version 2 has no folds."""
    old_model = nk.Regressor.from_model(replace(model.model_, fold_coefficients=None))
    queries, y_true = make_correlated_rows(600, 1)
    assert 0.85 < compute_coverage(old_model, blank_columns(queries, ["b"]), y_true) < 0.95


def test_predict_with_blank_column_after_add_keeps_folds_of_fit(model):
    extended = copy(model).add(*make_correlated_rows(300, 2))
    queries, y_true = make_correlated_rows(600, 1)
    assert 0.85 < compute_coverage(extended, blank_columns(queries, ["b"]), y_true) < 0.95
    tuning_set = incomplete._get_cache(extended.model_).factory._tuner.tuning_set
    is_fitted, row_folds = tuning_set.rows < 800, model.model_.fold_coefficients.row_folds
    np.testing.assert_array_equal(tuning_set.folds[is_fitted], row_folds[tuning_set.rows[is_fitted]])


@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "euclidean"},
        {"metric": "gower"},
        {"metric": "cosine", "n_neighbors": 10, "weights": "uniform"},
        {"scale": "zscore"},
        {"reduce": 4},
        {"prepare": [prepare.Scale("robust")]},
    ],
    ids=str,
)
def test_predict_with_blank_columns_under_other_settings_reaches_coverage(settings):
    (X, y), (queries, y_true) = make_correlated_rows(600, 0), make_correlated_rows(800, 1)
    model, queries = nk.Regressor(**settings).fit(X, y), blank_columns(queries, [*"abcd", "grade"])
    assert 0.85 < compute_coverage(model, queries, y_true) < 0.95
    explanation = model.explain(queries[:5], top=None)
    sums = np.bincount(explanation["query"], explanation["weight"] * explanation["value"])
    np.testing.assert_allclose(sums, model.predict(queries)[:5], atol=1e-9)
    assert explanation["neighbor.a"].count() == explanation["row"].count()
    assert model.predict_table(blank_columns(X[:1], X.columns), 0.9)["prediction"].is_finite().all()


def test_predict_with_blank_column_under_named_metric_equals_fit_on_the_others():
    (X, y), (queries, _) = make_correlated_rows(200, 0), make_correlated_rows(100, 1)
    model, reference = (
        nk.Regressor(5, metric="manhattan", weights="uniform").fit(rows, y)
        for rows in (X, X.drop("b", "grade"))
    )
    np.testing.assert_allclose(
        model.predict(blank_columns(queries, ["b", "grade"])), reference.predict(queries)
    )


def test_predict_with_blank_cells_ignores_batch_and_earlier_calls(model):
    queries = blank_random_cells(make_correlated_rows(8, 1)[0], 0.25)
    expected, fresh = model.predict_table(queries, 0.9), nk.Regressor().fit(*make_correlated_rows(800, 0))
    assert pl.concat(fresh.predict_table(queries[row], 0.9) for row in range(7, -1, -1)).equals(
        expected.reverse()
    )


def test_explain_with_blank_cells_sums_to_prediction(model):
    queries = blank_columns(blank_random_cells(make_correlated_rows(8, 1)[0], 0.1), ["a"])
    explanation = model.explain(queries, top=None)
    sums = np.bincount(explanation["query"], explanation["weight"] * explanation["value"])
    np.testing.assert_allclose(sums, model.predict(queries), atol=1e-9)
    assert not explanation["differs"].str.split(", ").list.contains("a").any()
    nearest_rows = explanation.group_by("query", maintain_order=True).first()["row"]
    assert model.kneighbors(queries, 1)[1][:, 0].tolist() == nearest_rows.to_list()


def test_predict_with_informative_missing_values_keeps_their_evidence():
    X, _ = make_correlated_rows(400, 0)
    X = X.with_columns(g=pl.when(pl.int_range(400) % 2 == 0).then("g"))
    model = nk.Classifier().fit(X, np.arange(400) % 2)
    assert model.score(blank_columns(X, ["a"]), np.arange(400) % 2) > 0.95


@pytest.mark.parametrize("estimator_class", [nk.Regressor, nk.Classifier])
def test_predict_with_irrelevant_blank_column_keeps_boosted_trees(estimator_class):
    X = pl.DataFrame(np.random.default_rng(0).normal(size=(1500, 8)), list("abcdefgh"))
    is_inside = ((X["a"] > -0.5) & (X["b"] > -0.5) & (X["c"] > -0.5)).to_numpy()
    y = is_inside * 1.0 if estimator_class is nk.Regressor else is_inside
    model, queries = estimator_class().fit(X[:800], y[:800]), blank_columns(X[800:], ["h"])
    assert model.score(queries, y[800:]) > model.score(X[800:], y[800:]) - 0.02

    queries = blank_columns(X[800:850], ["a"])
    assert model.predict_table(queries[:1], 0.9).equals(model.predict_table(queries, 0.9)[:1])
    contributions = model.predict_contributions(queries)
    assert not contributions["a"].to_numpy().any() and contributions["b"].to_numpy().any()


def make_store_sales(effects, row_count, seed):
    rng = np.random.default_rng(seed)
    stores, x = rng.choice(list(effects), row_count), rng.normal(size=row_count)
    y = np.array([effects[store] for store in stores]) + 3 * x + rng.normal(size=row_count)
    return pl.DataFrame({"store": stores, "x": x}), y


@pytest.fixture(scope="module")
def store_model():
    return nk.Regressor().fit(*make_store_sales({"Ash": 0, "Elm": 10, "Fir": 20, "Oak": 30}, 300, 0))


def test_predict_interval_with_unseen_category_equals_blank_and_reaches_coverage(store_model):
    queries, y_true = make_store_sales({"Yew": 5}, 200, 1)
    expected = store_model.predict_table(blank_columns(queries, ["store"]), 0.9)
    assert store_model.predict_table(queries, 0.9).equals(expected)
    assert store_model.predict_table(queries[:1], 0.9).equals(expected[:1])
    assert compute_coverage(store_model, queries, y_true) > 0.85


def test_predict_table_with_unseen_category_gives_label_set_of_all_classes():
    X, y = make_store_sales({"Ash": 0, "Elm": 100}, 300, 0)
    model = nk.Classifier().fit(X, y > 50)
    result = model.predict_table(X.with_columns(store=pl.lit("Yew")), 0.9)
    assert result["labels"].list.len().mean() > 1.6


def test_extract_queries_with_added_category_masks_only_other_unseen_ones(store_model):
    extended = copy(store_model).add(*make_store_sales({"Yew": 5}, 2, 1))
    queries = pl.DataFrame({"store": ["Yew", "yew", "Bay", "Ash"], "x": 0.0})
    masks = incomplete.extract_queries(extended.model_, queries).masks
    assert masks.any(axis=1).tolist() == [False, False, True, False]


def test_extract_queries_with_frequent_singleton_categories_masks_nothing():
    X, y = make_store_sales({f"store {index}": index % 7 for index in range(100)}, 200, 0)
    model = nk.Regressor(columns={"store": "nominal"}).fit(X, y)
    assert incomplete.extract_queries(model.model_, {"store": ["Yew"], "x": [0]}).masks is None


def test_predict_interval_with_blank_text_reaches_coverage():
    rng = np.random.default_rng(0)
    x, is_large = rng.normal(size=900), rng.random(900) < 0.5
    notes = [
        f"a {'large heavy' if large else 'small light'} parcel number {i}" for i, large in enumerate(is_large)
    ]
    X, y = pl.DataFrame({"x": x, "note": notes}), x + 10 * is_large + rng.normal(0, 0.3, 900)
    model = nk.Regressor(columns={"note": "text"}).fit(X[:400], y[:400])
    assert compute_rmse(model, X[400:], y[400:]) < 1
    assert 0.84 < compute_coverage(model, blank_columns(X[400:], ["note"]), y[400:]) < 0.96


def test_predict_on_ames_with_ten_fields_matches_fit_on_those(data):
    table = nk.read(data / "tables" / "AmesHousing.tsv").sample(fraction=1, shuffle=True, seed=0)
    X, y, fields = table.drop("SalePrice"), table["SalePrice"].to_numpy(), AMES_FIELDS.split(",")
    model, reference = (nk.Regressor().fit(rows[:2200], y[:2200]) for rows in (X, X.select(fields)))
    queries = blank_columns(X[2200:], X.drop(fields).columns)
    assert compute_rmse(model, queries, y[2200:]) < 1.15 * compute_rmse(reference, queries, y[2200:])
    assert 0.86 < compute_coverage(model, queries, y[2200:]) < 0.95


@pytest.mark.parametrize("price", [3.0, 50.0, 900.0])
def test_neighbors_with_shared_missing_value_finds_the_same_title(price):
    titles = [
        f"{color} {item} model {color[0]}{len(item)}"
        for color in ("red", "blue", "green")
        for item in ("kettle", "lamp", "chair")
    ]
    products = pl.DataFrame({"title": titles, "price": [price, 20, 30, 40, 60, 70, 80, 90, None]})
    query, columns = blank_columns(products[:1], ["price"]), {"title": "text"}
    assert nk.neighbors(products, query, k=1, columns=columns)["row"].to_list() == [0]
    within_table = nk.neighbors(pl.concat([products, query]), k=2, columns=columns)
    assert within_table["query"].to_list() == np.repeat(np.arange(10), 2).tolist()
    assert (within_table["query"] != within_table["row"]).all() and within_table["row"][18] == 0


@pytest.mark.parametrize("options", [{"k": 3}, {"radius": 1.0}, {"k": 3, "radius": 1.0}], ids=str)
@pytest.mark.parametrize("has_queries", [False, True])
def test_neighbors_with_rare_masks_equals_index_for_each_mask(options, has_queries, monkeypatch):
    table = blank_random_cells(make_correlated_rows(150, 0)[0], 0.2)
    table = pl.concat([table, table[:5], blank_columns(table[:1], table.columns)])
    queries = table[100:] if has_queries else None
    actual = nk.neighbors(table, queries, **options)
    monkeypatch.setattr(matches, "MIN_INDEXED_QUERIES", 0)
    assert len(actual) and actual.equals(nk.neighbors(table, queries, **options))
    assert has_queries or (actual["query"] != actual["row"]).all()
