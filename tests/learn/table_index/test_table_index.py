"""`nk.TableIndex`: its queries, filters, updates and file."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse

import nearkin as nk
from nearkin.learn.table_index import updates
from tests.kind_samples import CELL_FACTORIES, make_column
from tests.learn.saved_content import read_decompressed_bytes

ROW_COUNT = 600


def make_products(row_count=ROW_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "sku": [f"sku-{seed}-{row}" for row in range(row_count)],
            "kg": rng.random(row_count),
            "price": rng.random(row_count) * 100,
            "color": rng.choice(["red", "teal", "plum"], row_count),
            "shop": rng.integers(0, 50, row_count),
            "vector": rng.normal(size=(row_count, 6)).astype(np.float32),
        }
    )


def save_and_load(index, tmp_path):
    index.save(tmp_path / "index.nk")
    return nk.load(tmp_path / "index.nk")


def read_saved_bytes(index, tmp_path):
    index.save(tmp_path / "index.nk")
    return read_decompressed_bytes(tmp_path / "index.nk")


@pytest.fixture
def keep_fit(monkeypatch):
    """Make a small index keep its fit at an update, as a large one does."""
    monkeypatch.setattr(updates, "MIN_STABLE_ROWS", 1)


def test_search_equals_neighbors_function(penguins, tmp_path):
    index, queries = nk.TableIndex(penguins), penguins[:20]
    for searched in (index, save_and_load(index, tmp_path)):
        assert_frame_equal(searched.search(queries), nk.neighbors(penguins, queries, 10))
        assert_frame_equal(searched.search(k=2), nk.neighbors(penguins, k=2))
        assert_frame_equal(searched.search(queries, radius=1), nk.neighbors(penguins, queries, radius=1))


@pytest.mark.parametrize("kind", CELL_FACTORIES)
def test_add_one_row_at_a_time_of_each_kind_equals_fresh_index(kind, tmp_path):
    table = {"sku": list(range(40)), "cell": make_column(kind), "kg": [row % 7 for row in range(40)]}
    records = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    index, fresh = (nk.TableIndex(rows, id="sku", columns={"cell": kind}) for rows in (None, table))
    for rows in (records[0], records[1], records[2:39], records[39]):
        index.add(rows)
        index = save_and_load(index, tmp_path)
    assert_frame_equal(index.search(records[:5], cells=False), fresh.search(records[:5], cells=False))


@pytest.mark.parametrize("kind", CELL_FACTORIES)
def test_replace_without_refit_of_each_kind_keeps_distances(kind, tmp_path, keep_fit):
    table = {"sku": list(range(40)), "cell": make_column(kind)}
    index = nk.TableIndex(table, id="sku", columns={"cell": kind})
    query = {"sku": 3, "cell": table["cell"][3]}
    expected = index.search(query, 40).sort("id").select("id", "distance")
    index.add(query, replace=True)
    for searched in (index, save_and_load(index, tmp_path)):
        assert_frame_equal(searched.search(query, 40).sort("id").select("id", "distance"), expected)


@pytest.mark.parametrize(
    ("items", "metric"),
    [
        (np.random.default_rng(0).random((40, 3)), "manhattan"),
        (sparse.csr_array(np.random.default_rng(0).random((40, 3))), "cosine"),
        (make_column("string"), "levenshtein"),
        (make_column("set"), "jaccard"),
    ],
    ids=["matrix", "sparse", "strings", "sets"],
)
@pytest.mark.parametrize("stable_row_count", [1, 100])
def test_updates_of_items_match_index(items, metric, stable_row_count, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "MIN_STABLE_ROWS", stable_row_count)
    index, reference = nk.TableIndex(items[:30], metric=metric), nk.Index(items[:30], metric)
    for start in (30, 35):
        for each in (index, reference):
            each.add(items[start : start + 5])
            each.remove([start - 29, start + 1])
        distances, rows = reference.search(items[28:], 4)
        result = index.search(items[28:], 4)
        assert result["row"].to_list() == rows.ravel().tolist()
        assert result["distance"].to_list() == distances.ravel().tolist()
        index = save_and_load(index, tmp_path)


def test_add_to_plain_matrix_equals_fresh_index():
    matrix = np.random.default_rng(0).random((30, 3)) * [1, 10, 100]
    index = nk.TableIndex(matrix[:1])
    index.add(matrix[1:])
    assert_frame_equal(index.search(matrix), nk.neighbors(matrix, matrix, 10))


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, lambda X: {"a": X[:, 0], "b": X[:, 1]}])
@pytest.mark.parametrize("metric", ["auto", "euclidean"])
def test_search_after_caller_modifies_input_is_unchanged(wrap, metric):
    matrix = np.asfortranarray(np.random.default_rng(0).random((30, 2)))
    index, queries = nk.TableIndex(wrap(matrix), metric=metric), wrap(matrix.copy())
    expected = index.search(queries)
    matrix[:] = 0
    assert_frame_equal(index.search(queries), expected)


@pytest.mark.parametrize("metric", ["auto", "euclidean"])
def test_search_with_only_the_vector_ranks_by_it(metric):
    table = make_products()
    index, vectors = nk.TableIndex(table, id="sku", metric=metric), table["vector"].to_numpy()
    expected = nk.Index(vectors).search(vectors[:3], 10)[1]
    for queries in (vectors[:3], table[:3].select("vector"), [{"vector": vector} for vector in vectors[:3]]):
        assert index.search(queries)["row"].to_list() == expected.ravel().tolist()
    for query in (vectors[0], {"vector": vectors[0]}, {"vector": vectors[0].tolist()}):
        assert index.search(query)["row"].to_list() == expected[0].tolist()


def test_search_with_omitted_columns_ranks_by_the_others():
    table = make_products().drop("vector")
    result = nk.TableIndex(table, id="sku").search({"kg": 0.5})
    assert result["row"].to_list() == (table["kg"] - 0.5).abs().arg_sort()[:10].to_list()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": {"kg": 1, "prise": 3}}, "'prise', and lack 'price'"),
        ({"queries": {"height": 1}}, "none of the columns"),
        ({"queries": {"kg": 1}, "match_columns": "shop"}, "the queries lack that column"),
        ({"queries": {"kg": 1}, "where": pl.col("stock") > 0}, "refers to 'stock'"),
        ({"queries": {"kg": 1}, "k": 0}, "k must be"),
        ({"queries": {"kg": 1}, "k": 3, "radius": "far"}, "radius must be"),
        ({"queries": {"kg": 1}, "ids": "sku-0-0"}, "both given"),
        ({"ids": ["sku-0-0", "absent"]}, "has the id 'absent'. Pass"),
    ],
)
def test_search_with_invalid_options_raises_input_error(options, message):
    with pytest.raises(nk.InputError, match=message):
        nk.TableIndex(make_products(30), id="sku").search(**options)


@pytest.mark.parametrize("has_vector", [False, True])
def test_search_with_filters_equals_filtered_ranking_of_all_rows(has_vector):
    table = make_products().drop([] if has_vector else "vector")
    index = nk.TableIndex(table[:500], id="sku", filter_columns="shop")
    index.add(table[500:])
    index.remove(table["sku"][::9])
    queries = make_products(70, 1).with_columns(pl.when(pl.col("price") > 30).then("kg"))
    ranking = index.search(queries, ROW_COUNT).with_columns(shop=pl.lit(queries["shop"]).gather("query"))
    live_mean = table.filter(pl.col("sku").is_in(index.ids.implode()))["price"].mean()
    price, neighbor_price = pl.col("price"), pl.col("neighbor.price")
    for options, condition in [
        ({"where": price < 1.5}, neighbor_price < 1.5),
        ({"where": price < 0}, neighbor_price < 0),
        ({"where": price > price.mean()}, neighbor_price > live_mean),
        ({"where": table["price"] < 10}, neighbor_price < 10),
        ({"match_columns": "shop"}, pl.col("shop") == pl.col("neighbor.shop")),
    ] * 2:
        expected = ranking.filter(condition).group_by("query", maintain_order=True).head(10).drop("shop")
        assert_frame_equal(index.search(queries, **options), expected)
        first = index.search(queries.row(0, named=True), **options)
        assert_frame_equal(first, expected.filter(query=0))


def test_search_with_python_function_in_condition_evaluates_it_each_time():
    index, allowed = nk.TableIndex({"kg": [1.0, 2.0, 3.0]}), [1.0]
    where = pl.col("kg").map_batches(lambda cells: cells.is_in(allowed), return_dtype=pl.Boolean)
    assert index.search({"kg": 0}, where=where)["row"].to_list() == [0]
    allowed[0] = 3.0
    assert index.search({"kg": 0}, where=where)["row"].to_list() == [2]


def test_search_by_ids_equals_search_for_those_rows():
    table = make_products(100)
    index = nk.TableIndex(table, id="sku")
    actual = index.search(ids=table["sku"][[7, 2]], match_columns="color")
    assert_frame_equal(actual, index.search(table[[7, 2]], match_columns="color", exclude_self=True))


@pytest.mark.parametrize("metric", ["auto", "euclidean", "cosine"])
def test_add_with_new_categories_tells_them_apart(metric):
    table = make_products().select("sku", "kg", "color")
    index = nk.TableIndex(table, id="sku", metric=metric)
    index.add({"sku": ["gold", "jade", "blank"], "kg": [0.5] * 3, "color": ["gold", "jade", None]})
    for name, color in [("gold", "gold"), ("jade", "Jade")]:
        distances = dict(index.search({"kg": 0.5, "color": color}, 700).select("id", "distance").rows())
        assert distances.pop(name) < 1e-9 < 0.1 < min(distances.values())
        assert index.search({"kg": 0, "color": color}, match_columns="color")["id"].to_list() == [name]


@pytest.mark.parametrize(
    "cells",
    [{"farm": "south"}, {"grade": 3.5}, {"brand": "acme"}, {"shop": 2.5}],
    ids=lambda cells: next(iter(cells)),
)
def test_add_with_varying_new_or_wider_column_equals_fresh_index(cells, caplog):
    table = make_products().drop("vector").with_columns(farm=pl.lit("north"), grade=None)
    row = table.row(0, named=True) | {"sku": "new"} | cells
    index = nk.TableIndex(table, id="sku")
    index.add(row)
    assert ("now also measures 'brand'" in caplog.text) == ("brand" in cells)
    fresh = nk.TableIndex(pl.concat([table, pl.DataFrame([row])], how="diagonal_relaxed"), id="sku")
    assert_frame_equal(index.search(row), fresh.search(row))


def test_add_of_half_as_many_rows_fits_again():
    table = make_products().with_columns(pl.col("kg") * pl.int_range(ROW_COUNT))
    index = nk.TableIndex(table[:400], id="sku")
    index.add(table[400:599])
    assert (
        index.search(table[:1])["distance"][1]
        != nk.neighbors(table[:599], table[:1], id="sku")["distance"][1]
    )
    index.add(table[599:])
    assert_frame_equal(index.search(table[:5]), nk.neighbors(table, table[:5], 10, id="sku"))


def test_add_with_other_spellings_and_dtypes_keeps_stored_dtypes_and_fit():
    table = make_products().with_columns(pl.col("color").cast(pl.Categorical), day=date(2024, 1, 1))
    table = table.with_columns(pl.col("day") + pl.duration(days="shop"))
    index = nk.TableIndex(table, id="sku", filter_columns="shop")
    expected, row = index.search(table[:1]), table.row(0, named=True)
    texts = {name: str(cell) for name, cell in row.items()}
    for rows in (row, texts, pd.DataFrame([row])):
        index.add(rows, replace=True)
        assert_frame_equal(index.search(table[:1]).drop("row"), expected.drop("row"))


def test_add_with_nan_among_integers_keeps_stored_dtype():
    index = nk.TableIndex(make_products().select("sku", "shop"), id="sku")
    index.add(pd.DataFrame({"sku": ["a", "b"], "shop": [3, None]}))
    assert index.search({"shop": 3}, 1000)["neighbor.shop"].dtype == pl.Int64


def test_search_during_updates_sees_each_update_whole():
    table = make_products().drop("vector")
    index, pair = nk.TableIndex(table, id="sku", filter_columns="shop"), table[:2].with_columns(shop=99)
    index.add(pair, replace=True)
    with ThreadPoolExecutor(3) as pool:
        updates_done = pool.submit(lambda: [index.add(pair, replace=True) for _ in range(20)])
        results = pool.map(lambda _: index.search(pair[:1], match_columns="shop"), range(60))
        assert all(result["id"].to_list() == pair["sku"].to_list() for result in results)
        updates_done.result()


def test_replace_with_omitted_column_raises_only_if_it_would_erase_a_value(caplog):
    rows = [{"sku": "a", "kg": 1, "shop": "north"}, {"sku": "b", "kg": 2}]
    index = nk.TableIndex(rows, id="sku", filter_columns="shop")
    index.add(rows, replace=True)
    for new_rows in (
        {"sku": ["a"], "kg": [5]},
        [{"sku": "a", "kg": 5}, {"sku": "b", "kg": 5, "shop": "east"}],
    ):
        with pytest.raises(nk.InputError, match="lack the column 'shop', so replacing 'a'"):
            index.add(new_rows, replace=True)
    index.add({"sku": "a", "kg": 5, "shop": None}, replace=True)
    index.add({"sku": ["c"], "kg": [7]})
    assert "lack 'shop', so those cells are empty" in caplog.text
    assert index.search({"kg": 0})["neighbor.shop"].to_list() == [None] * 3


def test_add_of_text_after_first_number_keeps_both_cells():
    index = nk.TableIndex({"zip": 12345, "kg": 1})
    index.add({"zip": "K1A 0B1", "kg": 2})
    assert index.search({"kg": 0})["neighbor.zip"].to_list() == ["12345", "K1A 0B1"]


@pytest.mark.parametrize("row_count", [30, ROW_COUNT])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"kg": 1}, "no column 'sku'"),
        ({"sku": [None, "a"], "kg": [1, 2]}, "empty in 1 new row"),
        ({"sku": "sku-0-1", "kg": 1}, "already has"),
        ({"sku": ["a", "a"], "kg": [1, 2]}, "repeat"),
        ({"sku": "a", "vector": [1.0, 2.0]}, "2 numbers, not 6"),
        ({"sku": ["a", "b"], "kg": ["heavy", "light"]}, "held numbers"),
        ({"sku": "a", "prise": 1}, "lack 'price'"),
    ],
)
def test_add_with_invalid_rows_raises_and_changes_nothing(rows, message, row_count):
    index = nk.TableIndex(make_products(row_count), id="sku")
    expected = index.metadata_
    with pytest.raises(nk.InputError, match=message):
        index.add(rows)
    assert index.metadata_ == expected


def test_empty_index_searches_saves_and_never_reuses_row_numbers(tmp_path):
    index = save_and_load(nk.TableIndex(make_products(5).clear(), id="sku"), tmp_path)
    assert index.search({"kg": 1}, where=pl.col("kg") > 0).columns == ["query", "row", "id", "distance"]
    index.add({"sku": 7, "kg": 1})
    index.remove(7)
    index = save_and_load(index, tmp_path)
    assert (len(index), len(index.search({"kg": 1})), index.schema_) == (0, 0, None)
    index.add({"sku": 7, "cm": 1})
    assert index.search({"cm": 2}).select("row", "id").rows() == [(1, 7)]


def test_save_holds_only_used_and_requested_columns(tmp_path, caplog):
    def add_private_columns(table):
        return table.with_columns(
            email="mail-of-" + pl.col("sku"), name="name-of-" + pl.col("sku"), note=pl.lit("private-note")
        )

    options = {"filter_columns": "shop", "keep_columns": "name", "columns": {"note": "ignore"}}
    index = nk.TableIndex(add_private_columns(make_products(30)), id="sku", **options)
    assert "does not store 'email'" in caplog.text
    index.add(add_private_columns(make_products(5, 1)))
    assert index.stored_columns == ["sku", "kg", "price", "color", "shop", "vector", "name"]
    content = read_saved_bytes(index, tmp_path)
    assert b"name-of-sku-1-4" in content and b"mail-of" not in content and b"private-note" not in content


@pytest.mark.parametrize("metric", ["auto", "euclidean"])
@pytest.mark.parametrize("operation", ["remove", "refit", "replace"])
def test_save_after_removal_holds_nothing_of_the_row(metric, operation, tmp_path):
    table = make_products().with_columns(
        pl.col("color").cast(pl.Categorical),
        name="name-of-" + pl.col("sku"),
        note=pl.format("a {} thing from shop number {}", "color", "shop"),
        vector=pl.when(pl.int_range(ROW_COUNT) != 1).then("vector"),
    )
    secrets = {"color": "secret-color", "name": "secret-name", "note": "a secret-note from no shop at all"}
    table = pl.concat(
        [table[:1].with_columns(**{n: pl.lit(c) for n, c in secrets.items()}), table[1:]],
        how="vertical_relaxed",
    )
    index = nk.TableIndex(table, id="sku", keep_columns="name", metric=metric)
    traces = [b"secret-color", b"secret-name", b"secret-note", table["vector"][0].to_numpy().tobytes()]
    traces.append(table["kg"][:1].to_numpy().tobytes())
    assert all(trace in read_saved_bytes(index, tmp_path) for trace in traces)
    if operation == "replace":
        index.add(table[2:3].with_columns(table["sku"][:1]), replace=True)
    else:
        index.remove("sku-0-0", refit=operation == "refit")
        traces.append(b"sku-0-0")
    content = read_saved_bytes(index, tmp_path)
    assert [trace for trace in traces if trace in content] == []
    assert_frame_equal(nk.load(tmp_path / "index.nk").search(table[1:9]), index.search(table[1:9]))


def test_metadata_survives_updates_and_saving(tmp_path):
    index = nk.TableIndex(make_products(30), id="sku")
    index.save(tmp_path / "index.nk", metadata={"owner": "search"})
    loaded = nk.load(tmp_path / "index.nk")
    assert loaded.metadata_ == index.metadata_ and repr(loaded).startswith("<TableIndex of 30 rows, id 'sku'")
    loaded.remove("sku-0-0")
    metadata = save_and_load(loaded, tmp_path).metadata_
    assert (metadata["owner"], metadata["row_count"]) == ("search", 29)
    assert metadata["content_hash"] != index.metadata_["content_hash"]


def test_refit_with_embedding_column_encodes_each_text_once():
    encoded_texts = []

    def count_letters(texts):
        encoded_texts.extend(texts)
        return np.array([[text.count(letter) for letter in "aeioukl"] for text in texts], float)

    table = pl.DataFrame({"note": make_column("text")}).unique(maintain_order=True)
    index = nk.TableIndex(table[:1], embedding_columns={"note": count_letters})
    index.add(table[1:])
    assert sorted(encoded_texts) == sorted(table["note"])
    expected = nk.neighbors(table, table[:3], 10, embedding_columns={"note": count_letters})
    assert_frame_equal(index.search(table[:3]), expected)


def test_refit_with_image_files_needs_only_the_new_files(tmp_path):
    image_module = pytest.importorskip("PIL.Image")
    paths = [tmp_path / f"{row}.png" for row in range(6)]
    for path, pixels in zip(paths, make_column("image"), strict=False):
        image_module.fromarray(pixels).save(path)
    expected = nk.neighbors({"photo": paths}, k=2)
    index = nk.TableIndex({"photo": paths[:3]})
    paths[0].unlink()
    index.add({"photo": paths[3:]})
    assert_frame_equal(save_and_load(index, tmp_path).search(k=2), expected)


@pytest.mark.parametrize("kind", CELL_FACTORIES)
def test_search_for_one_stored_row_with_exclude_self_skips_it(kind):
    table = {"cell": make_column(kind), "kg": list(np.linspace(0, 1, 40))}
    query = {name: cells[7] for name, cells in table.items()}
    index = nk.TableIndex(table, columns={"cell": kind})
    assert index.search(query, 1)["row"].to_list() == [7]
    assert sorted(index.search(query, 40, exclude_self=True)["row"]) == [*range(7), *range(8, 40)]


@pytest.mark.parametrize("metric", ["auto", "cosine", "correlation"])
@pytest.mark.parametrize("as_lists", [False, True])
def test_search_with_vectors_in_any_form_gives_one_result(metric, as_lists, tmp_path):
    table = make_products(50).select("sku", "shop", "vector")
    table = table.with_columns(pl.col("vector").arr.to_list()) if as_lists else table
    index = nk.TableIndex(table, id="sku", filter_columns="shop", metric=metric)
    expected, vector = index.search(table[:1].drop("sku")), table["vector"][0].to_numpy()
    for searched in (index, save_and_load(index, tmp_path)):
        for query in (vector, vector[None], {"vector": vector}, {"vector": vector.tolist()}):
            assert_frame_equal(searched.search(query), expected)
    assert index.search(vector, exclude_self=True)["row"][0] == expected["row"][1]
    assert (
        index.search({"vector": vector, "sku": "sku-0-0"}, exclude_self=True)["row"][0] == expected["row"][1]
    )


def test_search_with_condition_on_numerals_accepts_text_or_numbers():
    index = nk.TableIndex({"kg": [1, 2, 3], "shop": ["7", "20", "119"]}, filter_columns="shop")
    for where in (pl.col("shop") == "119", pl.col("Shop") > 50):
        assert index.search({"kg": 0}, where=where)["row"].to_list() == [2]


@pytest.mark.parametrize("refit", [False, True])
def test_pickle_after_remove_lacks_the_removed_text(refit):
    names = [f"customer-number-{row:03}" for row in range(300)]
    table = pl.DataFrame(
        {"id": names, "kg": range(300), "email": names, "aliases": [[name] for name in names]}
    )
    index = nk.TableIndex(table, id="id", filter_columns=["email", "aliases"])
    index.remove(names[42], refit=refit)
    pickled = pickle.dumps(index)
    assert names[41].encode() in pickled
    assert names[42].encode() not in pickled
    assert pickle.loads(pickled).search({"kg": 42}).equals(index.search({"kg": 42}))
