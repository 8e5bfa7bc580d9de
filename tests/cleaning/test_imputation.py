from datetime import date, time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import KNNImputer

import nearkin as nk
from nearkin.cleaning.imputation.gaussian import LowRankGaussian
from nearkin.cli import run_command

NAN = np.nan


def make_incomplete_matrix(rng, row_count=600, column_count=6):
    """Return a matrix of rank about 2, and a copy in which 15% of the values are missing."""
    factors = rng.normal(size=(row_count, 2))
    complete = np.tanh(factors @ rng.normal(size=(2, column_count)))
    complete += 0.05 * rng.normal(size=complete.shape)
    return complete, np.where(rng.random(complete.shape) < 0.15, NAN, complete)


@pytest.mark.parametrize("distant_row_count", [0, 300])
@pytest.mark.parametrize("metric", ["auto", "euclidean", "gower"])
def test_imputer_uses_only_donors_that_have_a_value(distant_row_count, metric):
    distant_rows = np.column_stack(
        [np.linspace(1000, 2000, distant_row_count), np.linspace(500, 900, distant_row_count)]
    )
    rows = np.vstack([[[0, NAN], [1, NAN], [8, 40]], distant_rows])
    assert nk.Imputer(1, metric=metric).fit_transform(rows)[:3].tolist() == [[0, 40], [1, 40], [8, 40]]


@pytest.mark.parametrize("levels", [("elm", "oak", "fir"), (10, 30, 20)])
def test_impute_category_with_tied_donors_takes_one_of_their_values(levels):
    table = pl.DataFrame({"x": [-1.0, 0, 1, 50], "tree": [levels[0], None, *levels[1:]]})
    for k in (1, 2, "auto"):
        assert nk.impute(table, n_neighbors=k, columns={"tree": "nominal"})["tree"][1] in levels[:2]


def test_imputer_with_named_metric_matches_scikit_learn(rng):
    rows = rng.normal(size=(200, 4))
    rows[:40, 2] = NAN
    for weights in ("uniform", "distance"):
        actual = nk.Imputer(4, weights=weights, metric="euclidean").fit_transform(rows)
        np.testing.assert_allclose(actual, KNNImputer(n_neighbors=4, weights=weights).fit_transform(rows))


def test_impute_has_lower_error_than_scikit_learn_and_preserves_observed_cells(rng):
    expected, incomplete = make_incomplete_matrix(rng)
    original, actual, is_observed = incomplete.copy(), nk.impute(incomplete), ~np.isnan(incomplete)
    reference_error = ((KNNImputer().fit_transform(incomplete) - expected) ** 2).sum()
    assert ((actual - expected) ** 2).sum() < 0.7 * reference_error
    assert (actual[is_observed] == expected[is_observed]).all()
    assert np.array_equal(incomplete, original, equal_nan=True)


def test_imputer_is_independent_of_row_order_units_and_other_queries(rng):
    incomplete, order = make_incomplete_matrix(rng)[1].round(1), rng.permutation(600)
    imputer = nk.Imputer().fit(incomplete)
    expected = imputer.transform(incomplete)
    assert np.array_equal(nk.impute(incomplete[order]), expected[order])
    assert np.array_equal(np.vstack([imputer.transform(row[None]) for row in incomplete[:12]]), expected[:12])
    units = 2.0 ** np.arange(6)
    np.testing.assert_allclose(nk.impute(incomplete * units) / units, expected, atol=1e-9)


def test_imputer_with_many_tied_donors_averages_all():
    rows = np.column_stack([np.ones(50_000), np.tile([0.0, 10.0], 25_000)])
    assert nk.Imputer(3).fit(rows).transform([[1, NAN]])[0, 1] == pytest.approx(5, rel=1e-11)
    assert nk.Imputer(3).fit([[1, 0.1]] * 70 + [[9, 5]]).transform([[1, NAN]])[0, 1] == 0.1


def test_imputer_fills_constant_columns_and_empty_rows_but_not_empty_columns(caplog):
    imputer = nk.Imputer().fit(np.array([[7, 1, NAN], [7, 2, NAN], [7, 6, NAN]]))
    np.testing.assert_allclose(imputer.transform(np.full((1, 3), NAN)), [[7, 3, NAN]])
    assert "The missing values in 'x2' remain" in caplog.text
    assert nk.impute([[2.5], [None], [3.5]]).tolist() == [[2.5], [3], [3.5]]


