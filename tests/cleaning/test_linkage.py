"""Record linkage: `match_records`, and `duplicates` on records."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin as nk
from benchmarks.people_data import compute_pairwise_f1, make_people
from nearkin.cleaning.linkage import candidates
from nearkin.cleaning.linkage.one_list import group_rows
from nearkin.cleaning.linkage.scoring import CandidatePairs
from nearkin.cleaning.linkage.two_lists import _propagate_beliefs
from nearkin.cli import run_command


def split_people(row_count, seed=0):
    """Two lists that partly overlap, and each left row's true right row or -1."""
    people, entities = make_people(row_count, seed, copy_fraction=0.4)
    ranks = pl.Series(entities).to_frame("e").select(pl.int_range(pl.len()).over("e"))[:, 0].to_numpy()
    is_single = np.bincount(entities)[entities] == 1
    is_right = np.where(is_single, entities % 2 == 1, ranks == 1)
    is_left = (ranks == 0) & ~is_right
    right_rows = np.full(entities.max() + 1, -1)
    right_rows[entities[is_right]] = np.arange(is_right.sum())
    return people.filter(is_left), people.filter(is_right), right_rows[entities[is_left]]


def compute_match_f1(result, expected_rows):
    actual_rows = result["right_row"].fill_null(-1).to_numpy()
    correct_count = ((actual_rows == expected_rows) & (actual_rows >= 0)).sum()
    return 2 * correct_count / ((actual_rows >= 0).sum() + (expected_rows >= 0).sum())


def label_rows(groups, row_count):
    labels = np.arange(row_count)
    labels[groups["row"]] = groups["group"]
    return labels


def read_sides(data, name):
    table = pl.read_parquet(data / "linkage" / f"{name}.parquet")
    left, right = (table.filter(side=side).drop("side") for side in "ab")
    right_rows = dict(zip(right["entity"], itertools.count()))
    expected = np.array([right_rows.get(entity, -1) for entity in left["entity"]])
    return left.drop("entity"), right.drop("entity"), expected


@pytest.fixture(scope="module")
def lists():
    return split_people(1500)


@pytest.mark.parametrize(
    ("name", "min_f1"), [("febrl4", 0.995), ("dblp_acm", 0.985), ("abt_buy", 0.91), ("amazon_google", 0.67)]
)
def test_match_records_on_public_lists_is_accurate_and_calibrated(data, name, min_f1):
    left, right, expected = read_sides(data, name)
    result = nk.match_records(left, right)
    assert compute_match_f1(result, expected) >= min_f1
    likely = result.filter(pl.col("match_probability").is_between(0.85, 0.95))
    if len(likely) >= 50:
        assert 0.8 <= (likely["right_row"] == expected[likely["left_row"]]).mean() <= 0.97


@pytest.mark.parametrize("name", ["febrl4", "abt_buy"])
def test_match_records_on_public_lists_without_overlap_matches_almost_nothing(data, name):
    left, right, expected = read_sides(data, name)
    left, expected = left[::2], expected[::2]
    right = right.filter(~np.isin(np.arange(len(right)), expected))
    assert nk.match_records(left, right)["right_row"].count() < 0.01 * len(left)


@pytest.mark.parametrize(("name", "min_f1"), [("febrl3", 0.995), ("chicago", 0.88)])
def test_duplicates_on_public_lists_is_accurate(data, name, min_f1):
    table = pl.read_parquet(data / "linkage" / f"{name}.parquet")
    labels = label_rows(nk.duplicates(table.drop("entity")), len(table))
    assert compute_pairwise_f1(labels, table["entity"].to_numpy()) >= min_f1


def test_match_records_gives_one_row_per_left_row_with_both_cells(lists):
    left, right, expected = lists
    result = nk.match_records(left.to_pandas(), right)
    assert compute_match_f1(result, expected) > 0.98
    assert result["left_row"].to_list() == list(range(len(left)))
    assert result["left.city"].to_list() == left["city"].to_list()
    assert result["right.street"].to_list() == right["street"].gather(result["right_row"]).to_list()
    assert result["right_row"].drop_nulls().is_unique().all()
    assert result["match_probability"].is_null().equals(result["right_row"].is_null())
    is_equal = result["left.postcode"] == result["right.postcode"]
    assert (result["similarity.postcode"] == 1).equals(is_equal)


def test_match_records_after_shuffling_rows_and_columns_gives_same_pairs(lists):
    left, right, _ = lists
    left_order, right_order = (np.random.default_rng(0).permutation(len(side)) for side in (left, right))
    expected = nk.match_records(left, right)[left_order]
    actual = nk.match_records(left[left_order, ::-1], right[right_order], n_jobs=1)
    assert pl.Series(right_order).gather(actual["right_row"]).to_list() == expected["right_row"].to_list()
    np.testing.assert_allclose(actual["match_probability"], expected["match_probability"], atol=1e-4)


