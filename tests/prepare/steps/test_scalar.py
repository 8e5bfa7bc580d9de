import datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from sklearn import preprocessing

from nearkin.prepare import Bins, OneHot, Scale
from tests.prepare.steps.samples import MIXED_TABLE, NUMBERS


@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("minmax", preprocessing.minmax_scale),
        ("zscore", preprocessing.scale),
        ("robust", preprocessing.robust_scale),
        ("rank", lambda rows: (rankdata(rows, axis=0) - 1) / (len(rows) - 1)),
    ],
)
def test_scale_matches_reference_and_zeroes_only_constant_columns(method, reference):
    assert_allclose(Scale(method).fit_transform(NUMBERS), reference(NUMBERS), atol=1e-12)
    step = Scale(method).fit({"tiny": NUMBERS[:, 0] * 1e-200, "constant": [0.1] * 200})
    result = step.transform({"tiny": NUMBERS[:, 0] * 1e-200, "constant": NUMBERS[:, 1]})
    assert_allclose(result["tiny"], reference(NUMBERS)[:, 0], atol=1e-12)
    assert result["constant"].to_list() == [0] * 200


@pytest.mark.parametrize("method", ["width", "depth", "log"])
@pytest.mark.parametrize("count", [4, 30])
def test_bins_codes_match_reference(method, count):
    if method == "depth":
        quantiles = np.arange(1, count) / count
        expected = np.column_stack(
            [np.digitize(values, np.quantile(values, quantiles)) for values in NUMBERS.T]
        )
    else:
        discretizer = preprocessing.KBinsDiscretizer(count, encode="ordinal", strategy="uniform")
        expected = discretizer.fit_transform(np.log(NUMBERS) if method == "log" else NUMBERS)
    assert_allclose(Bins(count, method).fit_transform(NUMBERS).select(pl.all().to_physical()), expected)


def test_bins_with_equal_values_keeps_them_in_one_bin():
    assert Bins(4, "depth").fit_transform({"gain": [0] * 9 + [5]})["gain"].n_unique() == 2


def test_bins_labels_show_edges():
    tenths = Bins(10).fit({"x": [0, 1.0, 0.5]}).transform({"x": [0.3, None, 7]})
    assert tenths["x"].to_list() == ["0.3 to 0.4", None, "0.9 and up"]
    days = {"day": [datetime.date(2024, 1, day) for day in (1, 11, 21)]}
    assert Bins(2).fit_transform(days)["day"][0] == "below 2024-01-11"


def test_one_hot_matches_scikit_learn():
    table = MIXED_TABLE[:59].select("tree")
    expected = preprocessing.OneHotEncoder(sparse_output=False).fit_transform(table)
    assert_allclose(OneHot().fit_transform(table), expected)


def test_one_hot_with_limit_keeps_most_frequent_categories():
    assert OneHot(most=1).fit_transform({"t": ["a", "b", "b"]}).to_dict(as_series=False) == {"t=b": [0, 1, 1]}
