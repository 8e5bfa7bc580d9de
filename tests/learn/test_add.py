"""Appending rows to a fitted model."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy import sparse
from sklearn.base import clone

import nearkin as nk
from nearkin.learn.fit import refit_model


def test_add_with_fixed_settings_matches_full_fit():
    rng = np.random.default_rng(0)
    X, y = (
        rng.integers(5, size=(90, 2)),
        np.r_[rng.choice(["m", "z"], 60), rng.choice(["a", "m"], 30)],
    )
    for estimator_class, targets in ((nk.Classifier, y), (nk.Regressor, rng.random(90))):
        full_model, extended_model = (estimator_class(4, metric="euclidean", weights="uniform") for _ in "12")
        extended_model.fit(X[:3].tolist() + X[3:6].tolist(), targets[:6]).add(X[6:60], targets[6:60]).add(
            X[60:], targets[60:]
        )
        assert (
            extended_model.explain(X, 3)
            .drop("weight", "shown", "value", "prediction")
            .equals(full_model.fit(X, targets).explain(X, 3).drop("weight", "shown", "value", "prediction"))
        )
        actual, expected = (
            m.predict_table(X).select(pl.selectors.float()).to_numpy() for m in (extended_model, full_model)
        )
        assert actual == pytest.approx(expected)


def test_add_with_new_class_predicts_it(penguins):
    old, added = penguins.filter(pl.col("species") != "Chinstrap"), penguins.filter(species="Chinstrap")
    model = nk.Classifier().fit(old.drop("species"), old["species"]).add(added[::2], added["species"][::2])
    assert model.classes_.tolist() == ["Adelie", "Chinstrap", "Gentoo"]
    assert model.score(added[1::2], added["species"][1::2]) > 0.7
    assert model.score(old, old["species"]) > 0.95
    assert model.explain(added[:1], top=1)["row"][0] == old.height


def test_add_with_new_class_and_new_category_learns_both(houses):
    (X, y), (added, _) = houses(60), houses(20, 1)
    added = added.with_columns(town=pl.lit("Yew"))
    model = nk.Classifier().fit(X, np.where(y > 2000, "expensive", "cheap")).add(added[:15], ["listed"] * 15)
    assert set(model.predict(added[15:])) == {"listed"}


def make_three_classes(row_count, seed):
    """Return a table in which only "b" distinguishes class "z" from the others, and its labels."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=row_count)
    table = pl.DataFrame(rng.normal(size=(row_count, 6)), schema=list("abcdef")).with_columns(
        pl.col("a") + np.array([-4, 4, 4])[codes], pl.col("b") + 12 * (codes == 2), secret=pl.lit("hidden")
    )
    return table, np.array(list("xyz"))[codes]


@pytest.mark.parametrize("is_reloaded", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reduce": 3},
        {"prepare": "zscore"},
        {"reduce": 3, "metric": "euclidean"},
        {"class_weight": "balanced"},
        {"metric": "manhattan", "scale": "minmax"},
    ],
    ids=repr,
)
def test_add_with_new_class_matches_new_fit(settings, is_reloaded, tmp_path):
    (X, y), (queries, y_true) = make_three_classes(300, 0), make_three_classes(300, 1)
    settings, is_old = settings | {"columns": {"secret": "ignore"}}, y != "z"
    model = nk.Classifier(**settings).fit(X.filter(is_old), y[is_old])
    if is_reloaded:
        model.save(tmp_path / "model.nk")
        model = nk.load(tmp_path / "model.nk")
    model.add(X.filter(~is_old), y[~is_old])
    reference = nk.Classifier(**settings).fit(X, y)
    assert model.score(queries, y_true) > 0.95
    assert model.predict_proba(queries) == pytest.approx(reference.predict_proba(queries), abs=1e-4)
    assert model.predict_set(queries) == reference.predict_set(queries)


def test_add_with_new_class_keeps_groups_for_refit():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(90), 6)
    X, y = rng.normal(size=(90, 3))[groups] + rng.normal(0, 0.01, (540, 3)), rng.integers(3, size=90)[groups]
    is_old, queries = y < 2, rng.normal(size=(50, 3))
    model = nk.Classifier().fit(X[is_old], y[is_old], groups=groups[is_old])
    model.add(X[~is_old], y[~is_old], groups=groups[~is_old].astype(float))
    reference = nk.Classifier().fit(X, y, groups=groups)
    assert model.predict_proba(queries) == pytest.approx(reference.predict_proba(queries))
    assert model.predict_proba(queries).max(axis=1).mean() < 0.6  # The labels are noise.


def test_add_with_new_class_and_unsaved_items_appends_rows(tmp_path):
    nk.Classifier(1, metric="jaccard").fit([{1, 2}, {7, 8}], ["m", "z"]).save(tmp_path / "model.nk")
    model = nk.load(tmp_path / "model.nk").add([{4, 5}], ["a"])
    assert model.predict([{1}, {4}, {8}]).tolist() == ["m", "a", "z"]