def test_match_records_with_other_names_and_notations_aligns_columns(lists, caplog):
    caplog.set_level("INFO", "nearkin")
    left, right, expected = lists
    right = right.select(
        f=pl.col("city").str.to_uppercase(),
        Given_Name="given_name",
        born=pl.col("date_of_birth").str.to_date(strict=False),
        e="surname",
        d=pl.col("postcode").cast(int),
        id=pl.int_range(pl.len()),
    )
    result = nk.match_records(left.with_row_index("id"), right, column_mapping={"postcode": "d"})
    assert compute_match_f1(result, expected) > 0.97
    assert all(pair in caplog.text for pair in ("'city' with 'f'", "'date_of_birth' with 'born'"))
    assert "similarity.id" not in result.columns and "similarity.street" not in result.columns


def test_match_records_with_values_in_one_or_wrong_columns_matches_them(lists):
    left, right, expected = lists
    joined = right.select(text=pl.concat_str(pl.all(), separator=", ", ignore_nulls=True))
    assert compute_match_f1(nk.match_records(left, joined), expected) > 0.9
    swapped = right.rename({"given_name": "surname", "surname": "given_name"})
    assert compute_match_f1(nk.match_records(left, swapped), expected) > 0.97


def test_match_records_with_unrelated_lists_matches_almost_nothing():
    people, _ = make_people(1500, copy_fraction=0)
    assert nk.match_records(people[:700], people[700:])["right_row"].count() <= 1


def test_match_records_with_repeated_left_rows_needs_many_to_one(lists):
    left, right, expected = lists
    rows = np.flatnonzero(expected >= 0)[:50]
    repeated = pl.concat([left, left[rows], left[rows].with_columns(city=pl.lit("elsewhere"))])
    assert nk.match_records(repeated, right)["right_row"].drop_nulls().is_unique().all()
    result = nk.match_records(repeated, right, many_to_one=True)
    assert compute_match_f1(result, np.concatenate([expected, expected[rows], expected[rows]])) > 0.98


def test_match_records_with_one_query_or_bare_strings_finds_it(lists):
    _, right, _ = lists
    assert nk.match_records(right[7], right)["right_row"].to_list() == [7]
    result = nk.match_records(["Acme Tools Ltd", "Zenith Foods", None], ["Orbit AG", "ACME Tools Ltd.", None])
    assert result["right_row"].to_list() == [1, None, None]


def test_match_records_with_embedding_column_uses_its_vectors():
    words = {"one": 0, "uno": 0, "two": 1, "dos": 1, "three": 2, "tres": 2, "four": 3, "cinco": 4}
    left, right = {"word": ["one", "two", "three", "four"]}, {"word": ["tres", "cinco", "uno", "dos"]}
    options = {"embedding_columns": {"word": lambda cells: np.eye(5)[[words[cell] for cell in cells]]}}
    assert nk.match_records(left, right, **options)["right_row"].to_list() == [2, 3, 0, None]


def test_review_lists_the_uncertain_pairs_in_order(lists):
    left, right = (side.select("given_name", "city") for side in lists[:2])
    for pairs in (
        nk.match_records(left, right, review=True),
        nk.duplicates(pl.concat([left, right]), review=True),
    ):
        probabilities = pairs["match_probability"]
        assert len(pairs) > 5 and probabilities.is_between(0.1, 0.9).all()
        assert probabilities.is_sorted(descending=True)
        assert (
            pairs["left.city"].to_list()
            == pl.concat([left, right])["city"].gather(pairs["left_row"]).to_list()
        )


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ({"name": []}, {}, "`right` has no rows"),
        ({"name": [None]}, {}, "`right` has no column to compare"),
        ({"name": ["Ann"]}, {"column_mapping": {"name": "nome"}}, "nome"),
        ({"name": ["Ann"]}, {"column_mapping": ["name"]}, "must map names"),
        ({"name": ["Ann"]}, {"columns": {"age": "ignore"}}, "Neither list has the column 'age'"),
        ({"kg": [1.5, 2.5]}, {"columns": {"name": "ignore"}}, "no names, codes or other text"),
    ],
)
def test_match_records_with_invalid_input_names_the_cause(right, options, message):
    with pytest.raises(nk.InputError, match=message):
        nk.match_records({"name": ["Ann", "Bob"], "kg": [1.5, 2.5]}, right, **options)


def test_long_lists_are_joined_on_rare_words_as_accurately(lists, monkeypatch):
    monkeypatch.setattr(candidates, "MAX_SEARCHED_ROWS", 100)
    left, right, expected = lists
    assert compute_match_f1(nk.match_records(left, right), expected) > 0.98
    people, entities = make_people(3000)
    assert compute_pairwise_f1(label_rows(nk.duplicates(people), 3000), entities) > 0.98


