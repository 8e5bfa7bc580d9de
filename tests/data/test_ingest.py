"""Ingestion of input as `Table` or `Items`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import nearkin as nk
from nearkin.data import Items, Notation, Table, ingest_column, ingest_input, ingest_table
from nearkin.data.parsing.cells import parse_cells


def test_ingest_input_matrix_is_not_copied(tmp_path):
    matrix = np.arange(12.0).reshape(4, 3)
    np.save(tmp_path / "matrix.npy", matrix)
    mapped = np.load(tmp_path / "matrix.npy", mmap_mode="r")
    assert ingest_input(matrix).values is matrix
    assert ingest_input(mapped).values is mapped


def test_ingest_input_sparse_matrix_is_not_copied():
    matrix = sparse.csr_matrix(np.eye(4))
    items = ingest_input(matrix)
    assert np.shares_memory(items.values.data, matrix.data)
    assert (len(items), items.feature_count, items.is_sparse, items.is_matrix) == (4, 4, True, False)


@pytest.mark.parametrize(
    ("data", "expected_type"),
    [
        ({"a": [1, 2]}, Table),
        ([{"a": 1}, {"a": 2}], Table),
        (pl.LazyFrame({"a": [1, 2]}), Table),
        (pd.DataFrame({"a": [1, 2]}), Table),
        (pd.DataFrame([[1], [2]]), Items),
        ([[1], [2]], Items),
        (["oak", "elm"], Items),
        ([{"milk"}, {"tea"}], Items),
    ],
)
def test_ingest_input_column_names_determine_type_and_result_passes_through(data, expected_type):
    dataset = ingest_input(data)
    assert type(dataset) is expected_type and len(dataset) == 2
    assert ingest_input(dataset) is dataset
    assert dataset.to_table() is dataset.to_table()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a.csv", "nk.read"),
        (7, "got int"),
        ([], "no rows"),
        (np.arange(3), "Reshape your data"),
        (np.empty((3, 0)), "0 feature"),
        (np.ones((2, 2), complex), "Complex data"),
    ],
)
def test_ingest_input_invalid_container_raises(data, message):
    with pytest.raises(nk.InputError, match=message):
        ingest_input(data)


@pytest.mark.parametrize("convert", [sparse.dok_array, sparse.lil_matrix, sparse.coo_array, sparse.dia_array])
def test_ingest_input_any_sparse_format_gives_csr(convert):
    assert ingest_input(convert(np.eye(2))).values.format == "csr"
    with pytest.raises(nk.InputError, match="toarray"):
        ingest_table(convert(np.eye(2)))


def test_ingest_input_query_may_lack_rows_and_id_column():
    assert len(ingest_input(np.empty((0, 2)), is_query=True)) == 0
    assert ingest_input({"a": [1]}, id_column="sku", is_query=True).ids is None
    with pytest.raises(nk.InputError, match="no column 'sku'"):
        ingest_input({"a": [1]}, id_column="sku")


def test_ingest_input_query_keeps_long_integers_beside_floats():
    code = 2**53 + 1
    assert ingest_input([[code, 0.5]], is_query=True).to_table().cells.row(0) == (code, 0.5)


@pytest.mark.parametrize("columns", [["a", "b"], [0, 1]])
def test_ids_pandas_index_follows_selection(columns):
    dataset = ingest_input(pd.DataFrame([[1, 2], [3, 4], [5, 6]], ["x", "y", "z"], columns))
    assert dataset.select_rows([2, 0]).ids.to_list() == ["z", "x"]
    assert dataset.to_table().select_columns([]).ids.to_list() == ["x", "y", "z"]
    assert ingest_input(pd.DataFrame([[1, 2]], columns=columns)).ids is None


def test_ids_id_column_survives_dropping_and_reingestion():
    table = ingest_table({"sku": ["p", "q"], "kg": [1, 2]}, id_column="sku").drop_columns(["sku"])
    assert ingest_input(table[1:], id_column="sku").ids.to_list() == ["q"]


@pytest.mark.parametrize("convert", [list, np.array, pd.DataFrame, sparse.csr_array])
def test_select_source_rows_any_container_keeps_its_type(convert):
    source = convert(np.array([[1, 2], [3, 4]]))
    rows = ingest_input(source).select_source_rows(np.array([1]))
    assert type(rows) is type(source)
    assert ingest_input(rows).values.sum() == 7


def make_parsed_table(calls):
    cells = pl.DataFrame({"kg": ["1,5", "2,50", "?"], "note": ["007", "b", "c"]})

    def parse_columns():
        calls.append(None)
        return {"kg": parse_cells(cells["kg"], Notation())}

    return Table(cells, parser=parse_columns)


def test_table_parser_runs_once_and_only_for_typed_values():
    calls = []
    table = make_parsed_table(calls)
    assert (len(table), table.column_names, table.cells["kg"][1], calls) == (3, ["kg", "note"], "2,50", [])
    assert table.frame.rows() == [(1.5, "007"), (2.5, "b"), (None, "c")]
    assert table.with_typed_cells().cells.equals(table.frame)
    assert len(calls) == 1


def test_table_selection_and_pickling_keep_cells_values_and_notation():
    table = pickle.loads(pickle.dumps(make_parsed_table([])))
    selection = table.select_rows(np.array([False, True, True])).select_columns({"mass": "kg"})
    assert selection.cells.to_dict(as_series=False) == {"mass": ["2,50", "?"]}
    assert selection.frame.to_dict(as_series=False) == {"mass": [2.5, None]}
    assert selection.get_column("mass").notation.decimal == ","


def test_table_row_selection_renumbers_invalid_rows():
    table = ingest_table({"a": ["1", "x", "3", "4"]})
    assert table.get_column("a").parse_values(Notation(), "float").invalid_rows.tolist() == [1]
    parsed = table.select_rows([3, 0, 1]).get_column("a").parse_values(Notation(), "float")
    assert (parsed.values.to_list(), parsed.invalid_rows.tolist()) == ([4, 1, None], [2])


def test_table_column_other_notation_is_parsed_again():
    column = ingest_column(["1.234", "2.000"])
    assert column.parse_values(Notation(decimal="."), "float").values.to_list() == [1.234, 2]
    assert column.parse_values(Notation(decimal=","), "float").values.to_list() == [1234, 2000]