def test_impute_polars_frame_preserves_dtypes():
    table = pl.DataFrame(
        {
            "x": [1.0, 1.1, 1.2, 9.0],
            "count": pl.Series([3, None, 4, 90], dtype=pl.UInt8),
            "kg": pl.Series([2, NAN, 4, 50], dtype=pl.Float32),
            "day": [date(2024, 1, 1), None, date(2024, 1, 3), date(2025, 1, 1)],
            "sold": [True, None, True, False],
            "size": pl.Series(["S", None, "S", "L"], dtype=pl.Enum(["S", "L"])),
            "^tree$": pl.Series(["elm", None, "elm", "oak"], dtype=pl.Categorical),
        }
    )
    filled = nk.impute(table, n_neighbors=2)
    assert filled.schema == table.schema and filled[[0, 2, 3]].equals(table[[0, 2, 3]])
    assert filled.row(1) == (1.1, 4, 3, date(2024, 1, 2), True, "S", "elm")


def test_impute_pandas_frame_preserves_dtypes_and_index():
    table = pd.DataFrame(
        {
            "x": [1.0, 1.1, 1.2, 9.0],
            "count": pd.array([3, None, 5, 90], "Int32"),
            "day": pd.to_datetime(["2024-01-01", None, "2024-01-03", "2025-01-01"]),
            "zoned": pd.to_datetime(["2024-01-01", None, "2024-01-03", "2025-01-01"]).tz_localize(
                "Asia/Tokyo"
            ),
            "sold": pd.array([True, None, True, False], "boolean"),
            "grade": pd.Categorical([7, None, 7, 2]),
            "tree": ["elm", None, "elm", "oak"],
        }
    ).set_axis(list("wxyz"))
    filled = nk.impute(table, n_neighbors=2)
    pd.testing.assert_frame_equal(filled.drop("x"), table.drop("x"))
    midpoint = pd.Timestamp("2024-01-02")
    assert filled.loc["x"].tolist() == [1.1, 4, midpoint, midpoint.tz_localize("Asia/Tokyo"), True, 7, "elm"]
    assert table.loc["x"].isna().sum() == 6


def test_impute_mixed_rows_returns_object_array():
    assert nk.impute([[1, "elm"], [2, None], [9, "oak"]], n_neighbors=1)[1].tolist() == [2, "elm"]


def test_imputer_transform_matches_columns_by_name_and_fills_empty_column(penguins):
    imputer = nk.Imputer().fit(penguins)
    new_rows = penguins[[0, 200]].with_columns(species=None, note=pl.lit("kept")).select(pl.all().reverse())
    filled = imputer.transform(new_rows.select(new_rows.columns[::-1]))
    assert filled["species"].to_list() == ["Gentoo", "Adelie"] and filled.columns == new_rows.columns[::-1]


def test_impute_uses_text_columns_and_fills_coordinates(rng, make_sentences):
    topics = np.arange(120) % 2
    notes = [
        f"{text[:40]} {['cheap plastic toy', 'solid gold ring'][topic]}"
        for text, topic in zip(make_sentences(120), topics, strict=True)
    ]
    table = pl.DataFrame({"note": notes, "price": 5 + 900 * topics + rng.random(120)})
    filled = nk.impute(table.with_columns(table["price"].scatter([0, 1], None)))
    assert filled["price"][0] < 50 and filled["price"][1] > 850 and filled["note"].equals(table["note"])
    locations = {"lat": [48.8, None, 48.9, 35.6], "lon": [2.3, 2.35, 2.4, 139.7]}
    assert nk.impute(locations, n_neighbors=2)["lat"][1] == pytest.approx(48.85)


