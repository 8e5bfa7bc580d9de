"""Contributions sum to the prediction and name its causes, and adjustments are itemized by column."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin import cli
from nearkin.learn.attribution import get_base_model, split_scores
from nearkin.learn.contributions import append_contributions

NOISE_COLUMNS = ["noise", "color"]


def make_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "size": rng.uniform(0, 1, row_count),
            "district": rng.choice(["north", "south", "west"], row_count),
            "age": rng.integers(0, 4, row_count),
            "noise": rng.normal(size=row_count),
            "color": rng.choice(["red", "blue", "green"], row_count),
        }
    )


def compute_effects(table):
    return {
        "size": 4 * (table["size"].to_numpy() - 0.5),
        "district": 3 * ((table["district"] == "north").to_numpy() - 1 / 3),
    }


def make_target(table, kind):
    signal = sum(compute_effects(table).values()) + np.random.default_rng(1).normal(0, 0.2, len(table))
    return {
        "linear": signal,
        "exponential": np.exp(signal),
        "two targets": np.column_stack([signal, table["age"] - signal]),
        "two classes": np.where(signal + np.random.default_rng(4).normal(size=len(table)) > 1, "high", "low"),
        "three classes": np.digitize(signal, [-1, 1]),
    }[kind]


def fit_estimator(table, y, **settings):
    return (nk.Regressor if y.dtype == float else nk.Classifier)(**settings).fit(table, y)


def assert_contributions_sum_to_prediction(model, queries):
    contributions = model.predict_contributions(queries)
    if isinstance(model, nk.Regressor):
        expected = model.predict(queries).reshape(len(contributions), -1)
    elif len(model.classes_) == 2:
        expected = model.predict_proba(queries)[:, :1]  # The first class is the rarer.
    else:
        expected = model.predict_proba(queries).max(axis=1, keepdims=True)
    sums = contributions.to_numpy().reshape(*expected.shape, -1).sum(axis=2)
    np.testing.assert_allclose(sums, expected, rtol=1e-12, atol=1e-12)
    return contributions


@pytest.fixture(
    scope="module", params=["linear", "exponential", "two targets", "two classes", "three classes"]
)
def fitted(request):
    table = make_table(2000)
    return request.param, fit_estimator(table, make_target(table, request.param))


def test_contributions_planted_causes_outweigh_noise_and_neighbors(fitted):
    kind, model = fitted
    contributions = assert_contributions_sum_to_prediction(model, make_table(200, seed=2))
    suffix = contributions.columns[0].removeprefix("baseline")
    sizes = {
        name: contributions[name + suffix].abs().mean() for name in [*make_table(1).columns, "neighbors"]
    }
    assert max(sizes[name] for name in NOISE_COLUMNS) < 0.15 * min(sizes["size"], sizes["district"])
    assert sizes["neighbors"] < 0.5 * sizes["size"]
    if kind == "linear":
        for name, expected in compute_effects(make_table(200, seed=2)).items():
            np.testing.assert_allclose(contributions[name], expected, atol=0.2)


def test_contributions_missing_column_is_zero_and_rows_are_independent(fitted):
    queries = make_table(20, seed=3).with_columns(size=pl.when(pl.int_range(20) % 2 == 0).then("size"))
    contributions = assert_contributions_sum_to_prediction(fitted[1], queries)
    size = contributions.to_series(1).to_numpy()
    assert (size[1::2] == 0).all() and (size[::2] != 0).all()
    np.testing.assert_allclose(fitted[1].predict_contributions(queries[4:5]), contributions[4:5], atol=1e-12)


@pytest.mark.parametrize("settings", [{"metric": "gower"}, {"reduce": 4}, {"prepare": "zscore"}], ids=str)
def test_contributions_other_encoders_sum_to_prediction(settings):
    table = make_table(200)
    model = fit_estimator(table, make_target(table, "linear"), **settings)
    assert_contributions_sum_to_prediction(
        model, make_table(10, seed=2).with_columns(noise=pl.Series([None, 1.0] * 5))
    )


@pytest.mark.parametrize("kind", ["text", "set", "series"])
def test_contributions_structured_cause_is_named(kind):
    rng, table = np.random.default_rng(0), make_table(300).select(NOISE_COLUMNS)
    y, words = rng.integers(0, 3, 300), [f"word{index}" for index in range(30)]
    tokens = [[("poor", "fair", "superb")[code], *rng.choice(words, 5, replace=False).tolist()] for code in y]
    cells = {
        "text": list(map(" ".join, tokens)),
        "set": tokens,
        "series": (np.sin(np.arange(24) * (y[:, None] + 1) / 3) + rng.normal(0, 0.3, (300, 24))).tolist(),
    }
    table = table.with_columns(cause=pl.Series(cells[kind]))
    model = fit_estimator(table[:250], y[:250], columns={"cause": kind})
    sizes = (
        assert_contributions_sum_to_prediction(model, table[250:])
        .select(pl.all().abs().mean())
        .row(0, named=True)
    )
    assert sizes["cause"] > 5 * max(sizes["noise"], sizes["color"], sizes["neighbors"])


def test_contributions_pos_label_selects_class():
    table = make_table(200)
    model = nk.Classifier(pos_label="low").fit(table, make_target(table, "two classes"))
    sums = model.predict_contributions(table[:5]).sum_horizontal()
    np.testing.assert_allclose(sums, model.predict_proba(table[:5])[:, 1], atol=1e-12)


def test_contributions_input_column_named_baseline_keeps_its_name():
    table = make_table(100).rename({"size": "baseline"})
    contributions = fit_estimator(table, table["baseline"].to_numpy() * 2).predict_contributions(table[:2])
    assert contributions.columns == ["baseline_", *table.columns, "neighbors"]


@pytest.fixture(scope="module")
def nonadditive_model():
    table = make_table(1500)
    size, age, noise = table.select("size", "age", "noise").to_numpy().T
    y = 5.0 * ((size > 0.6) & (noise > 0.3)) + size * age + np.random.default_rng(1).normal(0, 0.1, 1500)
    return fit_estimator(table, y)


def test_split_scores_trees_and_interactions_sum_to_scores(nonadditive_model):
    base_model = get_base_model(nonadditive_model.model_)
    features = nonadditive_model.model_.extract_features(make_table(3000, seed=2))
    assert base_model.parts
    for rows in (features[:20], features):  # The larger call is compiled.
        offsets = base_model.compute_scores(rows) - split_scores(base_model, rows, 5).sum(axis=1)
        assert np.ptp(np.quantile(offsets, [0.1, 0.9])) < 1e-5  # A few scores are clipped.


def assert_adjustments_are_itemized(model, queries, suffix=""):
    lines = model.explain(queries).drop_nulls("row")
    items = lines.select(f"adjustment{suffix}.{name}" for name in queries.columns)
    np.testing.assert_allclose(items.sum_horizontal(), lines[f"adjustment{suffix}"], atol=1e-9)
    assert (lines["adjusted_fraction"] - model.settings_["adjustment"]).abs().max() < 1e-3
    for name in ("district", "age"):
        is_equal = queries[name].gather(lines["query"]) == lines[f"neighbor.{name}"]
        assert is_equal.any() and (lines.filter(is_equal)[f"adjustment{suffix}.{name}"] == 0).all()
    return lines


def test_explain_trees_equal_cells_get_no_adjustment(nonadditive_model):
    assert_adjustments_are_itemized(nonadditive_model, make_table(50, seed=2))


@pytest.mark.parametrize("fitted", ["linear", "exponential", "two targets"], indirect=True)
def test_explain_adjustments_sum_and_follow_planted_slope(fitted):
    (kind, model), queries = fitted, make_table(50, seed=2)
    lines = assert_adjustments_are_itemized(model, queries, model.model_.target_schema.column_suffixes[0])
    if kind == "linear":
        expected = (
            4 * (queries["size"].gather(lines["query"]) - lines["neighbor.size"]) * lines["adjusted_fraction"]
        )
        np.testing.assert_allclose(lines["adjustment.size"], expected, atol=0.1)


@pytest.mark.parametrize("fitted", ["linear"], indirect=True)
def test_predict_command_contributions_sum_to_prediction(fitted, tmp_path):
    fitted[1].save(tmp_path / "model.nk")
    make_table(5, seed=2).write_csv(tmp_path / "new.csv")
    command = f"predict {tmp_path}/model.nk {tmp_path}/new.csv --contributions -o {tmp_path}/out.csv"
    assert cli.run_command(command.split()) == 0
    result = pl.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(result.select("^contribution.*$").sum_horizontal(), result["prediction"])


@pytest.mark.parametrize("kind", ["two targets", "two classes"])
def test_append_contributions_searches_as_often_as_a_prediction(kind, monkeypatch):
    table, queries = make_table(300), make_table(20, seed=2)
    queries[[0, 7, 8], "size"] = None
    model = (nk.Classifier if kind == "two classes" else nk.Regressor)().fit(table, make_target(table, kind))
    expected = model.predict_contributions(queries).rename("contribution.{}".format)
    query_counts, search = [], nk.Index.search

    def count_queries(index, points, *arguments, **options):
        query_counts.append(len(points))
        return search(index, points, *arguments, **options)

    monkeypatch.setattr(nk.Index, "search", count_queries)
    predictions = model.predict_table(queries)
    expected_count = sum(query_counts)
    query_counts.clear()
    (result,) = append_contributions(model.model_, [queries])
    assert sum(query_counts) == expected_count >= len(queries)
    assert result.drop(queries.columns).equals(predictions.hstack(expected))
