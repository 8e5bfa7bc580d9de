"""`TableIndex`: filters against no filter, updates against a build, and vectors against `Index`."""

from functools import cache, partial
from itertools import count

import numpy as np
import polars as pl

import nearkin as nk
from benchmarks.harness import Case, WithSetup

K, SHOP_COUNT, BATCH_SIZE, SINGLE_COUNT, UPDATE_SIZE = 10, 100, 1000, 200, 100
ROW_COUNTS = {"numbers": 1_000_000, "vectors": 200_000}
DESCRIPTIONS = {"numbers": "1,000,000 rows of 7 columns", "vectors": "200,000 vectors of 128"}
WARM_UP_COUNT, GROUPED_WARM_UP_COUNT = 2000, 8000
CHECKED_QUERIES = 5
FILTERS = {"where": {"where": pl.col("shop") == "shop-7"}, "match_columns": {"match_columns": "shop"}}


def make_rows(kind, row_count, seed):
    rng = np.random.default_rng(seed)
    columns = {"sku": pl.int_range(row_count, eager=True), "shop": rng.integers(SHOP_COUNT, size=row_count)}
    if kind == "numbers":
        columns |= {f"x{column}": rng.normal(size=row_count) for column in range(6)}
        columns["color"] = pl.Series(list("abcde"))[rng.integers(5, size=row_count)]
    else:  # The variances decay, as those of embeddings do.
        columns["vector"] = rng.standard_normal((row_count, 128), np.float32) / np.sqrt(
            np.arange(1, 129), dtype="f4"
        )
    return pl.DataFrame(columns).with_columns(
        sku=pl.format("sku-{}", "sku"), shop=pl.format("shop-{}", "shop")
    )


@cache
def make_data(kind):
    return make_rows(kind, ROW_COUNTS[kind], 0), make_rows(kind, BATCH_SIZE, 1).drop("sku"), kind


def build_index(table):
    return nk.TableIndex(table, id="sku", filter_columns="shop")


@cache
def get_index(kind):
    return build_index(make_data(kind)[0])


def prepare_search(options, is_single, table, queries, kind):
    """Return a job on an index that has served as many queries as make it build its structures."""
    index, records = get_index(kind), queries[:SINGLE_COUNT].to_dicts()
    is_grouped_tree = kind == "numbers" and "match_columns" in options
    for _ in range((GROUPED_WARM_UP_COUNT if is_grouped_tree else WARM_UP_COUNT) // BATCH_SIZE):
        index.search(queries, K, **options)
    if is_single:
        return lambda: [index.search(record, K, **options)["row"] for record in records]
    return lambda: index.search(queries, K, **options)["row"].reshape((-1, K))


def check_filtered_rows(name, actual, _, table, queries, kind):
    """The first allowed rows of the unfiltered ranking are the filtered neighbors."""
    for row, query in enumerate(queries[:CHECKED_QUERIES].to_dicts()):
        ranking = get_index(kind).search(query, 4 * K * SHOP_COUNT)
        allowed = ranking.filter(pl.col("neighbor.shop") == ("shop-7" if name == "where" else query["shop"]))
        assert actual[row].to_list() == allowed["row"][:K].to_list()


@cache
def make_grouped_data(shop_count):
    table, queries, _ = make_data("numbers")
    rng = np.random.default_rng(2)
    table, queries = (
        rows.with_columns(shop=rng.integers(shop_count, size=len(rows))) for rows in (table, queries)
    )
    return build_index(table), queries


def prepare_grouped_search(options, index, queries):
    for _ in range(2 * GROUPED_WARM_UP_COUNT // BATCH_SIZE):
        index.search(queries, K, **options)
    return lambda: index.search(queries, K, **options)["row"].reshape((-1, K))


def check_grouped_rows(actual, _, index, queries):
    for row, query in enumerate(queries[:CHECKED_QUERIES].to_dicts()):
        expected = index.search(query, K, where=pl.col("shop") == query["shop"])
        assert actual[row].to_list() == expected["row"].to_list()


def prepare_plain_search(is_single, table, queries, kind):
    index, vectors = nk.Index(table["vector"].to_numpy()), queries["vector"].to_numpy()
    for _ in range(WARM_UP_COUNT // BATCH_SIZE):
        index.search(vectors, K)
    if is_single:
        return lambda: [index.search(vector[None], K)[1][0] for vector in vectors[:SINGLE_COUNT]]
    return lambda: index.search(vectors, K)[1]


def check_equal_rows(actual, reference, *_):
    assert [list(rows) for rows in actual] == [list(rows) for rows in reference]


def prepare_update(operation, table, queries, kind):
    index, starts = get_index(kind).with_options(), count(0, UPDATE_SIZE)

    def update_rows():
        ids = table["sku"].slice(next(starts), UPDATE_SIZE)
        if operation == "remove":
            index.remove(ids)
            return index, ids
        ids = ids if operation == "replace" else ids + "-new"
        index.add(queries[:UPDATE_SIZE].with_columns(ids), replace=operation == "replace")
        return index, ids

    update_rows()  # The first addition reserves capacity.
    return update_rows


def check_update(operation, actual, _, table, queries, kind):
    index, ids = actual
    assert index.ids.is_in(ids.implode()).sum() == (0 if operation == "remove" else UPDATE_SIZE)
    assert operation == "remove" or index.search(queries[:UPDATE_SIZE], 1)["distance"].max() == 0


def describe_queries(is_single):
    return f"{SINGLE_COUNT} single queries" if is_single else f"{BATCH_SIZE:,} queries"


CASES = [
    *(
        Case(
            f"{describe_queries(is_single)}, {name} allows 1% of {DESCRIPTIONS[kind]}",
            partial(make_data, kind),
            WithSetup(partial(prepare_search, options, is_single)),
            {"no filter": WithSetup(partial(prepare_search, {}, is_single))},
            partial(check_filtered_rows, name),
            target=1,
            rounds=2,
        )
        for kind in ROW_COUNTS
        for name, options in FILTERS.items()
        for is_single in (False, True)
    ),
    *(
        Case(
            f"{describe_queries(False)}, match_columns of {shop_count:,} groups in {DESCRIPTIONS['numbers']}",
            partial(make_grouped_data, shop_count),
            WithSetup(partial(prepare_grouped_search, FILTERS["match_columns"])),
            {"no filter": WithSetup(partial(prepare_grouped_search, {}))},
            check_grouped_rows,
            target=1,
            rounds=2,
        )
        for shop_count in (4, 10_000)
    ),
    *(
        Case(
            f"{describe_queries(is_single)}, a table of {DESCRIPTIONS['vectors']}",
            partial(make_data, "vectors"),
            WithSetup(partial(prepare_search, {}, is_single)),
            {"nk.Index": WithSetup(partial(prepare_plain_search, is_single))},
            check_equal_rows,
            target=0.5 if is_single else 0.8,
            rounds=2,
        )
        for is_single in (False, True)
    ),
    *(
        Case(
            f"{operation} {UPDATE_SIZE} of {DESCRIPTIONS['numbers']}",
            partial(make_data, "numbers"),
            WithSetup(partial(prepare_update, operation)),
            {"a build": lambda table, *_: build_index(table)},
            partial(check_update, operation),
            target=20,
            rounds=2,
        )
        for operation in ("add", "replace", "remove")
    ),
]
