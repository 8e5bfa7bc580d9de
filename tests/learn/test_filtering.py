"""`where`, `match_columns` and `exclude_self` give the result of a search of the allowed rows alone."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin as nk
from nearkin import cli

FEATURES = ["x", "y"]


def make_table(row_count, seed=0, level_count=1000):
    """With few levels, most rows tie and merge."""
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "parcel": np.arange(row_count) + 10_000 * seed,
            "x": rng.integers(0, level_count, row_count) / level_count,
            "y": rng.integers(0, level_count, row_count) / level_count,
            "district": rng.choice(list("abcde"), row_count),
            "sale": rng.choice(["normal", "forced"], row_count),
        }
    )
    return table, (np.sin(9 * table["x"]) * np.cos(9 * table["y"])).to_numpy() + rng.normal(0, 0.1, row_count)


def compute_distances(queries, table):
    return np.linalg.norm(queries[FEATURES].to_numpy()[:, None] - table[FEATURES].to_numpy(), axis=2)


def mark_allowed_pairs(queries, table):
    allowed = queries["district"].to_numpy()[:, None] == table["district"].to_numpy()
    return (
        allowed
        & (table["sale"] == "normal").to_numpy()
        & (queries["parcel"].to_numpy()[:, None] != table["parcel"].to_numpy())
    )


def vote_naively(distances, y, k):
    kth = np.sort(distances, axis=1)[:, k - 1, None]
    is_tied = np.isclose(distances, kth, rtol=1e-9, atol=0)
    is_nearer = (distances < kth) & ~is_tied
    weights = is_nearer + is_tied * (k - is_nearer.sum(axis=1, keepdims=True)) / is_tied.sum(
        axis=1, keepdims=True
    )
    return weights @ y / k


FILTER = {"where": pl.col("sale") == "normal", "match_columns": ["district"], "exclude_self": True}
SETTINGS = {"metric": "euclidean", "id": "parcel", "columns": {"district": "ignore", "sale": "ignore"}}
VOTE = {"n_neighbors": 4, "weights": "uniform", "keep_columns": ["district", "sale"]}


@pytest.mark.parametrize("level_count", [4, 1024])
def test_filter_every_method_matches_naive_vote(level_count):
    table, y = make_table(400, level_count=level_count)
    queries = pl.concat([table[:30], make_table(30, 1, level_count)[0]])
    distances = np.where(mark_allowed_pairs(queries, table), compute_distances(queries, table), np.inf)
    regressor = nk.Regressor(**SETTINGS, **VOTE).fit(table, y)
    expected = vote_naively(distances, y, 4)
    np.testing.assert_allclose(regressor.predict(queries, **FILTER), expected, atol=1e-12)
    np.testing.assert_allclose(
        regressor.predict_table(queries, 0.9, True, **FILTER)["prediction"], expected, atol=1e-12
    )
    np.testing.assert_allclose(
        regressor.predict_contributions(queries, **FILTER).sum_horizontal(), expected, atol=1e-12
    )
    lines = regressor.explain(queries, None, **FILTER)
    np.testing.assert_allclose(
        np.bincount(lines["query"], lines["weight"] * lines["value"]), expected, atol=1e-12
    )
    nearest_rows = np.argsort(distances, axis=1, kind="stable")[:, :3]
    np.testing.assert_array_equal(regressor.kneighbors(queries, 3, **FILTER)[1], nearest_rows)
    np.testing.assert_array_equal(
        nk.neighbors(table, queries, 3, **FILTER, **SETTINGS)["row"], nearest_rows.ravel()
    )
    np.testing.assert_array_equal(
        nk.neighbors(table, k=3, **FILTER, **SETTINGS)["row"][:90], nearest_rows[:30].ravel()
    )
    assert len(nk.neighbors(table, queries, radius=0.3, **FILTER, **SETTINGS)) == (distances <= 0.3).sum()
    classifier = nk.Classifier(**SETTINGS, **VOTE).fit(table, y > 0)
    np.testing.assert_allclose(
        classifier.predict_proba(queries, **FILTER)[:, 1], vote_naively(distances, y > 0, 4), atol=1e-12
    )


@pytest.mark.parametrize("level_count", [3, 1000])
@pytest.mark.parametrize("transform", [np.positive, lambda y: np.exp(3 * y)], ids=["linear", "exponential"])
def test_filter_allowing_all_rows_changes_no_learned_prediction(level_count, transform):
    table, y = make_table(300, level_count=level_count)
    model = nk.Regressor(id="parcel").fit(table, transform(y + 2 * table["x"].to_numpy()))
    queries = make_table(20, 1)[0].with_columns(x=pl.when(pl.col("x") > 0.3).then("x"))
    actual, expected = (
        model.predict_table(queries, 0.9, where=where) for where in (np.ones(300, bool), None)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
    lines = model.explain(queries, **FILTER).drop_nulls("row")
    assert mark_allowed_pairs(queries, table)[lines["query"], lines["row"]].all()


def test_exclude_self_without_id_skips_equal_rows():
    model = nk.Regressor(1, metric="euclidean").fit([[0.0], [0.0], [3.0], [7.0]], [1, 2, 30, 70])
    assert model.predict([[0.0], [3.0], [6.0]], exclude_self=True).tolist() == [30, 1.5, 70]


def test_where_mask_counts_unlabeled_rows_and_expression_sees_target():
    model = nk.Regressor(1, metric="euclidean").fit(
        {"x": [0, 1, 2, 3]}, pl.Series("price", [None, 10, 20, 30])
    )
    assert model.predict({"x": [0]}, where=[True, False, True, True]).tolist() == [20]
    assert model.predict({"x": [0]}, where=pl.col("price") > 25).tolist() == [30]


@pytest.mark.parametrize(
    "options",
    [{"where": pl.col("parcel") % 30 == 0}, {"match_columns": ["district", "sale"]}],
    ids=["where", "match"],
)
def test_filter_intervals_and_label_sets_keep_coverage(options):
    (table, y), (queries, y_true) = make_table(1500), make_table(1500, 1)
    settings = SETTINGS | {"keep_columns": ["district", "sale"]}
    lower, upper = nk.Regressor(**settings).fit(table, y).predict_interval(queries, 0.9, **options)
    assert 0.88 <= ((lower <= y_true) & (y_true <= upper)).mean() <= 0.98
    label_sets = nk.Classifier(**settings).fit(table, y > 0).predict_set(queries, 0.9, **options)
    assert (
        0.88
        <= np.mean([label in labels for label, labels in zip(y_true > 0, label_sets, strict=True)])
        <= 0.98
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": [True]}, "each of the 50 training rows"),
        ({"where": pl.col("sale") == "x"}, "'sale'.*keep_columns"),
        ({"where": pl.col("x") > 5}, "false for all 50"),
        ({"where": pl.col("x")}, "must give True or False"),
        ({"where": pl.col("x") == "a"}, "cannot be evaluated"),
        ({"match_columns": "sale"}, "not stored"),
        ({"match_columns": "district"}, r"query 0 \(district='z'\)"),
        ({"exclude_self": "yes"}, "must be True or False"),
    ],
)
def test_filter_invalid_option_raises_error_naming_it(options, message):
    table, y = make_table(50)
    model = nk.Regressor(3, weights="uniform", keep_columns="district", **SETTINGS).fit(table, y)
    with pytest.raises(nk.InputError, match=message):
        model.predict(table[:2].with_columns(district=pl.lit("z")), **options)


def test_filter_flags_restrict_predict_and_neighbors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, y = make_table(200)
    table.with_columns(price=y).write_csv("sales.csv")
    flags = [
        "--where",
        "sale = 'normal' AND x < 0.9",
        "--match-column",
        "district",
        "--exclude-self",
        "-o",
        "out.csv",
    ]
    assert cli.run_command(["fit", "sales.csv", "-t", "price", "--id", "parcel", "-o", "model.nk"]) == 0
    for command in ("predict model.nk sales.csv --explain", "neighbors sales.csv --id parcel"):
        assert cli.run_command([*command.split(), *flags]) == 0
        lines = pl.read_csv("out.csv").drop_nulls("row")
        assert mark_allowed_pairs(table, table)[lines["query"], lines["row"]].all()
        assert lines["neighbor.x"].max() < 0.9 and lines["query"].n_unique() == 200
    assert cli.run_command(["predict", "model.nk", "sales.csv", "--where", "x <"]) != 0


def test_filter_applies_to_dask_queries_and_rejects_sharded_model(client, monkeypatch):
    table, y = make_table(200)
    frame = pytest.importorskip("dask.dataframe").from_pandas(
        table[FEATURES].with_columns(price=y).to_pandas(), 2
    )
    model, where = nk.Regressor().fit(table[FEATURES], y), pl.col("x") > 0.5
    np.testing.assert_allclose(
        model.predict(frame[FEATURES], where=where).compute(), model.predict(table, where=where)
    )
    monkeypatch.setattr("nearkin.distributed.sample.MAX_SAMPLE_ROWS", 60)
    sharded = nk.Regressor().fit(frame[FEATURES], frame["price"])
    np.testing.assert_allclose(
        sharded.predict_contributions(table[:5]).sum_horizontal(), sharded.predict(table[:5])
    )
    with pytest.raises(nk.InputError, match="on a cluster"):
        sharded.predict(table[:5], where=where)


def write_sales_file(path):
    table, target = make_table(300)
    rows = pl.int_range(300)
    table = table.with_columns(
        price=target, age=rows * 7 % 120, sold=pl.date(2020, 1, 1) + pl.duration(days=rows)
    )
    table.write_csv(path)
    return table


@pytest.mark.parametrize("condition", ["age < 20", "parcel >= 290", "sold > DATE '2020-10-01'"])
def test_where_compares_unused_csv_columns_as_numbers_and_dates(tmp_path, condition):
    table, path = write_sales_file(tmp_path / "sales.csv"), tmp_path / "model.nk"
    options = "--target price --id parcel --drop age --drop sold --keep-column age --keep-column sold"
    assert not cli.run_command(["fit", str(tmp_path / "sales.csv"), *options.split(), "-o", str(path)])
    where = pl.sql_expr(condition)
    _, rows = nk.load(path).kneighbors(table.drop("price").head(20), 5, where=where)
    assert table.select(where).to_series().to_numpy()[rows].all()


def test_a_dropped_csv_column_can_be_the_time_column(tmp_path):
    table, predictions = write_sales_file(tmp_path / "sales.csv"), []
    table.write_parquet(tmp_path / "sales.parquet")
    for name in ("sales.csv", "sales.parquet"):
        options = ["--target", "price", "--id", "parcel", "--drop", "sold", "--time-column", "sold"]
        assert not cli.run_command(
            ["fit", str(tmp_path / name), *options, "-o", str(tmp_path / f"{name}.nk")]
        )
        predictions.append(nk.load(tmp_path / f"{name}.nk").predict(table.drop("price").head(20)))
    np.testing.assert_allclose(*predictions)


def test_exclude_self_identifies_a_query_with_a_blank_id_by_its_content():
    table, target = make_table(300)
    model = nk.Regressor(id="parcel").fit(table, target)
    queries = table.head(10)
    blanked = queries.with_columns(parcel=pl.when(pl.col("parcel") % 2 == 0).then("parcel"))
    _, rows = model.kneighbors(blanked, 5, exclude_self=True)
    assert not (rows == np.arange(10)[:, None]).any()
    np.testing.assert_array_equal(rows, model.kneighbors(queries, 5, exclude_self=True)[1])


@pytest.mark.parametrize("holder", ["model", "index", "neighbors"])
@pytest.mark.parametrize("id_column", [None, "key"])
def test_where_pandas_mask_in_another_order_raises(holder, id_column, tmp_path):
    labels = np.random.default_rng(0).permutation(50)[:30]
    table = pd.DataFrame({"x": np.sqrt(labels), "key": [f"k{label}" for label in labels]}, index=labels)
    table, mask = table if id_column else table[["x"]], table["x"] > 5
    if holder == "neighbors":
        search = partial(nk.neighbors, table, table[:1], 1, id=id_column)
    else:
        if holder == "model":
            stored = nk.Regressor(1, metric="euclidean", weights="uniform", id=id_column)
            stored.fit(table[:20], labels[:20]).add(table[20:], labels[20:])
        else:
            stored = nk.TableIndex(table[:20], id=id_column)
            stored.add(table[20:])
        stored.save(tmp_path / "stored.nk")
        stored = nk.load(tmp_path / "stored.nk")
        search = partial(stored.explain if holder == "model" else stored.search, table[:1], 1)
    expected_row = np.where(mask, abs(table["x"] - table["x"].iloc[0]), np.inf).argmin()
    assert search(where=mask)["row"][0] == expected_row
    with pytest.raises(nk.InputError, match="index is in another order"):
        search(where=mask.sort_index())
