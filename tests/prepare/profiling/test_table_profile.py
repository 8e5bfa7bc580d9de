import json

import numpy as np
import pytest
from scipy import stats

import nearkin as nk


def test_profile_statistics_by_kind_match_scipy(table):
    result, kg = nk.profile(table), table["kg"]
    percentiles = zip(
        ["min", "p25", "median", "p75", "max"], np.percentile(kg, range(0, 101, 25)), strict=True
    )
    assert result["kg"].statistics == pytest.approx(
        {
            "distinct": len(kg),
            **dict(percentiles),
            "mean": kg.mean(),
            "deviation": kg.std(ddof=1),
            "variation": stats.variation(kg, ddof=1),
            "geometric_mean": stats.gmean(kg),
            "harmonic_mean": stats.hmean(kg),
        }
    )
    labels, counts = np.unique(table["tree"], return_counts=True)
    assert result["tree"].statistics == pytest.approx(
        {
            "distinct": 4,
            "mode": labels[counts.argmax()],
            "mode_share": counts.max() / counts.sum(),
            "entropy": stats.entropy(counts, base=2),
        }
    )
    assert result["risk"].statistics["median"] == "medium"
    assert "mean" not in result["risk"].statistics
    assert "mean" in result["change"].statistics
    assert "variation" not in result["change"].statistics


def test_profile_associations_by_kind_match_scipy(table):
    actual = {
        (first, second): (measure, strength) for first, second, measure, strength in nk.profile(table).related
    }
    ranks = [["low", "medium", "high"].index(level) for level in table["risk"]]
    cramers_v = stats.contingency.association(stats.contingency.crosstab(table["tree"], table["leaf"]).count)
    assert actual == {
        ("kg", "change"): (
            "Pearson correlation",
            pytest.approx(stats.pearsonr(table["kg"], table["change"])[0]),
        ),
        ("kg", "risk"): ("rank correlation", pytest.approx(stats.spearmanr(table["kg"], ranks)[0])),
        ("change", "risk"): ("rank correlation", pytest.approx(stats.spearmanr(table["change"], ranks)[0])),
        ("tree", "leaf"): ("chi-squared (Cramér's V)", pytest.approx(cramers_v, abs=0.01)),
    }


def test_profile_counts_missing_values_duplicates_and_zeros():
    result = nk.profile({"id": [1, 2, 3, 4, 4], "a": [0, 0, 5, None, None], "b": ["x", "x", "y", "y", "y"]})
    assert (result.rows, result.missing, result.duplicates, result.sparsity) == (5, 2, 1, 2 / 3)
    result = nk.profile({"id": [1, 2, 3], "a": [0, 0, 5]})
    assert (result.duplicates, result.lookalikes) == (0, 1)


def test_profile_with_extreme_values_dates_and_pattern_like_names_is_valid_json():
    table = {
        "*": [1e308, 1.5e308, 1e300],
        "^d$": ["2024-01-01", "2024-01-03", "2024-01-05"],
        "o": [{}, 0.0, None],
    }
    result = nk.profile(table)
    assert result["*"].statistics["mean"] == pytest.approx(1e308 / 3 * 2.5)
    assert (result["^d$"].statistics["mean"], result["^d$"].statistics["deviation"]) == ("2024-01-03", 2)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["rows"] == 3
    assert result.frame["name"].to_list() == list(table)
    assert "deviation 2 days" in repr(result)