def test_duplicates_in_records_gives_evidence_and_removes_only_exact_repeats():
    people, entities = make_people(600)
    result = nk.duplicates(people)
    assert compute_pairwise_f1(label_rows(result, 600), entities) > 0.98
    assert result["match_probability"].is_between(0.5, 1).all()
    groups = dict(result.select("row", "group").rows())
    assert all(
        groups[other] == groups[row] and other != row for row, other in result["row", "matched_row"].rows()
    )
    is_equal = result["city"] == people["city"].gather(result["matched_row"])
    assert (
        (result["similarity.city"] == 1)
        .filter(result["similarity.postcode"].is_not_null())
        .equals(is_equal.filter(result["similarity.postcode"].is_not_null()))
    )
    assert nk.duplicates(people, remove=True).equals(people.unique(maintain_order=True))


def test_duplicates_in_households_does_not_match_relatives():
    homes, members = make_people(300, copy_fraction=0)[0], make_people(900, 1, copy_fraction=0)[0]
    table = homes[np.arange(900) % 300].with_columns(members["given_name"], members["date_of_birth"])
    assert len(nk.duplicates(table)) <= 6


def test_belief_propagation_on_a_tree_equals_enumeration():
    first, second, odds = np.array([0, 0, 1, 1, 2]), np.array([3, 4, 4, 5, 5]), np.array([2, 9, 0.5, 4, 7])
    matchings = np.array(
        [
            mask
            for mask in itertools.product([False, True], repeat=5)
            if len({*first[list(mask)], *second[list(mask)]}) == 2 * sum(mask)
        ]
    )
    weights = np.where(matchings, odds, 1).prod(axis=1)
    actual = _propagate_beliefs(CandidatePairs(np.arange(6), first, second, None), np.log(odds), False)
    np.testing.assert_allclose(actual, weights @ matchings / weights.sum())


def test_group_rows_with_one_bridge_keeps_groups_apart():
    first, second = np.array([(0, 1), (0, 2), (1, 2), (3, 4), (3, 5), (4, 5), (2, 3)]).T
    labels = group_rows(CandidatePairs(np.arange(7), first, second, None), np.r_[[0.99] * 6, 0.95])
    assert pd.factorize(labels)[0].tolist() == [0, 0, 0, 1, 1, 1, 2]


def test_match_command_reads_two_formats_and_keeps_the_cells(lists, tmp_path):
    left, right, expected = lists
    left.write_csv(tmp_path / "left.csv", separator=";")
    right.rename({"surname": "family"}).write_parquet(tmp_path / "right.parquet")
    paths = [str(tmp_path / name) for name in ("left.csv", "right.parquet", "out.csv")]
    assert not run_command(["match", *paths[:2], "--map", "surname=family", "--drop", "city", "-o", paths[2]])
    result = pl.read_csv(paths[2], schema_overrides={"left.date_of_birth": pl.String})
    assert compute_match_f1(result, expected) > 0.97
    assert result["left.date_of_birth"].to_list() == left["date_of_birth"].to_list()
    assert "right.city" in result.columns and "similarity.city" not in result.columns


def make_households():
    homes, members = make_people(250, copy_fraction=0)[0], make_people(750, 1, copy_fraction=0)[0]
    homes = homes.with_columns(phone=pl.Series(np.random.default_rng(0).integers(10**8, 10**9, 250)))
    table = homes[np.arange(750) % 250].with_columns(members["given_name"], members["date_of_birth"])
    return table.rename({"given_name": "first", "surname": "last", "date_of_birth": "born"})


def test_households_with_a_shared_phone_match_only_real_copies(caplog):
    table = make_households()
    assert len(nk.duplicates(table)) <= 6
    assert "unrelated values in 'first' and 'born'" in caplog.text
    assert nk.match_records(table[:250], table[250:])["right_row"].count() <= 2
    result = nk.match_records(table[:250], pl.concat([table[:80], table[250:]]))
    assert compute_match_f1(result, np.r_[np.arange(80), [-1] * 170]) > 0.98


def test_match_records_with_other_isbns_does_not_match_volumes_of_a_series():
    names, rng = make_people(150, copy_fraction=0)[0], np.random.default_rng(0)
    left, right = (
        names.select(
            title=pl.format("The {} Chronicles, Volume {}", "street", pl.lit(volume)),
            author="surname",
            isbn=pl.Series(rng.integers(978 * 10**10, 979 * 10**10, 150)),
        )
        for volume in (1, 2)
    )
    assert nk.match_records(left, right)["right_row"].count() <= 1


