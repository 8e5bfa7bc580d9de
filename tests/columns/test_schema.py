"""Inference of scalar kinds and targets, and encoding of query rows under a fitted schema."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nearkin as nk
from nearkin import storage
from nearkin.columns import IgnoreReason, Schema, Target, parse_override
from nearkin.data import find_column, ingest_table

ROW_COUNT = 60


def fit_column(name, values, **options):
    """Fit one column in a table that also has a numeric one."""
    values = [values[row % len(values)] for row in range(ROW_COUNT)]
    return Schema.infer({name: values, "other": np.linspace(0.5, 9, ROW_COUNT)}, **options)[name]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("colour", ["red", "green", "blue"], "nominal"),
        ("zip", [10001, 94105, 60601], "nominal"),
        ("store_id", [1, 2, 3], "nominal"),
        ("smoker", ["Yes", "NO", "yes"], "nominal"),
        ("risk", ["low", "High", "medium"], "ordinal"),
        ("age", ["<18", "18-64", "65+"], "ordinal"),
        ("tenure", ["< 1 year", "2 years", "10+ years"], "ordinal"),
        ("tenure", ["6 months", "1 year", "2 weeks"], "nominal"),
        ("temperature", [3.5, 20], "interval"),
        ("change", [-1, 2, 5], "interval"),
        ("sold", ["2024-01-31", "2023-05-17"], "interval"),
        ("income", ["$125K", "$70K", "$19,000"], "ratio"),
        ("age", range(18, 78), "ratio"),
        ("vegan", ["x", None, None], "presence"),
        ("PassengerId", range(500, 560), "ignore"),
        ("Unnamed: 0", range(30), "ignore"),
        ("n0", range(1, 61), "ratio"),
        ("counter", range(1, 61), "ignore"),
        ("ref", [f"K-{n}x" for n in range(60)], "ignore"),
        ("planet", ["Earth", "earth "], "ignore"),
        ("nothing", [None], "ignore"),
    ],
)
def test_infer_scalar_column_gives_expected_kind(name, values, kind):
    assert fit_column(name, values).kind == kind


def test_infer_many_rare_flags_gives_presence():
    products = ["milk", "tea", "rice", "soap", "jam"]
    flags = {name: np.arange(ROW_COUNT) % 10 == index for index, name in enumerate(products)}
    assert {fitted.kind for fitted in Schema.infer(flags).columns} == {"presence"}


def test_infer_ignored_columns_and_merged_spellings_give_notes():
    notes = Schema.infer({"id": [1, 2, 3], "k": [7, 7, 7], "city": ["Oslo", " oslo", "Rome"]}).notes
    assert [note.split(":")[0] for note in notes] == [
        "Left out 'id'",
        "Left out 'k'",
        "In column 'city', these spellings count as one",
    ]


def test_infer_whitespace_and_case_variants_give_one_level():
    fitted = fit_column("city", ["New York", "New York", "new  york ", "St John's", "St John's", "ST JOHN’S"])
    assert fitted.levels == ("New York", "St John's")
    np.testing.assert_array_equal(
        fitted.encode_cells(["NEW YORK.", "Lima", None, ""]), [0, -1, np.nan, np.nan]
    )


def test_encode_cells_boolean_spellings_match_levels():
    assert fit_column("smoker", ["no", "yes"]).encode_cells(["Y", "FALSE", "1"]).tolist() == [1, 0, 1]
    assert fit_column("smoker", ["no", "yes"]).encode_cells([True, False]).tolist() == [1, 0]


def test_infer_known_specified_or_declared_order_gives_ranks():
    assert fit_column("a", ["high", "low", "medium"]).levels == ("low", "medium", "high")
    specified = fit_column("a", ["Gd", "Po", "TA"], columns={"a": parse_override("Po<Fa<TA<Gd")})
    assert specified.encode_cells(["gd", "Fa"]).tolist() == [3, 1]
    declared = pd.DataFrame({"a": pd.Categorical(["b", "c", "a"], ["c", "b", "a"], ordered=True)})
    assert Schema.infer(declared).encode_matrix(declared).ravel().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": "ratio"}, "not numbers"),
        ({"a": "ordinal"}, "order .* is not known"),
        ({"a": ["oak", "elm"]}, "lacks 'ash'"),
        ({"a": "presence"}, "neither yes nor no"),
        ({"a": "colour"}, "Choose .*'nominal'"),
        ({"othre": "ratio"}, "Did you mean 'other'"),
        ({"a": "ignore", "other": "ignore"}, "No column is left"),
    ],
)
def test_infer_impossible_override_raises(columns, message):
    with pytest.raises(nk.InputError, match=message):
        fit_column("a", ["oak", "elm", "ash"], columns=columns)


TABLE = {
    "net kg": [1.5, None, 3.0],
    "tree": ["oak", None, "elm"],
    "day": [date(1970, 1, 2), None, date(1970, 1, 5)],
}
EXPECTED_MATRIX = [[1.5, 1, 1], [np.nan] * 3, [3, 0, 4]]


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        pl.DataFrame(TABLE),
        pl.LazyFrame(TABLE),
        pd.DataFrame(TABLE),
        pd.DataFrame(TABLE).convert_dtypes().astype({"tree": "category", "day": "datetime64[ns]"}),
        pa.table(TABLE),
        pl.DataFrame(TABLE).rows(named=True),
        pl.DataFrame(TABLE).rows(),
        pl.DataFrame(TABLE).cast(pl.String),
    ],
)
def test_encode_matrix_any_container_gives_same_matrix(table):
    np.testing.assert_array_equal(Schema.infer(table).encode_matrix(table), EXPECTED_MATRIX)
    np.testing.assert_array_equal(Schema.infer(TABLE).encode_matrix(table), EXPECTED_MATRIX)


def test_encode_matrix_reordered_columns_match_by_name(tmp_path):
    storage.save_object(tmp_path / "schema.nk", Schema.infer(TABLE))
    schema = storage.load_object(tmp_path / "schema.nk")
    query = {"extra": [0], "day": ["1970-01-03"], "Tree": ["ash"], "net_kg": ["2"]}
    assert schema.encode_matrix(query).tolist() == [[2, -1, 2]]
    with pytest.raises(nk.InputError, match="lacks the column 'tree'"):
        schema.encode_matrix({"day": [None], "net kg": [1]})


def test_decode_values_encoded_cells_round_trip():
    for fitted in Schema.infer(TABLE).columns:
        assert fitted.decode_values(fitted.encode_cells(TABLE[fitted.name])).to_list() == TABLE[fitted.name]


def test_find_column_name_or_position_resolves():
    names = ["Age", "age", "last", "Sex"]
    assert [find_column(names, reference) for reference in ("age", "SEX", "last", "first", "-1")] == [
        *("age", "Sex", "last", "Age", "Sex")
    ]


@pytest.mark.parametrize("table", ["a.csv", [1, 2], [[1], [2, 3]], {"a": [1], "b": [1, 2]}, [[1j]]])
def test_ingest_table_non_tabular_input_raises(table):
    with pytest.raises(nk.InputError):
        ingest_table(table)


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("y", ["a", "b"] * 10, "classification"),
        ("y", [-1.0, 1.0] * 10, "classification"),
        ("y", list(range(10)) * 5, "classification"),
        ("y", [0.5, 1.5, 2.5] * 10, "regression"),
        ("y", list(range(0, 3000, 100)), "regression"),
        ("price", ["$100", "$200", "$300"] * 10, "regression"),
        ("label", list(range(40)) * 2, "classification"),
    ],
)
def test_target_infer_values_and_name_determine_task(name, values, task):
    assert Target.infer(pl.Series(name, values)).task == task


def test_target_infer_explicit_task_is_used():
    assert Target.infer([1, 2] * 9, "regression").encode_values([2, None]).tolist()[0] == 2
    assert Target.infer([0.5, 1.5, 2.5], "classification").classes.tolist() == [0.5, 1.5, 2.5]
    with pytest.raises(nk.InputError, match="not numbers"):
        Target.infer(["a", "b"], "regression")


def test_check_test_labels_unseen_labels_are_reported():
    target = Target.infer([">50K", "<=50K"])
    assert target.encode_values([">50K.", "<=50K."]).tolist() == [1, 0]
    assert "'>50K.' as '>50K'" in target.check_test_labels([">50K."])[0]
    assert "count as wrong" in target.check_test_labels([">50K", "<=50K", "high"])[0]
    with pytest.raises(nk.InputError, match="never occur in training"):
        target.check_test_labels(["high", "low"])


def test_infer_ames_finds_identifiers_and_codes(data):
    schema = Schema.infer(nk.read(data / "tables/AmesHousing.tsv"))
    assert [fitted.name for fitted in schema.columns if fitted.kind == "ignore"] == ["Order", "PID"]
    assert schema["MS SubClass"].kind == "nominal"


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a", [None], IgnoreReason.EMPTY),
        ("a", [7], IgnoreReason.CONSTANT),
        ("counter", range(1, 61), IgnoreReason.ROW_NUMBER),
        ("PassengerId", range(500, 560), IgnoreReason.IDENTIFIER),
        ("weight", [f"{n} {['kg', 'lb', 'oz'][n % 3]}" for n in range(60)], IgnoreReason.MIXED_UNITS),
        ("a", [{"key": 1}], IgnoreReason.UNSUPPORTED_TYPE),
        ("a", [1.5, 2.5], None),
    ],
)
def test_infer_ignored_column_records_reason(name, values, expected):
    column = fit_column(name, values)
    assert column.ignore_reason is expected
    assert column.is_ignored == (expected is not None)
    assert not column.is_user_specified and not column.is_dropped_by_user


def test_infer_overrides_are_marked_as_user_specified():
    schema = Schema.infer({"a": [1, 2], "b": [3, 5], "id": [1, 2]}, {"a": "ignore", "b": "nominal"})
    assert [column.is_user_specified for column in schema.columns] == [True, True, False]
    assert [column.is_dropped_by_user for column in schema.columns] == [True, False, False]
    assert schema["a"].ignore_reason is IgnoreReason.USER
    assert schema.notes == schema.ignored_column_notes and "'a'" not in schema.notes[0]


def test_encode_matrix_pandas_integer_labels_match_by_label():
    frame = pd.DataFrame([[1.5, 20.0, 300.0], [2.5, 10.0, 100.0]])
    np.testing.assert_array_equal(Schema.infer(frame.to_numpy()).encode_matrix(frame[[2, 0, 1]]), frame)
    np.testing.assert_array_equal(Schema.infer(frame[[1, 2]]).encode_matrix(frame), frame[[1, 2]])


@pytest.mark.parametrize("repeats", [1, 100, 2000])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.UInt16])
def test_encode_cells_any_batch_size_gives_same_codes(repeats, dtype):
    column = fit_column("zip", ["01234", "60601"])
    codes = column.encode_cells(pl.Series([60601, 1234, 7] * repeats).cast(dtype))
    assert codes.tolist() == [1, 0, -1] * repeats


def test_extend_levels_new_categories_get_codes_after_existing_ones():
    schema = Schema.infer({"tree": ["oak", "elm", "oak"]}).extend_levels({"tree": ["ash", "OAK", None]})
    assert schema["tree"].levels == ("elm", "oak", "ash")
