"""Any sequence of updates, saves and loads gives the neighbors of the live rows."""

import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from polars.testing import assert_frame_equal

import nearkin as nk
from nearkin.learn.table_index import updates

COLORS, SHOPS = ["red", "teal", "plum", "gold", "jade"], [f"shop {letter}" for letter in "uvwxyz"]
CELLS = st.fixed_dictionaries(
    {
        "kg": st.integers(0, 5),
        "cm": st.integers(-3, 3),
        "color": st.sampled_from(COLORS),
        "shop": st.sampled_from(SHOPS),
    }
)
BATCHES = st.dictionaries(st.integers(0, 40).map("sku-{}".format), CELLS, min_size=1, max_size=12)
QUERIES = [
    {"kg": 2, "cm": 0, "color": "red", "shop": SHOPS[0]},
    {"kg": 5, "cm": -2, "color": "jade", "shop": SHOPS[1]},
    {"kg": 0, "cm": 3, "color": "unseen", "shop": "unseen"},
]
FILTERS = [
    ({}, lambda query, row: True),
    ({"where": pl.col("kg") == 1}, lambda query, row: row["kg"] == 1),
    ({"match_columns": "color"}, lambda query, row: row["color"] == query["color"]),
    (
        {"where": pl.col("cm") < 2, "match_columns": "shop"},
        lambda query, row: row["cm"] < 2 and row["shop"] == query["shop"],
    ),
]
K = 3


def search_naively(rows, is_allowed):
    """Return (query, id, Manhattan distance) of each neighbor. Of tied rows, the earlier comes first."""
    expected = []
    for index, query in enumerate(QUERIES):
        distances = {
            sku: abs(row["kg"] - query["kg"])
            + abs(row["cm"] - query["cm"])
            + (row["color"] != query["color"])
            for sku, row in rows.items()
            if is_allowed(query, row)
        }
        expected += [(index, sku, distances[sku]) for sku in sorted(distances, key=distances.get)[:K]]
    return expected


def to_records(rows):
    return [{"sku": sku, **cells} for sku, cells in rows.items()]


class IndexMachine(RuleBasedStateMachine):
    metric = "manhattan"

    def __init__(self):
        super().__init__()
        self.index, self.rows = self.create_index(), {}

    def create_index(self, table=None):
        return nk.TableIndex(table, id="sku", filter_columns="shop", metric=self.metric)

    @rule(batch=BATCHES, replace=st.booleans())
    def add_rows(self, batch, replace):
        if not replace and batch.keys() & self.rows.keys():
            with pytest.raises(nk.InputError, match="already has"):
                self.index.add(to_records(batch))
            return
        self.index.add(to_records(batch), replace=replace)
        self.rows = {sku: cells for sku, cells in self.rows.items() if sku not in batch} | batch

    @precondition(lambda self: self.rows)
    @rule(data=st.data(), refit=st.sampled_from([False, False, True]))
    def remove_rows(self, data, refit):
        skus = data.draw(st.lists(st.sampled_from(list(self.rows)), min_size=1, max_size=4))
        self.index.remove(skus, refit=refit)
        self.rows = {sku: cells for sku, cells in self.rows.items() if sku not in skus}

    @rule()
    def save_and_load(self):
        with TemporaryDirectory() as directory:
            self.index.save(path := Path(directory, "index.nk"))
            self.index = nk.load(path)

    @rule()
    def pickle_and_unpickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @invariant()
    def check_neighbors(self):
        assert self.index.ids.to_list() == list(self.rows)
        for options, is_allowed in FILTERS:
            result = self.index.search(QUERIES, K, **options)
            assert result.select("query", "id", "distance").rows() == search_naively(self.rows, is_allowed)
            for name in ("kg", "color", "shop") if len(result) else ():
                assert result[f"neighbor.{name}"].to_list() == [self.rows[sku][name] for sku in result["id"]]


class AutomaticMetricMachine(IndexMachine):
    metric = "auto"

    @invariant()
    def check_neighbors(self):
        if self.rows:
            fresh = self.create_index(to_records(self.rows))
            actual, expected = (index.search(QUERIES, K).drop("row") for index in (self.index, fresh))
            assert_frame_equal(actual, expected, check_column_order=False)
            assert self.index.metadata_["content_hash"] == fresh.metadata_["content_hash"]


def test_updates_in_any_order_give_naive_neighbors(monkeypatch):
    monkeypatch.setattr(updates, "MIN_STABLE_ROWS", 3)  # So that most updates keep the fit.
    monkeypatch.setattr(updates, "MAX_CHANGED_FRACTION", 4)
    options = settings(max_examples=20, stateful_step_count=15, deadline=None)
    run_state_machine_as_test(seed(0)(IndexMachine), settings=options)


def test_updates_of_small_index_under_automatic_metric_equal_fresh_index():
    options = settings(max_examples=8, stateful_step_count=12, deadline=None)
    run_state_machine_as_test(seed(0)(AutomaticMetricMachine), settings=options)