def test_deferred_calibration_after_add_ignores_earlier_calls(houses):
    (X, y), settings = houses(200), {"metric": "euclidean", "weights": "uniform"}
    queried, untouched = (nk.Regressor(3, **settings).fit(X[:100], y[:100]) for _ in range(2))
    queried.predict_interval(X)
    actual, expected = (model.add(X[100:], y[100:]).predict_interval(X) for model in (queried, untouched))
    np.testing.assert_array_equal(actual, expected)


def make_inputs_by_name(codes, rng):
    """Return inputs of several forms, each with its settings, in which `codes` determine the rows."""
    words = np.array([["red", "ripe", "apple"], ["long", "bent", "banana"], ["tiny", "sour", "cherry"]])
    filler = ["fresh", "cheap", "from", "the", "market", "today", "with", "some", "more"]
    numbers = np.eye(3)[codes].repeat(2, axis=1) * 5 + rng.random((len(codes), 6))
    texts = [" ".join([*words[code], *rng.choice(filler, 5)]) for code in codes]
    named = pl.DataFrame(numbers).with_columns(sku=pl.int_range(len(codes)) * 3)
    return {
        "text": (pl.DataFrame({"review": texts}), {}),
        "id": (named, {"id": "sku", "reduce": 3}),
        "position": (numbers, {"columns": {0: "ignore"}, "reduce": 3}),
        "sparse": (sparse.csr_array(numbers * (numbers > 0.8)), {"reduce": 3}),
    }


@pytest.mark.parametrize("name", ["text", "id", "position", "sparse"])
def test_add_with_new_class_on_other_inputs_predicts_it(name):
    codes = np.repeat([0, 1, 2], 30)
    X, settings = make_inputs_by_name(codes, np.random.default_rng(0))[name]
    model = nk.Classifier(**settings).fit(X[:60], codes[:60]).add(X[60:80], codes[60:80])
    assert model.predict(X).tolist() == codes.tolist()
    assert model.explain(X[60:61], top=1)["row"][0] == 60


@pytest.mark.parametrize("settings", [{}, {"metric": "euclidean"}, {"reduce": 3}], ids=repr)
def test_add_with_new_class_after_image_files_are_deleted_predicts_it(settings, tmp_path):
    rng, codes = np.random.default_rng(0), np.repeat([0, 1, 2], 12)
    paths = [tmp_path / f"{index}.png" for index in range(len(codes))]
    for path, code in zip(paths, codes, strict=True):
        pixels = rng.integers(60, size=(16, 16), dtype=np.uint8)
        pixels[5 * code : 5 * code + 5] += 180
        Image.fromarray(pixels).save(path)
    X = pl.DataFrame({"photo": [str(path) for path in paths]})
    model = nk.Classifier(**settings).fit(X[:24], codes[:24])
    for path in paths[:24]:
        path.unlink()
    assert model.add(X[24:32], codes[24:32]).predict(X[32:]).tolist() == [2] * 4


def make_sales(shop_effects, row_count, seed):
    """Return `row_count` rows for each shop, and targets that add its effect to a multiple of "x"."""
    rng, shops = np.random.default_rng(seed), np.repeat(list(shop_effects), row_count)
    x = rng.normal(size=len(shops))
    y = 5 * x + np.repeat(list(shop_effects.values()), row_count) + rng.normal(size=len(shops))
    return pl.DataFrame({"x": x, "shop": shops}), y


@pytest.fixture
def refits(monkeypatch):
    """The row count of each refit."""
    row_counts = []

    def record_refit(model, **options):
        row_counts.append(len(model.training_set))
        return refit_model(model, **options)

    monkeypatch.setattr("nearkin.learn.add.refit_model", record_refit)
    return row_counts


@pytest.mark.parametrize(
    "settings", [{}, {"n_neighbors": 3, "metric": "euclidean", "weights": "uniform"}], ids=repr
)
def test_add_with_new_categories_matches_new_fit(settings):
    (X, y), new_effects = make_sales({"Ash": 0, "Elm": 0}, 100, 0), {"Fir": 100, "Oak": -100}
    (added, added_y), (queries, y_true) = make_sales(new_effects, 100, 1), make_sales(new_effects, 20, 2)
    model = nk.Regressor(**settings).fit(X, y).add(added, added_y)
    reference = nk.Regressor(**settings).fit(X.vstack(added), np.r_[y, added_y])
    assert model.predict(queries) == pytest.approx(reference.predict(queries))
    assert model.score(queries, y_true) > 0.95


def test_add_of_relevant_category_in_small_batches_refits_as_it_doubles(refits, tmp_path):
    model = nk.Regressor().fit(*make_sales({"Ash": 0, "Elm": 0}, 150, 0))
    for seed in range(1, 13):
        model.add(*make_sales({"Fir": 10}, 2, seed)).save(tmp_path / "model.nk")
        model = nk.load(tmp_path / "model.nk")
    queries, y_true = make_sales({"Fir": 10}, 30, 99)
    assert abs(np.mean(model.predict(queries) - y_true)) < 1.5
    assert refits and set(refits) <= {304, 308, 316}


