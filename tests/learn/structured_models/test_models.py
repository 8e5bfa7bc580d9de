"""The linear models of structured columns, through the estimators."""

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import nearkin as nk
from tests.kind_samples import CELL_FACTORIES, LABELS, make_column

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

TOPICS = [[f"{topic}{index}" for index in range(8)] for topic in ("phone", "hotel", "novel", "pasta", "bike")]
RATINGS = {"awful": -2, "dull": -1, "fine": 1, "superb": 2}


def make_reviews(row_count, seed):
    """One word of a review gives its rating. The others give its topic, which dominates the text distance."""
    rng = np.random.default_rng(seed)
    topics, words = rng.integers(len(TOPICS), size=row_count), rng.choice(list(RATINGS), row_count)
    texts = [
        " ".join([*rng.choice(TOPICS[topic], 12), word]) for topic, word in zip(topics, words, strict=True)
    ]
    table = pl.DataFrame(
        {"review": texts, "size": rng.normal(size=row_count), "age": rng.normal(size=row_count)}
    )
    return table, np.array([RATINGS[word] for word in words], float), words, topics


def make_noise_texts(row_count, seed):
    return [
        " ".join(f"w{word}" for word in row)
        for row in np.random.default_rng(seed).integers(900, size=(row_count, 8))
    ]


def get_scorers(estimator):
    return [scorer for scorer in estimator.model_.encoder.scaler.structured_parts.scorers if scorer]


@pytest.fixture(scope="module")
def review_regressor():
    table, ratings, _, _ = make_reviews(300, 0)
    return nk.Regressor().fit(
        table, ratings + table["size"].to_numpy() + np.random.default_rng(2).normal(0, 0.2, 300)
    )


@pytest.mark.parametrize("row_count", [200, 1200])  # in closed form, and by coordinate descent
def test_classifier_one_decisive_word_is_learned_and_neighbors_share_the_topic(row_count):
    (table, _, words, topics), (queries, _, expected, query_topics) = (
        make_reviews(row_count, 0),
        make_reviews(60, 1),
    )
    model = nk.Classifier().fit(table["review"].to_list(), words)
    assert model.score(queries["review"].to_list(), expected) == 1
    _, rows = model.kneighbors(queries["review"].to_list(), 3)
    assert np.mean(topics[rows] == query_topics[:, None]) > 0.9


def test_classifier_sparse_matrix_learns_the_decisive_column_and_survives_saving(tmp_path):
    table, _, words, _ = make_reviews(260, 0)
    X = CountVectorizer(binary=True).fit_transform(table["review"])
    nk.Classifier().fit(X[:150], words[:150]).save(tmp_path / "m.nk")
    model = nk.load(tmp_path / "m.nk").add(X[150:200], words[150:200])
    assert model.score(X[200:], words[200:]) == 1
    np.testing.assert_array_equal(model.predict_proba(X[200:].toarray()), model.predict_proba(X[200:]))
    assert model.explain(X[160:161], top=1)["row"][0] == 160
    with pytest.raises(nk.InputError, match="44 columns, but the data has 43"):
        model.predict(X[:, 1:])


@pytest.mark.parametrize("options", [{"method": "kdtree"}, {"recall": 0.9}])
def test_classifier_single_column_with_search_options_keeps_its_own_search(options):
    model = nk.Classifier(**options).fit({"item": make_column("vector")}, LABELS)
    assert not get_scorers(model)
    assert model.score({"item": make_column("vector", seed=1)}, LABELS) == 1


def test_regressor_text_beside_numbers_adds_both_effects(review_regressor):
    queries, ratings, _, _ = make_reviews(100, 1)
    assert review_regressor.score(queries, ratings + queries["size"].to_numpy()) > 0.93
    explanation = review_regressor.explain(queries[:5], top=None)
    sums = explanation.group_by("query", maintain_order=True).agg((pl.col("weight") * pl.col("value")).sum())
    np.testing.assert_allclose(sums[:, 1], review_regressor.predict(queries[:5]), atol=1e-6)


