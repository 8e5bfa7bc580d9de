"""Tuning and calibration on later rows, and the dates of later queries."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, recall_score, root_mean_squared_error

import nearkin as nk
from nearkin.errors import InputError
from nearkin.learn.fit import refit_model


def make_drifting_table(row_count=1400):
    """Return rows in time order, whose slope on `size` grows steadily."""
    rng = np.random.default_rng(0)
    size, days = rng.normal(size=row_count), np.arange(row_count)
    y = size * (1 + 6 * days / row_count) + rng.normal(0, 0.3, row_count)
    return pl.DataFrame({"size": size, "day": [date(2020, 1, 1) + timedelta(int(day)) for day in days]}), y


X, Y = make_drifting_table()


def test_time_column_drifting_target_covers_later_rows():
    def compute_coverage(**settings):
        model = nk.Regressor(columns={"day": "ignore"}, **settings).fit(X[:1200], Y[:1200])
        lower, upper = model.predict_interval(X[1200:], 0.9)
        return np.mean((lower <= Y[1200:]) & (Y[1200:] <= upper))

    assert compute_coverage() < 0.8
    assert 0.83 < compute_coverage(time_column="day") < 0.97


def test_time_column_query_with_blank_column_keeps_its_coverage():
    table = X.with_columns(other=np.random.default_rng(2).normal(size=len(Y)))
    model = nk.Regressor(columns={"day": "ignore"}, time_column="day").fit(table[:1200], Y[:1200])
    lower, upper = model.predict_interval(table[1200:].with_columns(other=None), 0.9)
    assert np.mean((lower <= Y[1200:]) & (Y[1200:] <= upper)) > 0.83


def test_time_column_shuffled_rows_give_the_same_intervals():
    order = np.random.default_rng(1).permutation(300)
    first = nk.Regressor(time_column="day").fit(X[:300], Y[:300])
    second = nk.Regressor(time_column="day").fit(X[order], Y[order])
    np.testing.assert_allclose(first.predict_interval(X[300:320]), second.predict_interval(X[300:320]))


def test_time_column_recall_threshold_is_delivered_on_later_rows():
    labels = X["size"].to_numpy() + np.random.default_rng(1).normal(size=len(Y)) > 1
    model = nk.Classifier(time_column="day", decision_threshold="recall:0.8").fit(X[:1000], labels[:1000])
    assert recall_score(labels[1000:], model.predict(X[1000:])) == pytest.approx(0.8, abs=0.12)


def make_event_table(daily_effects, rows_per_day=12):
    """Return rows in time order, and events whose log odds are `size` plus the day's effect."""
    rng, days = np.random.default_rng(3), np.arange(len(daily_effects)).repeat(rows_per_day)
    size = rng.normal(size=len(days))
    table = pl.DataFrame({"size": size, "day": [date(2020, 1, 1) + timedelta(int(day)) for day in days]})
    return table, size + daily_effects[days] + rng.logistic(size=len(days)) > 2


# Each effect lasts five days. The last of the first 150 days are calm, unlike the later ones.
CLUSTERED_EFFECTS = np.insert(np.random.default_rng(0).normal(0, 1.5, 69), 29, -4).repeat(5)
CLUSTERED_X, CLUSTERED_Y = make_event_table(CLUSTERED_EFFECTS)


def test_time_column_clustered_events_leaves_time_out_and_delivers_recall():
    def fit_model(**settings):
        model = nk.Classifier(time_column="day", decision_threshold="recall:0.8", **settings)
        model.fit(CLUSTERED_X[:1800], CLUSTERED_Y[:1800])
        return model.schema_["day"].kind, recall_score(CLUSTERED_Y[1800:], model.predict(CLUSTERED_X[1800:]))

    assert fit_model() == ("ignore", pytest.approx(0.8, abs=0.08))
    kind, recall = fit_model(columns={"day": "interval"})
    assert kind == "interval" and recall < 0.7


def test_time_column_lasting_change_stays_a_feature():
    table, labels = make_event_table(np.where(np.arange(100) < 40, -1, 3))
    assert nk.Classifier(time_column="day").fit(table, labels).schema_["day"].kind == "interval"


def test_time_column_left_out_is_decided_again_by_a_refit_of_the_saved_model(tmp_path):
    later, later_labels = make_event_table(np.where(np.arange(400) < 150, 0, 5), rows_per_day=10)
    table, labels = pl.concat([CLUSTERED_X[:1800], later[1500:]]), [*CLUSTERED_Y[:1800], *later_labels[1500:]]
    nk.Classifier(time_column="day").fit(table[:1800], labels[:1800]).save(tmp_path / "model.nk")
    model = nk.load(tmp_path / "model.nk")
    assert model.schema_["day"].is_ignored
    assert len(model.predict(table[:3].drop("day"))) == 3
    model.add(table[1800:], labels[1800:]).remove(0, refit=True)
    reference = nk.Classifier(time_column="day").fit(table[1:], labels[1:])
    assert model.schema_["day"] == reference.schema_["day"]
    assert not model.schema_["day"].is_ignored
    np.testing.assert_allclose(model.predict_proba(later[::50]), reference.predict_proba(later[::50]))


