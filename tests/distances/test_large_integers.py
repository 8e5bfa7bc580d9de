"""An integer that float64 would round is rejected, in every container."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import nearkin as nk

BASE = 1_700_000_000_000_000_000
VALUES = [BASE, BASE + 100, BASE + 1]
MESSAGE = f"Row 1.* holds the integer {BASE + 100}, which float64 cannot represent"
TABLES = {
    "int64": np.array([[value, 1] for value in VALUES]),
    "uint64": np.array([[value, 1] for value in VALUES], np.uint64),
    "masked": np.ma.array([[value, 1] for value in VALUES]),
    "list with floats": [[value, 0.5] for value in VALUES],
    "objects": np.array([[value, 0.5] for value in VALUES], object),
    "pandas with floats": pd.DataFrame({"time": VALUES, "x": 0.5}),
    "pandas nullable": pd.DataFrame({"time": pd.array(VALUES, "Int64"), "x": 0.5}),
    "polars with floats": pl.DataFrame({"time": VALUES, "x": 0.5}),
}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming", "gower", "mahalanobis", "canberra"])
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_index_with_a_rounded_integer_is_rejected(table, metric):
    with pytest.raises(nk.InputError, match=MESSAGE):
        nk.Index(table, metric)


@pytest.mark.parametrize(
    "call",
    [
        lambda: nk.Index([[0, 0]]).search(TABLES["int64"], 1),
        lambda: nk.Index([[0, 0]]).add(TABLES["pandas with floats"]),
        lambda: nk.Index([[value, "a"] for value in VALUES], "hamming"),
        lambda: nk.Index(pl.DataFrame({"time": [None, *VALUES[1:]]}), "gower"),
        lambda: nk.Index(sparse.csr_array(TABLES["int64"])),
        lambda: nk.Index(TABLES["int64"], "dtw"),
        lambda: nk.Index([[0], [BASE + 100, 0.5]], "dtw"),
        lambda: nk.distance([BASE], [BASE + 100]),
        lambda: nk.pairwise(TABLES["int64"]),
        lambda: nk.neighbors(TABLES["int64"], k=1, metric="euclidean"),
    ],
)
def test_other_inputs_with_a_rounded_integer_are_rejected(call):
    with pytest.raises(nk.InputError, match=MESSAGE):
        call()


def test_large_integers_that_float64_represents_are_exact():
    rows = np.array([[BASE], [BASE + 10**9], [-(2**63)]])
    assert nk.Index(rows).search(rows[:1], 2)[0].tolist() == [[0, 1e9]]


def test_large_integers_in_sets_and_token_lists_stay_distinct():
    assert nk.distance({BASE}, {BASE + 1}, metric="jaccard") == 1
    assert nk.distance([BASE], [BASE + 1], metric="levenshtein") == 1


@pytest.mark.parametrize("options", [{}, {"metric": "euclidean", "n_neighbors": 3}], ids=str)
@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray], ids=["frame", "array"])
def test_classifier_on_nanosecond_timestamps_predicts(convert, options):
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    times = BASE + labels * 10**16 + rng.integers(10**14, size=60)
    table = convert(pd.DataFrame({"time": times, "count": rng.integers(5, size=60)}))
    assert (nk.Classifier(**options).fit(table, labels).predict(table) == labels).all()
