"""`suspects` and `condense`, which both start from out-of-fold predictions."""

import numpy as np
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsClassifier

import nearkin as nk


def make_clusters(rng, count):
    labels = rng.integers(0, 3, count)
    return rng.normal(size=(count, 3)) + 4 * np.eye(3)[labels], labels


def test_suspects_with_flipped_labels_finds_them_and_suggests_originals(rng):
    rows, labels = make_clusters(rng, 500)
    noisy_labels = np.concatenate([(labels[:25] + 1) % 3, labels[25:]])
    result = nk.suspects(rows, noisy_labels, task="classification")
    detected = result.filter(pl.col("row") < 25)
    assert detected.height >= 23 and result.height <= 30 and result["doubt"].is_sorted(descending=True)
    assert detected["suggested"].to_list() == labels[detected["row"]].tolist()


def test_suspects_with_copied_wrong_row_flags_all_copies_in_any_order(penguins, rng):
    table = penguins.with_columns(penguins["species"].clone().scatter([0, 1], [None, "Gentoo"]))
    table = pl.concat([table, table[[1, 1]]])
    result, order = nk.suspects(table, "species"), rng.permutation(346)
    assert result.select("row", "label", "suggested").rows()[:3] == [
        (row, "Gentoo", "Adelie") for row in (1, 344, 345)
    ]
    shuffled_result = nk.suspects(table[order], "species")
    assert sorted(zip(order[shuffled_result["row"]], shuffled_result["doubt"], strict=True)) == sorted(
        result.select("row", "doubt").rows()
    )


def test_suspects_flags_misspelled_class_but_not_rare_class(rng):
    rows, labels = make_clusters(rng, 600)
    names = np.array(["ash", "elm", "oak"], object)[labels]
    names[:20], names[20] = "rare", "ohk"
    result = nk.suspects(rows, names)["row"].to_list()
    assert 20 in result and len(result) < 16


def test_suspects_in_regression_flags_scale_errors(rng):
    x = rng.uniform(1, 10, (400, 2))
    price = 100 * x.sum(axis=1) + 10 * rng.normal(size=400)
    result = nk.suspects({"a": x[:, 0], "b": x[:, 1], "price": price * np.r_[10, 0.1, np.ones(398)]}, "price")
    assert set(result["row"][:2]) == {0, 1} and result.height <= 8


def test_condense_classification_is_small_and_accurate(rng):
    (rows, labels), (test_rows, test_labels) = make_clusters(rng, 1500), make_clusters(rng, 500)
    labels[:60], labels[-1] = (labels[:60] + 1) % 3, 7
    condensed, condensed_labels = nk.condense(rows, labels, task="classification", metric="euclidean")
    assert len(condensed) < 250 and 7 in condensed_labels
    assert KNeighborsClassifier(1).fit(condensed, condensed_labels).score(test_rows, test_labels) > 0.97


def test_condense_preserves_cells_and_is_independent_of_row_order(penguins, rng):
    table = penguins.with_row_index("id")
    condensed = nk.condense(table, "body_mass_g")
    assert condensed.height < 200 and condensed.equals(table[condensed["id"]])
    assert nk.condense(table[rng.permutation(344)], "body_mass_g").sort("id").equals(condensed)


@pytest.mark.parametrize("function", [nk.suspects, nk.condense])
def test_suspects_and_condense_with_one_labeled_row_raise(function):
    with pytest.raises(nk.InputError, match="at least two"):
        function({"x": [1.5, 2.5], "y": ["a", None]}, "y")


@pytest.mark.parametrize("copy_count", [19, 20])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_condense_and_suspects_with_every_row_repeated_match_one_copy(rng, task, copy_count):
    rows = rng.normal(size=(300, 4))
    y = rows[:, 0] + rows[:, 1] + rng.normal(size=300) / 2
    table = pl.DataFrame(rows).with_columns(
        y=np.where(y > 0, "high", "low") if task == "classification" else y
    )
    repeated = pl.concat([table] * copy_count)
    expected = nk.condense(table, "y")
    assert expected.height < 250 and nk.condense(repeated, "y").equals(expected)
    assert set(nk.suspects(repeated, "y")["row"] % 300) == set(nk.suspects(table, "y")["row"])