def test_time_column_ignored_as_feature_survives_a_refit(tmp_path):
    labels = np.where(Y > 0, "high", "low")
    model = nk.Classifier(time_column="day", columns={"day": "ignore"}).fit(X[:100], labels[:100])
    model.save(tmp_path / "model.nk")
    assert len(nk.load(tmp_path / "model.nk").add(X[100:103], ["other"] * 3).classes_) == 3


def make_dated_table(daily_effects, rows_per_day=12):
    """Return rows in time order, and numbers that are `size` plus the day's effect."""
    table = make_event_table(daily_effects, rows_per_day)[0]
    noise = np.random.default_rng(4).normal(0, 0.5, len(table))
    return table, table["size"].to_numpy() + daily_effects.repeat(rows_per_day) + noise


CLUSTERED_NUMBERS = make_dated_table(CLUSTERED_EFFECTS)[1]


@pytest.fixture(scope="module")
def clustered_regressor():
    return nk.Regressor().fit(CLUSTERED_X[:1800], CLUSTERED_NUMBERS[:1800])


def test_date_clustered_numbers_predicts_later_rows_without_it(clustered_regressor):
    later, y_true = CLUSTERED_X[2100:], CLUSTERED_NUMBERS[2100:]
    y_pred = clustered_regressor.predict(later)
    assert root_mean_squared_error(y_true, y_pred) < 1.1 * root_mean_squared_error(y_true, later["size"])
    np.testing.assert_array_equal(y_pred, clustered_regressor.predict(later.with_columns(day=None)))
    undated = nk.Regressor(columns={"day": "ignore"}).fit(CLUSTERED_X[:1800], CLUSTERED_NUMBERS[:1800])
    intervals = (model.predict_interval(later, 0.9) for model in (clustered_regressor, undated))
    coverage, expected = (np.mean((lower <= y_true) & (y_true <= upper)) for lower, upper in intervals)
    assert coverage == pytest.approx(expected, abs=0.04)


def test_date_clustered_numbers_keeps_it_within_the_training_range(clustered_regressor):
    reference = nk.Regressor(columns={"day": "interval"}).fit(CLUSTERED_X[:1800], CLUSTERED_NUMBERS[:1800])
    queries = CLUSTERED_X[11::12].with_columns(pl.col("size") + 0.1)
    actual, expected = clustered_regressor.predict(queries), reference.predict(queries)
    np.testing.assert_array_equal(actual[:150], expected[:150])
    assert (actual[170:] != expected[170:]).all()  # A kind from the user turns the masking off.
    assert actual[-1] == clustered_regressor.predict(queries[-1:])[0]


def test_date_clustered_events_warns_once_and_names_time_column(caplog):
    effects = np.insert(np.random.default_rng(0).normal(0, 3, 59), 29, -6).repeat(5)
    table, labels = make_event_table(effects)
    model = nk.Classifier().fit(table[:1800], labels[:1800])
    model.predict(table[:1800:50])
    assert not caplog.records
    reference = nk.Classifier(columns={"day": "interval"}).fit(table[:1800], labels[:1800])
    loss, dated_loss = (
        log_loss(labels[2100:], each.predict_proba(table[2100:])) for each in (model, reference)
    )
    assert loss < 0.7 * dated_loss
    model.predict(table[2100::50])
    (record,) = caplog.records
    assert "time_column='day'" in record.message


@pytest.mark.parametrize("effects", [np.arange(600) / 100, 3 * np.sin(np.arange(600) * 2 * np.pi / 365)])
def test_date_trend_or_season_stays_in_later_rows(effects):
    table, y = make_dated_table(effects, rows_per_day=3)
    model = nk.Regressor().fit(table[:1650], y[:1650])
    assert root_mean_squared_error(y[1650:], model.predict(table[1650:])) < 1


def test_date_lead_time_follows_added_rows_and_is_decided_again(clustered_regressor, tmp_path):
    clustered_regressor.save(tmp_path / "model.nk")
    model, queries = nk.load(tmp_path / "model.nk"), CLUSTERED_X[2100:2400:10]
    np.testing.assert_array_equal(model.predict(queries), clustered_regressor.predict(queries))
    model.add(CLUSTERED_X[1800:2400], CLUSTERED_NUMBERS[1800:2400])
    assert (model.predict(queries) != model.predict(queries.with_columns(day=None))).all()
    model.add(CLUSTERED_X[2400:], CLUSTERED_NUMBERS[2400:] + np.arange(len(CLUSTERED_X) - 2400) / 20)
    assert not refit_model(model.model_).schema["day"].options


@pytest.mark.parametrize("row_count", [2, 3, 9])
@pytest.mark.parametrize("settings", [{}, {"n_neighbors": 2, "metric": "euclidean", "weights": "uniform"}])
def test_time_column_few_rows_predicts(row_count, settings):
    table = {"size": X["size"][:row_count], "day": np.arange(row_count) * 1.5}
    model = nk.Regressor(time_column="day", **settings).fit(table, Y[:row_count])
    assert np.isfinite(model.predict(table)).all()


@pytest.mark.parametrize(
    ("times", "message"), [([1] * 20, "1 distinct value"), ([None, *range(19)], "`time_column` cannot order")]
)
def test_time_column_unordered_rows_raise(times, message):
    with pytest.raises(InputError, match=message):
        nk.Regressor(time_column="day").fit({"size": X["size"][:20], "day": times}, Y[:20])
