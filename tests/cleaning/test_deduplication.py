import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import nearkin as nk
from nearkin.cleaning.deduplication import detection
from nearkin.cleaning.deduplication.encoding import encode_distinct_rows
from nearkin.data import ingest_table
from nearkin.learn.settings import Settings


def list_groups(result):
    return sorted(result.group_by("group").agg("row")["row"].to_list())


@pytest.mark.parametrize("convert_matrix", [np.asarray, csr_array])
def test_duplicates_with_radius_gives_connected_components(rng, convert_matrix):
    rows = rng.integers(0, 40, (300, 2)).astype(float)
    labels = connected_components(cdist(rows, rows) <= 1.5)[1]
    expected = sorted(
        np.flatnonzero(labels == label).tolist() for label in set(labels) if (labels == label).sum() > 1
    )
    result = nk.duplicates(convert_matrix(rows), 1.5, metric="euclidean")
    assert list_groups(result) == expected
    np.testing.assert_allclose(result["distance"], np.hypot(*(rows[result["row"]] - rows[result["group"]]).T))


@pytest.mark.parametrize("column_count", [1, 2, 5, 40])
def test_duplicates_with_default_radius_finds_jittered_copies_only(rng, column_count):
    rows = rng.normal(size=(800, column_count))
    rows[-10:] = rows[:10] + {1: 0, 2: 1e-5}.get(column_count, 1e-2) * rng.normal(size=(10, column_count))
    result = list_groups(nk.duplicates(rows))
    assert all([row, 790 + row] in result for row in range(10)) and len(result) <= 11


def test_duplicates_in_mixed_table_finds_perturbed_row(penguins):
    perturbed = penguins[7].with_columns(pl.col("bill_length_mm") + 0.05)
    assert list_groups(nk.duplicates(pl.concat([penguins, perturbed]))) == [[7, 344]]


def test_duplicates_with_zero_radius_compares_exact_values():
    table = {"n": [2**53 + 1, 2**53, 2**53 + 1, 5, 5], "tree": ["Oak", "Oak", " oak", None, None]}
    assert list_groups(nk.duplicates(table, 0)) == [[0, 2], [3, 4]]
    assert list_groups(nk.duplicates(np.array([[0.0, 1e9], [-0.0, 1e9], [0, 1e9 + 1e-6], [7, 0]]), 0)) == [
        [0, 1]
    ]


def test_duplicates_compares_names_but_not_row_numbers(make_sentences):
    names, streets = ([text[:size] for text in make_sentences(60)] for size in (13, 20))
    names[50], streets[50] = names[3].upper(), streets[3][:5] + streets[3][6:]
    table = pd.DataFrame({"id": range(60), "name": names, "street": streets, "sex": ["f", "f", "m"] * 20})
    table.loc[50, "sex"] = "f"
    assert list_groups(nk.duplicates(table)) == [[3, 50]] and nk.duplicates(table, 0).is_empty()
    radius = 1.01 * nk.duplicates(table)["distance"].max()
    pd.testing.assert_frame_equal(nk.duplicates(table, radius, remove=True), table.drop(50))


def test_duplicates_remove_without_radius_drops_only_exact_repeats():
    orders = pd.DataFrame({"id": [*range(40), 3], "item": "tea", "paid": [*range(38), 7, 7.001, 3]})
    pd.testing.assert_frame_equal(nk.duplicates(orders, remove=True), orders[:40])
    assert nk.duplicates(orders, remove=True, columns={"id": "ignore"})["id"].tolist() == [*range(38), 39]
    assert nk.duplicates(["Jon Smith", "John Smith", "Jon Smith"], remove=True) == ["Jon Smith", "John Smith"]
    for rows in ([[1, 2], [2, 4], [1, 2]], np.array([[1, 2], [2, 4], [1, 2]])):
        assert np.array_equal(nk.duplicates(rows, remove=True, metric="cosine"), [[1, 2], [2, 4]])


def test_duplicates_with_equal_text_but_different_numbers_finds_none(rng, make_sentences):
    notes = np.array([text[:34] for text in make_sentences(60)])[np.arange(300) % 60]
    table = {"note": notes, "amount": rng.random(300), "day": rng.integers(0, 900, 300).astype("M8[D]")}
    assert nk.duplicates(table, columns={"note": "text"}).is_empty()