def test_add_of_ever_new_irrelevant_categories_seldom_refits(refits):
    model = nk.Regressor().fit(*make_sales({f"shop {index}": 0 for index in range(60)}, 5, 0))
    for index in range(60, 72):
        model.add(*make_sales({f"shop {index}": 0}, 5, index))
    assert refits == [335]  # Then a tenth of the rows have an unseen category.


def test_add_of_new_class_row_by_row_refits_as_it_doubles(refits):
    X, y = make_three_classes(90, 0)
    model = nk.Classifier().fit(X.filter(y != "z"), y[y != "z"])
    for row in X.filter(y == "z")[:5].iter_slices(1):
        model.add(row, ["z"])
    assert refits == [(y != "z").sum() + count for count in (1, 2, 4)]


@pytest.mark.parametrize(
    ("labels", "new_label", "resembled"),
    [
        (["yes", "no"], "yess", "yes"),
        (["spam", "ham"], "Spma", "spam"),
        (["type 1", "type 2"], "type 3", None),
    ],
)
def test_add_with_new_label_warns_if_it_resembles_a_known_one(labels, new_label, resembled, caplog):
    nk.Classifier(1, metric="euclidean").fit([[0], [5]], labels).add([[9]], [new_label])
    assert (f"{new_label!r}, which may be a misspelling of {resembled!r}" in caplog.text) == bool(resembled)
    assert ("misspelling" in caplog.text) == bool(resembled)


@pytest.mark.parametrize("shops", [("Ashgrove", "Elm", "Fir"), (70707, 12, 13), (None, "Elm", "Fir")])
def test_add_with_other_values_in_a_constant_or_empty_column_uses_it(shops, tmp_path):
    def make_rows(shop_indices, row_count, seed):
        rng = np.random.default_rng(seed)
        size, indices = rng.uniform(0, 10, row_count), rng.choice(shop_indices, row_count)
        table = pl.DataFrame({"size": size, "shop": [shops[index] for index in indices]})
        return table, 3 * size + np.array([0, 100, -100])[indices] + rng.normal(size=row_count)

    nk.Regressor().fit(*make_rows([0], 100, 0)).save(tmp_path / "first.nk")
    assert str(shops[0]).encode() not in (tmp_path / "first.nk").read_bytes()
    model = nk.load(tmp_path / "first.nk").add(*make_rows([0], 5, 1))
    assert model.schema_["shop"].is_ignored
    model.add(*make_rows([1, 2], 200, 2)).save(tmp_path / "second.nk")
    queries, expected = make_rows([0, 1, 2], 60, 3)
    assert np.abs(nk.load(tmp_path / "second.nk").predict(queries) - expected).max() < 6


def test_add_with_other_values_in_a_constant_column_under_reduce_names_it(caplog):
    X, y = make_sales({"Ash": 0}, 30, 0)
    model = nk.Regressor(reduce=1).fit(X, y)
    model.add(*make_sales({"Elm": 0, "Fir": 9}, 2, 1))
    assert "added rows have other values in 'shop'" in caplog.text


def test_add_leaves_the_model_that_other_threads_read_unchanged():
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = nk.Regressor(3, metric="euclidean", weights="uniform").fit(X[:20], X[:20, 0])
    reader, expected = copy.copy(model), model.predict(X)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: model.add([row], row[:1]), X[20:]))
    assert reader.predict(X).tolist() == expected.tolist()
    assert model.predict(X) == pytest.approx(clone(model).fit(X, X[:, 0]).predict(X))


@pytest.mark.parametrize(
    "arguments",
    [
        ({"x": ["5%"]}, ["c"]),
        ({"x": [1, 2]}, ["c"]),
        ({"x": [1]}, ["c"], [-1]),
        ({"other": [1]}, ["a"]),
    ],
    ids=str,
)
def test_add_that_raises_changes_nothing(arguments):
    X = {"x": [10, 20, 50, 60]}
    model = nk.Classifier(1, metric="euclidean").fit(X, list("aabb"))
    expected = model.explain(X)
    with pytest.raises(nk.InputError):
        model.add(*arguments)
    assert model.explain(X).equals(expected) and model.classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize("is_fitted_on_text", [False, True])
def test_add_of_text_to_typed_cells_or_the_reverse_matches_new_fit(is_fitted_on_text, tmp_path):
    text = pl.DataFrame(
        {
            "rate": [f"{row * 7 % 97}%" for row in range(40)],
            "day": [f"{13 + row % 15}/0{1 + row % 9}/2020" for row in range(40)],
            "length": [f"{row % 11},{1 + row % 7}" for row in range(40)],
            "shop": ["Ash", "Elm"] * 15 + ["Fir"] * 10,
        }
    )
    text.write_csv(tmp_path / "text.csv", separator=";")
    typed, y = nk.read(tmp_path / "text.csv"), np.arange(40.0)
    first, second = (text, typed) if is_fitted_on_text else (typed, text)
    model = nk.Regressor(3, metric="euclidean", weights="distance", scale="zscore")
    expected = model.fit(typed, y).kneighbors(typed)[0]
    assert model.fit(first[:30], y[:30]).add(second[30:], y[30:]).kneighbors(typed)[0] == pytest.approx(
        expected
    )