def test_impute_command_preserves_raw_cells_and_notation(tmp_path, capsys):
    lines = [
        "id;x;kg;zip;day;fee;rate;ok;wait",
        "007;1,00;2,50;01234;13/01/2024;€1.200,00;10%;TRUE;25:00:00",
        "008;1,10;NA;;;?;-;;",
        "009;1,20;3,00;01234;15/01/2024;€1.300,50;15%;TRUE;27:00:00",
        "010;9,00;12x;99999;20/12/2024;€9.000,00;90%;FALSE;90:00:00",
        "011;9,50;70,00;99999;21/12/2024;€9.100,00;95%;FALSE;91:00:00",
    ]
    (tmp_path / "in.csv").write_text("\n".join(lines), encoding="utf-8")
    assert run_command(["impute", str(tmp_path / "in.csv"), "-k", "2", "-o", str(tmp_path / "out.csv")]) == 0
    cells = pl.read_csv(tmp_path / "out.csv", infer_schema=False).rows()
    assert [";".join(cells[row]) for row in (0, 2, 3, 4)] == [lines[row] for row in (1, 3, 4, 5)]
    assert cells[1][2:4] == ("2,75", "01234") and cells[1][6:] == ("12,5%", "TRUE", "26:00:00")
    assert nk.read(tmp_path / "out.csv").row(1)[2:7] == (2.75, "01234", date(2024, 1, 14), 1250.25, 0.125)
    assert "Filled 7 missing values" in capsys.readouterr().err


@pytest.mark.parametrize(
    "convert_levels",
    [
        lambda levels: pd.cut(levels, [0, 2, 10]),
        lambda levels: pd.PeriodIndex([f"2020-0{level}" for level in levels], freq="M"),
        lambda levels: pd.arrays.SparseArray(levels / 2),
        lambda levels: (levels / 2).astype(np.float16),
    ],
    ids=["bins", "periods", "sparse", "half"],
)
def test_impute_pandas_extension_dtypes_are_preserved(convert_levels):
    levels = np.repeat([1, 9], 20)
    expected = pd.DataFrame({"level": convert_levels(levels), "size": levels + np.arange(40) / 100})
    incomplete = expected.assign(level=expected["level"].where(expected.index != 5))
    pd.testing.assert_frame_equal(nk.impute(incomplete), expected)


@pytest.mark.parametrize("levels", [[1, 2, 3], pd.interval_range(0, 3)])
def test_impute_ordinal_between_levels_gives_existing_level(levels):
    ordinal = pd.Categorical.from_codes([0, 1, 2, 2] * 10 + [-1], levels, ordered=True)
    filled = nk.impute(pd.DataFrame({"level": ordinal, "size": np.random.default_rng(0).random(41)}))["level"]
    assert filled.dtype == ordinal.dtype and filled.notna().all()


def test_impute_after_reordering_columns_gives_same_values(rng):
    incomplete = make_incomplete_matrix(rng)[1]
    np.testing.assert_allclose(nk.impute(incomplete[:, ::-1])[:, ::-1], nk.impute(incomplete), atol=1e-9)


def make_labeled_table(rng, label_name, classes):
    """The label says much about `a`, of which half is missing. The other features say nothing about it."""
    codes = rng.integers(2, size=200)
    a = np.where(rng.random(200) < 0.5, NAN, codes + rng.normal(0, 0.5, 200))
    b, c = rng.normal(size=(2, 200))
    return pl.DataFrame({"a": a, "b": b, "c": c, label_name: np.array(classes)[codes]}, nan_to_null=True)


@pytest.mark.parametrize(
    ("name", "classes", "is_last"),
    [
        ("sick", ["no", "yes"], True),
        ("sick", [0, 1], True),
        ("Outcome", [0.5, 7.5], False),
        ("y", [0, 1], False),
    ],
)
def test_impute_likely_label_is_not_used_unless_requested(rng, caplog, name, classes, is_last):
    table = make_labeled_table(rng, name, classes)
    table = table if is_last else table.select("a", name, "b", "c")
    filled = nk.impute(table)
    assert filled.drop(name).equals(nk.impute(table.drop(name), target=())) and filled[name].equals(
        table[name]
    )
    assert f"Did not use {name!r}" in caplog.text
    assert not nk.impute(table, target=()).equals(filled)


def test_impute_likely_label_with_missing_values_is_filled(rng):
    table = make_labeled_table(rng, "label", ["no", "yes"])
    table[3, "label"] = None
    assert nk.impute(table).null_count().row(0) == (0, 0, 0, 0)


