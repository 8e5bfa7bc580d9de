import numpy as np
import polars as pl
import pytest
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

import nearkin as nk


@pytest.mark.parametrize(("metric", "k"), [("euclidean", 20), ("manhattan", 1), ("cosine", 7)])
def test_lof_without_ties_matches_scikit_learn(rng, metric, k):
    rows, new_rows = rng.standard_t(3, (400, 5)), rng.standard_t(3, (50, 5))
    detector = nk.OutlierDetector(k, metric=metric, contamination=0.1).fit(rows)
    reference = LocalOutlierFactor(k, metric=metric, contamination=0.1, novelty=True).fit(rows)
    np.testing.assert_allclose(
        detector.negative_outlier_factor_, reference.negative_outlier_factor_, rtol=1e-6
    )
    np.testing.assert_allclose(
        detector.decision_function(new_rows), reference.decision_function(new_rows), atol=1e-5
    )
    assert np.array_equal(detector.score_samples(rows), detector.negative_outlier_factor_)


def test_distance_score_with_duplicate_rows_equals_mean_distance(rng):
    rows = rng.integers(0, 6, (200, 3)).astype(float)
    scores = nk.OutlierDetector(5, scoring="distance", metric="euclidean").fit(rows).scores_
    np.testing.assert_allclose(scores, NearestNeighbors(n_neighbors=5).fit(rows).kneighbors()[0].mean(axis=1))


def test_lof_with_ties_is_independent_of_row_and_column_order(rng):
    rows, order = rng.integers(0, 8, (300, 3)).astype(float), rng.permutation(300)
    scores = nk.OutlierDetector(metric="manhattan").fit(rows).scores_
    np.testing.assert_allclose(
        nk.OutlierDetector(metric="manhattan").fit(rows[order, ::-1]).scores_, scores[order]
    )


def test_lof_with_many_copies_scores_them_and_their_neighbors_as_inliers(rng):
    rows = np.vstack([[[9.0, 9.0]], rng.normal(size=(400, 2)), np.zeros((100_000, 2))])
    scores = nk.OutlierDetector(metric="euclidean").fit(rows).scores_
    assert scores.argmax() == 0 and scores[-1] == pytest.approx(1)
    assert scores[np.hypot(*rows.T) < 1].max() < 2
    assert nk.OutlierDetector(metric="euclidean").fit(np.ones((30, 2))).scores_ == pytest.approx(1)


def test_outliers_in_mixed_table_ranks_typo_first_and_names_its_column(penguins):
    table = penguins.with_columns(penguins["body_mass_g"].clone().scatter(17, 45_000), score=pl.col("year"))
    result = nk.outliers(table)
    assert result.row(0)[:1] + result.row(0)[2:4] == (17, True, "body_mass_g")
    assert result["score"].is_sorted(descending=True) and result["outlier"].sum() < 15
    assert result.columns[4:] == [*penguins.columns, "input.score"] and result["row"].n_unique() == 344


def test_outliers_in_strings_or_sets_ranks_anomaly_first():
    words = [prefix + letter + "tion" for prefix in ("na", "ra", "sta", "lo") for letter in "abcde"] + [
        "xylophonist"
    ]
    assert nk.outliers(words, metric="levenshtein", n_neighbors=4).row(0)[::4] == (20, "xylophonist")
    baskets = [{"milk", "bread", f"fruit{n % 5}", f"tea{n % 4}"} for n in range(20)] + [{"nails", "glue"}]
    assert nk.outliers(baskets, scoring="distance")["row"][0] == 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scoring": "forest"}, "no score 'forest'"),
        ({"contamination": 0.9}, "up to 0.5"),
        ({"n_neighbors": 3}, "3 other rows, but n_samples = 3"),
        ({"metric": "dot"}, "at least 0"),
        ({"weights": "uniform"}, "no setting 'weights'"),
    ],
)
def test_outliers_with_invalid_settings_raises(settings, message):
    with pytest.raises(nk.InputError, match=message):
        nk.outliers([[1.5], [2], [4]], **settings)


@pytest.mark.parametrize("column_count", [31, 32, 120])
@pytest.mark.parametrize("scoring", ["lof", "distance"])
def test_outliers_after_unit_change_gives_same_result(rng, column_count, scoring):
    rows = rng.normal(size=(300, column_count))
    rows[7] *= 4
    expected, actual = (
        nk.outliers(rows * np.r_[unit, np.ones(column_count - 1)], scoring=scoring).sort("row")
        for unit in (1, 254)
    )
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-5)
    assert actual["outlier"].arg_true().to_list() == expected["outlier"].arg_true().to_list() == [7]
    assert actual["differs"][7] == expected["differs"][7]


@pytest.mark.parametrize(
    "extremes", [[1_000_000], [-0.001], [1e6] * 3, [1e6, 2e6, 3e6]], ids=["one", "small", "copies", "several"]
)
@pytest.mark.parametrize("metric", ["auto", "euclidean"])
def test_outliers_constant_column_with_extremes_flags_only_those(extremes, metric):
    values = [0.0] * (500 - len(extremes)) + extremes
    flagged = nk.outliers({"amount": values}, metric=metric).filter("outlier")
    assert sorted(flagged["row"]) == list(range(500 - len(extremes), 500))
    assert set(flagged["differs"]) == {"amount"}


@pytest.mark.parametrize("row_count", [150, 1000])
def test_outliers_ages_times_ten_flags_those_rows_and_names_age(rng, row_count):
    ages = rng.normal(42, 12, row_count).clip(18).round()
    ages[:10] *= 10
    table = {
        "age": ages,
        "income": rng.lognormal(10, 1, row_count),
        "visits": rng.poisson(2, row_count),
        "town": rng.choice(list("abcde"), row_count),
        **{name: rng.normal(size=row_count) for name in ("height", "weight", "pulse")},
    }
    top = nk.outliers(table).head(10)
    assert sorted(top["row"]) == list(range(10))
    assert top["outlier"].all() and set(top["differs"]) == {"age"}


@pytest.mark.parametrize("column_count", [5, 31, 120])
def test_outliers_one_cell_of_forty_deviations_is_only_finding(rng, column_count):
    matrix = rng.normal(size=(300, column_count))
    detector, query = nk.OutlierDetector().fit(matrix), matrix[:2].copy()
    matrix[7, 3] = query[1, 3] = 40
    assert nk.outliers(matrix).filter(pl.col("score") > 2).select("row", "outlier", "differs").rows() == [
        (7, True, "x3")
    ]
    assert detector.predict(query).tolist() == [1, -1]


def test_outliers_skewed_columns_flag_at_most_two_percent(rng):
    assert nk.outliers(rng.lognormal(0, 1.5, (1000, 6)))["outlier"].mean() <= 0.02
