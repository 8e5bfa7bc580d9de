"""Removing and replacing the rows of a fitted model by id."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import nearkin as nk
from nearkin.distances.tfidf import tokenize_words
from tests.learn.saved_content import read_decompressed_bytes

TEXTBOOK = {"n_neighbors": 3, "metric": "euclidean", "weights": "uniform"}
SECRET_NUMBER = 1234.56789
WORDS = np.array(["red", "oak", "pine", "table", "chair", "old", "new", "small", "large", "fine", "plain"])


def make_customers(row_count=120, seed=0, start=0):
    """Return a table, its numeric target and its classes."""
    rng = np.random.default_rng(seed)
    age, towns = rng.normal(size=row_count), rng.integers(3, size=row_count)
    table = pl.DataFrame(
        {
            "customer": [f"C-{number:04}" for number in range(start, start + row_count)],
            "age": age,
            "income": rng.normal(size=row_count),
            "town": np.array(["Ash", "Elm", "Oak"])[towns],
        }
    )
    y = 2 * age + towns + rng.normal(0, 0.3, row_count)
    return table, y, np.where(y > 1, "high", "low")


def embed_lengths(texts):
    return np.array([[len(text), text.count("a"), text.count("e"), 1.0] for text in texts])


def make_case(name):
    """Return a model's rows, targets, settings and further arguments of `fit`."""
    (X, y, _), rng = make_customers(), np.random.default_rng(1)
    settings, count = {"id": "customer"}, len(y)
    texts = [" ".join([*rng.choice(WORDS, 6), "cheap" if value < 1 else "dear"]) for value in y]
    matrix = X.select("age", "income").to_numpy()
    series = [None if row % 7 == 1 else (value + rng.random(8)).tolist() for row, value in enumerate(y)]
    is_missing = pl.int_range(count) % 5 == 0
    return {
        "learned": (X, y, settings, {}),
        "missing": (X.with_columns(income=pl.when(~is_missing).then("income")), y, settings, {}),
        "textbook": (X, y, settings | TEXTBOOK | {"scale": "zscore"}, {}),
        "array": (matrix, y, {}, {}),
        "textbook_array": (matrix, y, TEXTBOOK, {}),
        "duplicates": (matrix.round(), y, {}, {}),
        "text": (X.with_columns(note=pl.Series(texts)), y, settings, {}),
        "series": (X.with_columns(trace=pl.Series(series)), y, settings, {}),
        "embedding": (
            X.with_columns(note=pl.Series(texts)),
            y,
            settings | {"embedding_columns": {"note": embed_lengths}},
            {},
        ),
        "sparse": (
            sparse.csr_array(np.abs(matrix).repeat(2, axis=1) * (rng.random((count, 4)) < 0.8)),
            y,
            {},
            {},
        ),
        "strings": (texts, y, TEXTBOOK | {"metric": "tfidf"}, {}),
        "sets": ([set(text.split()) for text in texts], y, TEXTBOOK | {"metric": "jaccard"}, {}),
        "approximate": (matrix, y, TEXTBOOK | {"recall": 0.9}, {}),
        "weights": (X, y, settings, {"sample_weight": rng.random(count) + 0.5}),
        "groups": (X, y, settings, {"groups": np.arange(count) // 3}),
        "time": (X.with_columns(month=np.arange(count) // 10), y, settings | {"time_column": "month"}, {}),
        "kept": (X, y, settings | {"columns": {"income": "ignore"}, "keep_columns": ["income"]}, {}),
        "reduce": (X, y, settings | {"reduce": 2}, {}),
    }[name]


CASE_NAMES = [
    "learned",
    "missing",
    "textbook",
    "array",
    "textbook_array",
    "duplicates",
    "text",
    "series",
    "embedding",
    "sparse",
    "strings",
    "sets",
    "approximate",
    "weights",
    "groups",
    "time",
    "kept",
    "reduce",
]


def take_rows(X, rows):
    return [X[row] for row in rows] if isinstance(X, list) else X[rows]


@pytest.fixture(scope="module", params=CASE_NAMES)
def fitted_case(request):
    """Return a fitted model, its rows, the removed and the remaining row numbers, and the ids to remove."""
    X, y, settings, arguments = make_case(request.param)
    removed = np.array([0, 5, 6, 64, 119])
    remaining = np.setdiff1d(np.arange(len(y)), removed)
    ids = X["customer"][removed] if "id" in settings else removed
    model = nk.Regressor(**settings).fit(X, y, **arguments)
    return model, (X, y, settings, arguments), removed, remaining, ids


def test_remove_any_model_predicts_as_a_filter_of_the_rows(fitted_case):
    fitted, (X, y, _, _), removed, remaining, ids = fitted_case
    model = nk.Regressor.from_model(fitted.model_).remove(ids)
    # A removed row's query might have words that the model now treats as unseen.
    queries, where = take_rows(X, remaining[:30]), np.isin(np.arange(len(y)), remaining)
    if isinstance(X, pl.DataFrame):  # A missing cell selects a model that is tuned on the stored rows.
        assert np.isfinite(model.predict_interval(queries.with_columns(age=None))).all()
        queries = queries.drop_nulls()
    actual, expected = model.kneighbors(queries, 9), fitted.kneighbors(queries, 9, where=where)
    np.testing.assert_array_equal(actual[1], expected[1])
    np.testing.assert_allclose(actual[0], expected[0])
    assert not np.isin(model.explain(X, None)["row"].drop_nulls(), removed).any()
    assert not np.isin(model.kneighbors(n_neighbors=9)[1], removed).any()
    assert (model.metadata_["row_count"], fitted.metadata_["row_count"]) == (len(remaining), len(y))
    assert model.predict(queries) == pytest.approx(fitted.predict(queries, where=where), abs=0.02)


def test_remove_with_refit_any_model_equals_new_fit(fitted_case):
    fitted, (X, y, settings, arguments), _, remaining, ids = fitted_case
    model = nk.Regressor.from_model(fitted.model_).remove(ids, refit=True)
    arguments = {name: values[remaining] for name, values in arguments.items()}
    reference = nk.Regressor(**settings).fit(take_rows(X, remaining), y[remaining], **arguments)
    assert model.settings_ == reference.settings_
    assert model.metadata_["content_hash"] == reference.metadata_["content_hash"]
    np.testing.assert_array_equal(model.predict(X), reference.predict(X))
    np.testing.assert_array_equal(model.predict_interval(X), reference.predict_interval(X))
    np.testing.assert_array_equal(model.kneighbors(X, 3)[1], remaining[reference.kneighbors(X, 3)[1]])


def test_remove_with_refit_infers_columns_and_classes_as_new_fit():
    X, _, labels = make_customers()
    is_odd = pl.int_range(len(X)) < 30
    X = X.with_columns(
        size=pl.when(is_odd).then(pl.lit("word")).otherwise(pl.col("income").round(2).cast(pl.String)),
        plan=pl.when(is_odd).then(pl.lit("gold")).otherwise(pl.lit("basic")),
        town=pl.when(is_odd).then(pl.lit("Yew")).otherwise("town"),
    )
    labels[:30], settings = "odd", {"id": "customer", "class_weight": "balanced"}
    model = nk.Classifier(**settings).fit(X, labels).remove(X["customer"][:30], refit=True)
    reference = nk.Classifier(**settings).fit(X[30:], labels[30:])
    assert model.schema_.used_columns == reference.schema_.used_columns
    assert model.classes_.tolist() == ["high", "low"]
    assert model.predict_proba(X[30:]) == pytest.approx(reference.predict_proba(X[30:]), abs=1e-9)
    assert model.explain(X[30:31]).columns == reference.explain(X[30:31]).columns


@pytest.mark.parametrize(
    ("settings", "refit"),
    [({}, False), ({}, True), (TEXTBOOK, False), (TEXTBOOK | {"prepare": ["onehot", "terms"]}, False)],
    ids=["learned", "refit", "textbook", "prepare"],
)
def test_remove_then_save_leaves_no_cell_level_or_word(settings, refit, tmp_path):
    X, y, _, _ = make_case("text")
    secrets = {"customer": "SECRET-ID", "town": "Secretville", "name": "Secret Name", "note": "zqxjk word"}
    X = X.with_columns(name=pl.lit("anonymous"), income=pl.col("income").cast(pl.String))
    secret_rows = X[:3].with_columns(**{name: pl.lit(cell) for name, cell in secrets.items()})
    secret_rows = secret_rows.with_columns(income=pl.Series([str(SECRET_NUMBER), "secret typo", "0"]))
    X = pl.concat([secret_rows, X[3:]]).cast({"town": pl.Categorical})
    labels = np.where(np.arange(len(y)) < 3, "secret class", np.where(y > 1, "high", "low"))
    word_key = tokenize_words(["zqxjk"]).values
    traces = [b"ecret", b"SECRET", b"zqxjk", str(SECRET_NUMBER).encode()]
    traces += [word_key.tobytes(), (word_key << 1 & 2**63 - 1).tobytes()]
    settings = settings | {"id": "customer", "keep_columns": "name", "columns": {"name": "ignore"}}
    for model in (nk.Regressor(**settings).fit(X, y), nk.Classifier(**settings).fit(X, labels)):
        model.save(path := tmp_path / "model.nk")
        assert sum(trace in read_decompressed_bytes(path) for trace in traces) >= 5
        model = nk.load(path).remove("SECRET-ID", refit=refit)
        model.save(path)
        assert [trace for trace in traces if trace in read_decompressed_bytes(path)] == []
        assert nk.load(path).predict_table(X).equals(model.predict_table(X))


def test_remove_then_save_leaves_no_copy_in_a_row_with_a_missing_value(tmp_path):
    X, y, settings, _ = make_case("series")
    X = X.with_columns(trace=pl.Series([[SECRET_NUMBER] * 8, *X["trace"][1:].to_list()]))
    model, path = nk.Regressor(**settings | {"metric": "dtw"}).fit(X, y), tmp_path / "model.nk"
    item = model.model_.voting_index.index.get_encoded_items().parts[-1][:1].values.tobytes()
    model.save(path)
    assert read_decompressed_bytes(path).count(item) >= 3  # in its row, the next one, and the placeholder
    model.remove("C-0000").save(path)
    assert item not in read_decompressed_bytes(path)
    assert np.isfinite(nk.load(path).predict(X[1:2])).all()


def test_remove_with_level_of_remaining_rows_keeps_it():
    X, y, _ = make_customers(3000)
    X[[0, 1], "town"] = "Yew"  # Both are beyond the first chunk, which starts from the end.
    model = nk.Regressor(id="customer", **TEXTBOOK).fit(X, y)
    assert "Yew" in model.remove("C-0000").schema_["town"].levels
    assert "Yew" not in model.remove("C-0001").schema_["town"].levels
    assert model.add(X[:1], y[:1]).kneighbors(X[:1], 1)[0].tolist() == [[0]]


@pytest.mark.parametrize("estimator_class", [nk.Classifier, nk.Regressor])
def test_remove_some_of_equal_weighted_rows_votes_as_new_fit(estimator_class):
    rng = np.random.default_rng(0)
    X, y, weights = rng.integers(4, size=(200, 2)), rng.integers(3, size=200), rng.integers(1, 4, 200)
    keep_mask, settings = rng.random(200) < 0.6, TEXTBOOK | {"n_neighbors": 25}
    model = estimator_class(**settings).fit(X, y, weights).remove(np.flatnonzero(~keep_mask))
    reference = estimator_class(**settings).fit(X[keep_mask], y[keep_mask], weights[keep_mask])
    actual, expected = (
        each.predict_table(X, 0.8).select(pl.selectors.float()).to_numpy() for each in (model, reference)
    )
    assert actual == pytest.approx(expected)


def test_remove_without_id_column_never_reuses_a_row_number(tmp_path):
    X = np.arange(10.0)[:, None]
    nk.Regressor(1, metric="euclidean").fit(X, X[:, 0]).remove([2, 9]).save(tmp_path / "model.nk")
    model = nk.load(tmp_path / "model.nk").add([[20.0]], [20.0]).remove(3, refit=True)
    assert model.kneighbors([[3.1], [9], [20]], 1, return_distance=False).tolist() == [[4], [8], [10]]
    assert model.predict([[20]], where=np.arange(11) == 4).tolist() == [4]
    with pytest.raises(nk.InputError, match="row number '2'"):
        model.remove(2)
    with pytest.raises(nk.InputError, match="needs a model that was fitted with `id=`"):
        model.add([[1.0]], [1.0], replace=True)


def test_remove_with_pandas_index_takes_its_labels():
    X = pd.DataFrame({"x": [0.0, 1, 2, 3]}, index=[30, 2, 10, 0])
    model = nk.Regressor(1, metric="euclidean").fit(X, X["x"] * 2).remove([0])
    assert model.predict(X).tolist() == [0, 2, 4, 4]
    with pytest.raises(nk.InputError, match="Several rows have the pandas index label '2'"):
        model.add(X[1:2], [5.0]).remove(2)


def test_remove_without_id_but_with_identifier_column_warns(caplog):
    X, y, _ = make_customers()
    model = nk.Regressor(**TEXTBOOK).fit(X, y)
    with caplog.at_level(logging.WARNING, "nearkin"):
        model.remove(3)
    assert "`ids` are row numbers, not values of 'customer'" in caplog.text


def test_remove_last_row_of_class_without_stored_items_drops_the_class(tmp_path):
    path = tmp_path / "model.nk"
    nk.Classifier(1, metric="jaccard").fit([{1, 2}, {4, 5}, {7, 8}], ["a", "m", "z"]).save(path)
    with pytest.raises(nk.InputError, match="needs the training rows"):
        nk.load(path).remove(1, refit=True)
    model = nk.load(path).remove(1)
    assert model.classes_.tolist() == ["a", "z"]
    assert model.predict([{1, 4}, {5, 8}]).tolist() == ["a", "z"]


def test_update_that_fails_leaves_the_model_unchanged():
    X, _, labels = make_customers()
    model = nk.Classifier(id="customer", decision_threshold=0.4).fit(X, labels)
    fitted, expected = model.model_, model.predict_proba(X)
    updates = {
        "id 'C-9999'": lambda: model.remove(["C-0001", "C-9999"]),
        "all 120 rows": lambda: model.remove(X["customer"]),
        "exactly two classes": lambda: model.remove(X["customer"].filter(labels == "low")),
        "already has the id 'C-0003'": lambda: model.add(X[3:4], labels[3:4]),
        "repeat the id 'C-0003'": lambda: model.add(X[[3, 3]], labels[:2], replace=True),
        "lacks the column 'age'": lambda: model.add(X[:2].drop("age"), labels[:2], replace=True),
        "id column is absent": lambda: model.add(X[:2].drop("customer"), labels[:2], replace=True),
    }
    for message, update in updates.items():
        with pytest.raises(nk.InputError, match=message):
            update()
        assert model.model_ is fitted
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_add_with_replace_repeated_changes_nothing():
    (X, y, _), (today, new_y, _) = make_customers(), make_customers(40, seed=1, start=100)
    model = nk.Regressor(id="customer").fit(X, y).add(today, new_y, replace=True)
    expected, content_hash = model.predict(X), model.metadata_["content_hash"]
    assert model.metadata_["row_count"] == 140
    np.testing.assert_array_equal(model.add(today, new_y, replace=True).predict(X), expected)
    assert model.metadata_["content_hash"] == content_hash


def test_add_with_replace_corrects_labels_and_drops_rows_without_one():
    X, _, labels = make_customers()
    model = nk.Classifier(id="customer").fit(X, np.where(np.arange(120) == 7, "hihg", labels))
    model.add(X[7:9], [labels[7], None], replace=True)
    reference = nk.Classifier(id="customer").fit(X[:8].vstack(X[9:]), np.delete(labels, 8))
    assert model.classes_.tolist() == ["high", "low"]
    assert model.predict_proba(X) == pytest.approx(reference.predict_proba(X))


def test_add_with_replace_of_every_row_keeps_only_the_new_ones():
    X, y, _ = make_customers()
    model = nk.Regressor(1, id="customer", metric="euclidean").fit(X, y).add(X, -y, replace=True)
    np.testing.assert_array_equal(model.predict(X), -y)


def test_add_without_the_id_column_gives_no_ids():
    X = pl.DataFrame({"key": [2, 3], "x": [0.0, 1]})
    model = nk.Regressor(1, id="key", metric="euclidean").fit(X, [0, 1]).add({"x": [5.0]}, [5])
    assert model.remove(2).predict({"x": [0.0, 5]}).tolist() == [1, 5]
    assert model.add(np.array([[3, 9.0]]), [9], replace=True).predict({"x": [0.0, 9]}).tolist() == [5, 9]


def test_update_after_cached_queries_matches_update_without_them(tmp_path):
    (X, y, _), (today, new_y, _) = make_customers(), make_customers(40, seed=1, start=100)
    model = nk.Regressor(id="customer").fit(X, y)
    model.save(tmp_path / "model.nk")

    def run_queries(each):
        return [
            each.predict_table(X.with_columns(age=None), 0.9),
            each.predict_table(X, 0.9, where=pl.col("income") > 0, match_columns="town", exclude_self=True),
            each.predict_contributions(X),
            each.detect_drift(today),
            pl.DataFrame([each.metadata_["content_hash"]]),
        ]

    before = run_queries(model)
    actual, expected = (
        run_queries(each.remove(X["customer"][:30]).add(today, new_y, replace=True))
        for each in (model, nk.load(tmp_path / "model.nk"))
    )
    assert all(map(pl.DataFrame.equals, actual, expected, strict=True))
    assert not any(map(pl.DataFrame.equals, actual, before, strict=True))


def test_add_with_replace_during_predictions_is_atomic():
    X, _, _ = make_customers(60)
    model, interval = nk.Regressor(id="customer", **TEXTBOOK).fit(X, np.zeros(60)), sys.getswitchinterval()

    def replace_all_rows():
        for version in range(1, 10):
            model.add(X, np.full(60, float(version)), replace=True)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            writers = [pool.submit(replace_all_rows) for _ in range(2)]
            while not all(writer.done() for writer in writers):
                assert np.ptp(model.predict(X)) < 1e-9
    finally:
        sys.setswitchinterval(interval)
    assert [writer.exception() for writer in writers] == [None, None]
    assert model.metadata_["row_count"] == 60


def test_remove_then_save_with_pattern_names_and_lists_of_categories_leaves_no_category(tmp_path):
    tags = pl.Series([["secret"], ["a"], ["b"], ["a"]], dtype=pl.List(pl.Categorical))
    X = pl.DataFrame({"^a$": [1, 2, 4, 8], "*": tags, "^b$": ["secret", "x", "y", "x"], "key": [5, 6, 7, 8]})
    model = nk.Regressor(1, id="key").fit(X, [1, 2, 3, 4]).add(X[1:2], [5], replace=True)
    for refit, key in ((False, 5), (True, 7)):
        model.remove(key, refit=refit).save(tmp_path / "model.nk")
        assert b"secret" not in read_decompressed_bytes(tmp_path / "model.nk")


@pytest.mark.parametrize("operation", ["remove", "refit", "replace"])
def test_update_that_empties_classes_of_several_outputs_equals_new_fit(operation):
    X, _, labels = make_customers()
    Y = pl.DataFrame({"level": labels, "area": X["town"], "flag": "no"})
    odd_rows = pl.DataFrame({"level": ["odd"] * 3, "area": ["Yew"] * 3, "flag": ["yes"] * 3})
    model = nk.Classifier(id="customer", **TEXTBOOK).fit(X, odd_rows.vstack(Y[3:]))
    if operation == "replace":
        model.add(X[:3], Y[:3], replace=True)
    else:
        model.remove(X["customer"][:3], refit=operation == "refit")
        X, Y = X[3:], Y[3:]
    assert model.predict_table(X).equals(nk.Classifier(id="customer", **TEXTBOOK).fit(X, Y).predict_table(X))


def test_add_without_rows_changes_nothing():
    X, _, labels = make_customers()
    model = nk.Classifier(id="customer", **TEXTBOOK).fit(X, labels)
    fitted = model.model_
    assert model.add(X[:0], labels[:0], replace=True).remove([]).model_ is fitted