def test_duplicates_in_lists_of_strings_or_sets_finds_near_copies(make_sentences):
    names = [text[:13] for text in make_sentences(100)]
    assert list_groups(nk.duplicates([*names, names[5][1:]])) == [[5, 100]]
    assert nk.duplicates(["Jon Smith", "Mary Jones", "John Smith"], 1, metric="levenshtein", remove=True) == [
        "Jon Smith",
        "Mary Jones",
    ]
    assert list_groups(
        nk.duplicates({"tags": [["a", "b"], ["c"], ["b", "a"]]}, 0, columns={"tags": "set"})
    ) == [[0, 2]]
    assert list_groups(nk.duplicates([["a", "b"], ["c"], ["a", "b"]])) == [[0, 2]]
    sets = [set(text.split()) for text in make_sentences(50)]
    assert list_groups(nk.duplicates([*sets, sets[9] | {"more"}])) == [[9, 50]]


def test_duplicates_in_large_collection_uses_minhash(make_sentences, monkeypatch, caplog):
    monkeypatch.setattr(detection, "MAX_EXACT_SETS", 500)
    caplog.set_level("INFO", "nearkin")
    texts = make_sentences(1000)
    result = nk.duplicates(texts + [text[:70] + "edited" + text[76:] for text in texts[:40]])
    assert list_groups(result) == [[row, 1000 + row] for row in range(40)] and "MinHash" in caplog.text


def test_duplicates_with_dense_clusters_lists_linear_pair_count(rng, monkeypatch):
    within, pair_counts = nk.Index.within, []

    def count_pairs(index, *arguments):
        result = within(index, *arguments)
        pair_counts.extend(map(len, result[1]))
        return result

    monkeypatch.setattr(nk.Index, "within", count_pairs)
    rows = np.vstack([np.zeros((50_000, 2)), 5 + 1e-3 * rng.random((20_000, 2)), [[9, 9]]])
    result = nk.duplicates(rows, 0.1, metric="euclidean")
    assert result["group"].value_counts().sort("group").rows() == [(0, 50_000), (50_000, 20_000)]
    assert sum(pair_counts) < 20 * 20_000


def test_duplicates_after_row_shuffle_gives_same_list_groups(penguins, rng):
    order = rng.permutation(344)
    shuffled = nk.duplicates(penguins[order], 0.3).with_columns(pl.col("row").replace(range(344), order))
    assert sorted(map(sorted, list_groups(shuffled))) == list_groups(nk.duplicates(penguins, 0.3)) != []


def test_duplicates_in_real_tables_separates_relatives_from_repeats(data):
    assert nk.duplicates(nk.read(data / "tables/titanic3.csv")).height <= 2
    messages = nk.read(data / "text/sms.tsv")
    assert (
        nk.duplicates(messages, 0, remove=True).height
        == messages.with_columns(pl.all().str.strip_chars()).n_unique()
    )


@pytest.mark.parametrize("radius", [-1, np.nan, "near", True])
def test_duplicates_with_invalid_radius_raises(radius):
    with pytest.raises(nk.InputError, match="radius must be"):
        nk.duplicates([[1], [2]], radius)


@pytest.mark.parametrize("column_count", [31, 32, 120])
def test_duplicates_after_unit_change_gives_same_result(rng, column_count, caplog):
    caplog.set_level("INFO", "nearkin")
    rows = rng.normal(size=(1200, column_count))  # More rows than the radius estimate samples.
    rows[-10:] = rows[:10] + 1e-2 * rng.normal(size=(10, column_count))
    expected, actual = (nk.duplicates(rows * np.r_[unit, np.ones(column_count - 1)]) for unit in (1, 254))
    assert list_groups(actual) == list_groups(expected) == [[row, 1190 + row] for row in range(10)]
    np.testing.assert_allclose(actual["distance"], expected["distance"], rtol=1e-4)
    expected_message, actual_message = (message for message in caplog.messages if "are within" in message)
    assert actual_message == expected_message  # It gives the radius.


@pytest.mark.parametrize("has_strings", [False, True])
def test_encoded_rows_after_renaming_columns_have_same_order(rng, make_sentences, has_strings):
    table = pl.DataFrame({"a": rng.normal(size=200), "b": rng.choice(["elm", "oak", "fir"], 200)})
    if has_strings:
        table = table.with_columns(c=pl.Series([text[:13] for text in make_sentences(200)]))
    changed = table.with_columns(pl.col("a") * 2.54, pl.col("b").replace("elm", "yew"))[:, ::-1]
    changed.columns = ["p", "q", "r"][: table.width]
    expected, actual = (encode_distinct_rows(ingest_table(frame), Settings()) for frame in (table, changed))
    assert np.array_equal(actual.distinct.first_indices, expected.distinct.first_indices)
