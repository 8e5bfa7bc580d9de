"""Drift detection, and a model's metadata."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp

import nearkin as nk
from nearkin.cli import run_command
from nearkin.learn.drift.detection import JOINT_ROW_NAME


def make_orders(row_count, seed):
    rng = np.random.default_rng(seed)
    size, centered = rng.lognormal(3, 0.4, row_count), rng.normal(size=row_count)
    table = pl.DataFrame(
        {
            "size": size,
            "weight": size * rng.lognormal(0, 0.03, row_count),
            "centered": centered,
            "count": rng.poisson(2, row_count),
            "age": pl.Series(
                np.where(rng.random(row_count) < 0.1, np.nan, rng.uniform(18, 80, row_count))
            ).fill_nan(None),
            "shop": rng.choice(["Ash", "Elm", "Fir", "Oak"], row_count, p=[0.5, 0.3, 0.19, 0.01]),
            "sku": [f"sku-{index}" for index in rng.zipf(1.5, row_count) % 400],
        }
    )
    return table, size + 3 * centered + rng.normal(size=row_count)


@pytest.fixture(scope="module")
def model():
    return nk.Regressor().fit(*make_orders(2000, 0))


def list_drifted(result):
    return [name for name in result.filter("is_drifted")["column"] if name != JOINT_ROW_NAME]


def test_detect_drift_category_added_without_refit_counts_as_known():
    (table, y), (later, _) = make_orders(600, 0), make_orders(600, 1)
    model = nk.Regressor().fit(table[:570], y[:570])
    model.add(table[570:].with_columns(shop=pl.lit("Yew")), y[570:])
    assert "Yew" not in model.schema_["shop"].levels
    for row_count, expected in [(30, []), (300, ["shop"])]:
        shop = pl.when(pl.int_range(600) < row_count).then(pl.lit("Yew")).otherwise("shop")
        result = model.detect_drift(later.with_columns(shop=shop))
        assert list_drifted(result) == expected
    assert result.filter(column="shop")["change"][0] == "'Yew' in 50.0% of rows, against 5.0%"


@pytest.mark.parametrize(
    ("name", "values", "change"),
    [
        ("size", pl.col("size") * 1.25, "median"),
        ("centered", pl.col("centered") * 1.25, "median"),
        ("count", pl.lit(0), "always 0, against median 2"),
        ("age", pl.lit(None), "missing in 100.0% of rows"),
        ("shop", pl.col("shop").replace("Fir", "Yew"), "'Fir' in 0.0%|an unseen category"),
        ("shop", pl.col("shop").replace({"Ash": "Elm", "Elm": "Ash"}), "'(Ash|Elm)' in"),
    ],
)
def test_detect_drift_with_one_changed_column_names_only_it(model, name, values, change):
    result = model.detect_drift(make_orders(800, 1)[0].with_columns(values.alias(name)))
    assert list_drifted(result) == [name]
    assert result["change"].str.contains(change)[0]


def test_detect_drift_on_unchanged_samples_seldom_flags(model):
    flagged = [
        model.detect_drift(make_orders((5, 40, 300)[seed % 3], seed)[0])["is_drifted"].any()
        for seed in range(1, 61)
    ]
    assert np.mean(flagged) <= 0.05
    assert not model.detect_drift(make_orders(2000, 0)[0])["is_drifted"].any()


def test_detect_drift_with_broken_correlation_flags_only_whole_rows(model):
    result = model.detect_drift(make_orders(500, 1)[0].with_columns(pl.col("weight").reverse()))
    assert result.filter("is_drifted")["column"].to_list() == [JOINT_ROW_NAME]


def test_detect_drift_ranks_by_importance_and_gives_the_ks_statistic(model):
    new = make_orders(500, 1)[0].with_columns(pl.col("age") + 50, pl.col("centered") + 0.5)
    result = model.detect_drift(new)
    assert list_drifted(result) == ["centered", "age"]
    assert result["statistic"][0] == pytest.approx(
        ks_2samp(make_orders(2000, 0)[0]["centered"], new["centered"]).statistic
    )


def test_detect_drift_with_later_dates_and_other_texts_flags_the_texts():
    def make_notes(first_day, words, seed):
        rng = np.random.default_rng(seed)
        notes = [" ".join(rng.choice(words, 8)) for _ in range(200)]
        return {"day": [date(2024, 1, 1) + timedelta(first_day + day) for day in range(200)], "note": notes}

    words = ["oak", "elm", "fir", "ash", "yew", "box", "bay", "fig"]
    model = nk.Regressor().fit(make_notes(0, words, 0), np.arange(200.0))
    assert not model.detect_drift(make_notes(200, words, 1))["is_drifted"].any()
    assert model.detect_drift(make_notes(200, [word[::-1] for word in words], 1))["is_drifted"].sum() == 1
    assert list_drifted(model.detect_drift(make_notes(200, [word * 2 for word in words], 1))) == ["note"]


@pytest.mark.parametrize("options", [{"metric": "euclidean"}, {"reduce": 2}, {}])
def test_detect_drift_on_arrays_names_the_column(options):
    old, new = np.random.default_rng(0).normal(size=(2, 400, 3))
    model = nk.Regressor(**options).fit(old, old[:, 0])
    assert not model.detect_drift(new)["is_drifted"].any()
    assert list_drifted(model.detect_drift(new + np.array([0, 0.5, 0]))) == ["x1"]


def test_drift_command_exits_with_3_only_after_a_change(model, tmp_path, capsys):
    model.save(tmp_path / "model.nk")
    for factor, expected_status in [(1, 0), (1.25, 3)]:
        make_orders(500, 1)[0].with_columns(pl.col("size") * factor).write_csv(tmp_path / "new.csv")
        assert (
            run_command(["drift", str(tmp_path / "model.nk"), str(tmp_path / "new.csv")]) == expected_status
        )
    assert "size (importance" in capsys.readouterr().err


def test_metadata_survives_saving_and_follows_the_rows(tmp_path):
    X, y = make_orders(200, 0)
    model = nk.Regressor().fit(X, y)
    model.save(tmp_path / "model.nk", metadata={"owner": "risk", "tags": ["a", 1]})
    metadata = nk.load(tmp_path / "model.nk").metadata_
    assert metadata == model.metadata_
    assert (metadata["owner"], metadata["tags"], metadata["row_count"]) == ("risk", ["a", 1], 200)
    assert metadata["versions"]["nearkin"] == nk.__version__
    assert datetime.fromisoformat(metadata["fitted_at"]) <= datetime.now(UTC)
    assert nk.Regressor().fit(X[::-1], y[::-1]).metadata_["content_hash"] == metadata["content_hash"]
    updated = model.add(*make_orders(5, 1)).metadata_
    assert (updated["row_count"], updated["owner"]) == (205, "risk")
    assert updated["content_hash"] != metadata["content_hash"]


@pytest.mark.parametrize("metadata", [{"row_count": 1}, {"when": date(2024, 1, 1)}, {1: 2}, "text"])
def test_save_with_invalid_metadata_writes_nothing(model, tmp_path, metadata):
    with pytest.raises(nk.InputError, match="metadata"):
        model.save(tmp_path / "model.nk", metadata)
    assert not list(tmp_path.iterdir())


def test_info_command_shows_the_metadata_of_the_fit_command(penguins_csv, tmp_path, capsys):
    path = str(tmp_path / "model.nk")
    assert not run_command(["fit", str(penguins_csv), "-t", "species", "--metadata", "owner=a=b", "-o", path])
    assert not run_command(["info", path])
    assert "owner: a=b" in capsys.readouterr().out
    assert not run_command(["info", path, "--json"])
    content = json.loads(capsys.readouterr().out)
    assert content["metadata"] == nk.load(path).metadata_
    assert content["columns"][0]["column"] == "island"


def test_detect_drift_after_adding_some_later_rows_still_expects_later_dates():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"day": pl.Series(np.sort(rng.integers(0, 150, 500))).cast(pl.Date), "x": rng.normal(size=500)}
    )
    model = nk.Regressor().fit(table[:400], table["x"][:400] * 2).add(table[-3:], table["x"][-3:] * 2)
    assert not model.detect_drift(table[400:-3])["is_drifted"].any()