@pytest.mark.parametrize("cells", [{}, {"given_name": "john"}])
def test_match_records_with_nearly_empty_rows_leaves_them_unmatched(lists, cells):
    people, sparse_row = lists[0], pl.DataFrame([cells], schema=lists[0].schema)
    left, right = (pl.concat([rows, sparse_row]) for rows in (people[:100], people[50:150]))
    assert nk.match_records(left, right)["right_row"].to_list() == [*[None] * 50, *range(50), None]


def test_match_records_with_several_orders_per_customer_matches_one_and_names_the_option(lists, caplog):
    orders = lists[0][np.arange(150) % 50].with_columns(amount=np.random.default_rng(0).random(150))
    assert nk.match_records(orders, lists[0])["right_row"].to_list() == [*range(50), *[None] * 100]
    assert "many_to_one=True" in caplog.text


def test_match_records_with_names_under_rownames_uses_them(lists):
    names = lists[0].select(name=pl.format("{} {}", "given_name", "street")).drop_nulls()
    result = nk.match_records(names, names.rename({"name": "rownames"}), column_mapping={"name": "rownames"})
    assert result["right_row"].to_list() == list(range(len(names)))


def test_duplicates_in_records_without_spaces_finds_typing_errors():
    rng = np.random.default_rng(0)
    words = [
        "".join(row) for row in rng.choice(list("王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗伟芳娜敏"), (400, 4))
    ]
    rows = [
        (words[i], f"北京市{words[200 + i]}区路{i}号", f"138{rng.integers(10**8):08}") for i in range(200)
    ]
    rows += [(name, address[:4] + address[5:], phone) for name, address, phone in rows[:20]]
    result = nk.duplicates(pl.DataFrame(rows, ["姓名", "地址", "电话"], orient="row"))
    assert result["row"].sort().to_list() == [*range(20), *range(200, 220)]


def test_match_records_with_one_much_longer_list_matches_in_either_direction():
    left, right, expected = split_people(4000)
    assert compute_match_f1(nk.match_records(left[::8], right), expected[::8]) > 0.98
    expected = np.where((expected >= 0) & (expected % 8 == 0), expected // 8, -1)
    assert compute_match_f1(nk.match_records(left, right[::8]), expected) > 0.98


def test_match_records_with_many_to_one_matches_every_row_of_a_much_longer_left_list(lists):
    customers, expected = lists[0][:30], np.arange(600) % 30
    orders = customers[expected].with_columns(city=pl.Series([f"depot {row}" for row in range(600)]))
    assert compute_match_f1(nk.match_records(orders, customers, many_to_one=True), expected) > 0.98


def test_match_records_with_a_quantity_rounded_in_one_list_compares_magnitudes(lists):
    people = lists[0][:100]
    elevations = np.random.default_rng(0).uniform(100, 3000, 100).round(1)
    left, right = (people.with_columns(elevation=v) for v in (elevations, elevations.round().astype(int)))
    assert nk.match_records(left, right)["similarity.elevation"].min() > 0.99


def test_match_records_with_numbers_and_words_under_one_name_pairs_by_content(lists):
    people = lists[0][:200]
    zones = pl.Series(["America/Chicago", "America/Denver"] * 100)
    left = people.with_columns(tz=pl.Series([-6, -7] * 100), zone=zones)
    result = nk.match_records(left, people.with_columns(tz=zones))
    assert "similarity.tz" not in result.columns and result["similarity.zone"].min() == 1


def test_match_records_with_numbers_of_other_magnitudes_leaves_them_unpaired(lists):
    people, rng = lists[0][:500], np.random.default_rng(0)
    left = people.with_columns(votes=rng.integers(1000, 3000, 500))
    right = people.with_columns(minutes=rng.integers(100, 300, 500))
    assert "similarity.votes" not in nk.match_records(left, right).columns


@pytest.mark.parametrize("extent_degrees", [0.3, 20])
def test_branches_with_equal_names_are_matched_by_their_coordinates(extent_degrees):
    rng, chains = np.random.default_rng(0), make_people(200, copy_fraction=0)[0]
    names = chains.select(name=pl.format("{} {} Market", "given_name", "surname")).drop_nulls()[:150]
    points = rng.uniform(0, extent_degrees, (300, 2)) + np.array([30, -100])
    left, right = (
        pl.concat([names, names]).with_columns(lat=rows[:, 0], lon=rows[:, 1])
        for rows in (points, points + rng.normal(0, 0.0005, points.shape))
    )
    assert compute_match_f1(nk.match_records(left, right), np.arange(300)) > 0.99
    groups = nk.duplicates(pl.concat([left, right[:100]]))
    assert compute_pairwise_f1(label_rows(groups, 400), np.arange(400) % 300) > 0.9