@pytest.mark.parametrize("missing_name", ["size", "review"])
def test_regressor_missing_column_predicts_and_covers_from_the_other(
    review_regressor, missing_name, tmp_path
):
    queries, ratings, _, _ = make_reviews(400, 1)
    effects = {"size": queries["size"].to_numpy(), "review": ratings}
    y_true = sum(effects.values()) + np.random.default_rng(3).normal(0, 0.2, 400)
    queries = queries.with_columns(queries[missing_name].clear(400))
    review_regressor.save(tmp_path / "m.nk")
    predictions = nk.load(tmp_path / "m.nk").predict(queries)
    np.testing.assert_array_equal(predictions, review_regressor.predict(queries))
    assert np.std(predictions - (y_true - effects[missing_name])) < 0.5
    lower, upper = review_regressor.predict_interval(queries, coverage=0.8)
    assert 0.72 < np.mean((lower <= y_true) & (y_true <= upper)) < 0.92


def test_classifier_added_rows_and_missing_columns_keep_the_text_model():
    (table, _, words, _), (queries, _, expected, _) = make_reviews(200, 0), make_reviews(60, 1)
    model = nk.Classifier().fit(table[:150], words[:150]).add(table[150:], words[150:])
    assert model.kneighbors(table[150:], 1)[1].ravel().tolist() == list(range(150, 200))
    assert model.score(queries.with_columns(queries["size"].clear(60)), expected) == 1


@pytest.mark.parametrize("row_count", [300, 1200])
def test_regressor_noise_text_gets_no_importance_and_no_saved_model(row_count):
    size = np.random.default_rng(1).normal(size=(2, row_count))
    model = nk.Regressor().fit(
        {"note": make_noise_texts(row_count, 0), "size": size[0]}, size[0] + size[1] / 2
    )
    assert model.feature_importances_[0] < 0.02
    assert not get_scorers(model) and model.model_.held_out_scores is None


def test_classifier_copied_noise_texts_do_not_look_predictable():
    texts, labels = make_noise_texts(150, 0), np.random.default_rng(1).integers(2, size=150).tolist()
    model = nk.Classifier().fit(texts + texts[:100], labels + labels[:100])
    assert np.abs(model.predict_proba(make_noise_texts(100, 2)) - 0.5).mean() < 0.12


@pytest.mark.parametrize("kind", CELL_FACTORIES)
def test_classifier_every_kind_has_a_linear_model_that_ignores_order_labels_and_batch(kind):
    cells, queries = make_column(kind), {"item": make_column(kind, seed=1)}
    labels = np.array([label + "x" * (row % 8 == 0) for row, label in enumerate(LABELS)])
    order, new_names = np.random.default_rng(0).permutation(len(cells)), {"a": "z", "ax": "y", "b": "x"}
    model = nk.Classifier(columns={"item": kind}).fit({"item": cells}, labels)
    shuffled = nk.Classifier(columns={"item": kind}).fit(
        {"item": [cells[row] for row in order]}, [new_names[label] for label in labels[order]]
    )
    assert get_scorers(model)
    probabilities = model.predict_proba(queries)
    np.testing.assert_allclose(shuffled.predict_proba(queries)[:, ::-1], probabilities, atol=1e-6)
    np.testing.assert_array_equal(model.predict_proba({"item": queries["item"][7:8]}), probabilities[7:8])


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_regressor_units_of_series_and_target_change_no_prediction(unit):
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.3, 1.2, 70)
    series = np.sin(frequencies[:, None, None] * np.arange(40)[:, None] + rng.uniform(0, 6, (70, 1, 2)))
    expected = nk.Regressor().fit(series[:50], frequencies[:50]).predict(series[50:])
    assert np.abs(expected - frequencies[50:]).max() < 0.06
    actual = nk.Regressor().fit(series[:50] * unit, frequencies[:50] * unit).predict(series[50:] * unit)
    np.testing.assert_allclose(actual / unit, expected, rtol=1e-4)


def test_neighbors_long_series_are_compared_by_their_means_over_runs():
    series = np.random.default_rng(0).normal(size=(3, 1200)).cumsum(axis=1)
    means = series.reshape(3, 600, 2).mean(axis=2)
    result = nk.neighbors({"signal": list(series)}, k=1, columns={"signal": "series"})
    expected = nk.Index(list(means), nk.DTW(window=60)).search(None, 1)[0]
    np.testing.assert_allclose(result["distance"], expected.ravel())