def test_impute_target_is_neither_used_nor_filled(rng, tmp_path):
    table = make_labeled_table(rng, "sick", ["no", "yes"]).select("sick", "a", "b", "c")
    table[3, "sick"] = None
    expected = nk.impute(table.drop("sick"), target=()).insert_column(0, table["sick"])
    assert nk.impute(table, target="sick").equals(expected)
    table.write_parquet(path := tmp_path / "in.parquet")
    assert run_command(["impute", str(path), "--target", "sick", "-o", str(tmp_path / "out.parquet")]) == 0
    assert pl.read_parquet(tmp_path / "out.parquet").equals(expected)
    with pytest.raises(nk.InputError, match="sock"):
        nk.impute(table, target="sock")


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_imputer_set_output_with_reordered_columns_keeps_values_under_their_names(output, frame_class):
    imputer = (
        nk.Imputer(1)
        .set_output(transform=output)
        .fit(frame_class({"a": [1.5, 2.5, 4], "b": [10.5, 20.5, 40]}))
    )
    filled = imputer.transform(frame_class({"b": [10.5, NAN], "extra": [0, 0], "a": [1.5, 2.5]}))
    assert {name: list(filled[name]) for name in filled.columns} == {"a": [1.5, 2.5], "b": [10.5, 20.5]}


@pytest.mark.parametrize("frame_class", [pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize(
    ("name", "position", "is_label"),
    [("strength", 5, True), ("strength", 0, True), ("SalePrice", 2, True), ("strength", 2, False)],
    ids=["last", "only complete", "named", "no evidence"],
)
def test_impute_complete_continuous_label_is_not_used(rng, frame_class, name, position, is_label):
    y = rng.normal(size=100)
    features = np.where(rng.random((5, 100)) < 0.3, NAN, y + rng.normal(size=(5, 100)))
    if position:
        features[1] = rng.normal(size=100)
    columns = list(zip("abcde", features, strict=True))
    columns.insert(position, (name, y))
    table = frame_class(dict(columns))
    expected = nk.impute(table, target=name if is_label else ())
    np.testing.assert_array_equal(nk.impute(table)["a"], expected["a"])


@pytest.mark.parametrize("metric", ["auto", "manhattan"])
@pytest.mark.parametrize(("name", "boundary"), [("longitude", 180), ("wind_direction", 360)])
def test_impute_angles_across_boundary_gives_circular_mean(rng, metric, name, boundary):
    angles = boundary - 360 + rng.uniform(-2, 2, 200) % 360
    table = pl.DataFrame({name: np.append(angles[20:], [NAN] * 20), "depth": rng.normal(size=200)})
    filled = nk.impute(table, metric=metric)[name].to_numpy()
    assert (np.abs(filled - (boundary - 180)) > 177.9).all()
    assert angles.min() <= filled.min() and filled.max() <= angles.max()


def test_impute_clock_times_across_midnight_gives_times_near_midnight(rng):
    minutes = rng.integers(-20, 20, 100) % 1440
    times = [time(minute // 60, minute % 60) for minute in minutes]
    filled = nk.impute({"closed": [None] * 10 + times[10:], "guests": rng.normal(size=100)})["closed"]
    assert all(value >= time(23, 40) or value <= time(0, 20) for value in filled)


def test_low_rank_gaussian_matches_conditional_means_of_its_precision_matrix(rng):
    _, incomplete = make_incomplete_matrix(rng, 40, 60)
    model = LowRankGaussian(incomplete)
    precision, completed = np.eye(60) - model._loadings @ model._loadings.T, model.complete_rows(incomplete)
    assert model.rank >= 2
    # At the conditional mean, the gradient of the log density is 0 in every missing feature.
    np.testing.assert_allclose((completed.features @ precision)[np.isnan(incomplete)], 0, atol=1e-9)
    expected = -np.linalg.solve(precision[:2, :2], precision[:2, 2:] @ completed.features[:, 2:].T).T
    np.testing.assert_allclose(model.predict_features(completed, slice(0, 2)), expected, atol=1e-9)


def test_impute_wide_table_is_as_accurate_and_ignores_column_order(rng, monkeypatch):
    complete, incomplete = make_incomplete_matrix(rng, 150, 24)
    narrow_error = np.abs(nk.impute(incomplete) - complete).sum()
    monkeypatch.setattr("nearkin.cleaning.imputation.donors.MAX_NARROW_COLUMNS", 10)
    monkeypatch.setattr("nearkin.cleaning.imputation.predictors.BLOCK_COLUMN_COUNT", 7)
    filled = nk.impute(incomplete)
    assert np.abs(filled - complete).sum() < 1.1 * narrow_error
    np.testing.assert_allclose(nk.impute(incomplete[:, ::-1])[:, ::-1], filled, atol=1e-9)
