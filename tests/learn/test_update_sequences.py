"""Any sequence of updates, saves and loads gives the neighbors and votes of the live rows."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import nearkin as nk

K = 3
CELLS = st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 9))  # a grid, for copies and ties
BATCHES = st.dictionaries(st.integers(0, 25), CELLS, min_size=1, max_size=10)
QUERIES = np.array([[0, 0], [1.5, 1], [3, 2], [0.25, 1.75]])


def build_table(points, **columns):
    return pl.DataFrame({"x": np.array(points, float)[:, 0], "y": np.array(points, float)[:, 1], **columns})


class ModelUpdates(RuleBasedStateMachine):
    """`rows` maps each live id to its row number and cells, in the order of the row numbers."""

    @initialize(method=st.sampled_from(["auto", "kdtree"]), is_distinct=st.booleans())
    def fit_model(self, method, is_distinct):
        self.directory, self.rows, self.row_count = tempfile.TemporaryDirectory(), {}, 0
        self.jitter = 1e-3 * is_distinct
        batch = {key: (key % 4, key % 2, key) for key in range(8)}
        self.model = nk.Regressor(K, metric="euclidean", weights="uniform", id="key", method=method)
        self.model.fit(*self.record_rows(batch))

    def teardown(self):
        if hasattr(self, "directory"):
            self.directory.cleanup()

    def record_rows(self, batch, id_type=int):
        """Update `rows`, and return the batch as `X` and `y`."""
        for key, (x, y, target) in batch.items():
            self.rows.pop(key, None)
            self.rows[key] = self.row_count, (x + self.jitter * self.row_count, y), float(target)
            self.row_count += 1
        _, points, targets = zip(*map(self.rows.get, batch), strict=True)
        return build_table(points, key=list(map(id_type, batch))), list(targets)

    @rule(batch=BATCHES)
    def add_rows(self, batch):
        if batch := {key: cells for key, cells in batch.items() if key not in self.rows}:
            self.model.add(*self.record_rows(batch))

    @rule(batch=BATCHES, id_type=st.sampled_from([int, float, str]))
    def replace_rows(self, batch, id_type):
        self.model.add(*self.record_rows(batch, id_type), replace=True)

    @precondition(lambda self: len(self.rows) > K + 1)
    @rule(data=st.data(), refit=st.booleans())
    def remove_rows(self, data, refit):
        keys = data.draw(
            st.sets(st.sampled_from(list(self.rows)), min_size=1, max_size=len(self.rows) - K - 1)
        )
        self.model.remove(keys, refit=refit)
        self.rows = {key: row for key, row in self.rows.items() if key not in keys}

    @rule()
    def save_and_load(self):
        self.model.save(path := Path(self.directory.name) / "model.nk")
        self.model = nk.load(path)

    @invariant()
    def assert_neighbors_of_live_rows(self):
        numbers, points, targets = map(np.array, zip(*self.rows.values(), strict=True))
        for queries in (QUERIES, None):
            expected_distances, positions = nk.Index(points).search(queries, K)
            distances, rows = self.model.kneighbors(None if queries is None else build_table(queries), K)
            np.testing.assert_array_equal(rows, numbers[positions])
            np.testing.assert_allclose(distances, expected_distances)
        matrix = np.linalg.norm(QUERIES[:, None] - points, axis=2)
        kth_distances = np.sort(matrix)[:, K - 1 : K]
        is_tied = np.isclose(matrix, kth_distances, rtol=1e-12, atol=0)
        is_nearer = (matrix < kth_distances) & ~is_tied
        votes = is_nearer + is_tied * (K - is_nearer.sum(1, keepdims=True)) / is_tied.sum(1, keepdims=True)
        np.testing.assert_allclose(self.model.predict(build_table(QUERIES)), votes @ targets / K, atol=1e-12)


TestModelUpdates = ModelUpdates.TestCase
TestModelUpdates.settings = settings(
    max_examples=25, stateful_step_count=12, deadline=None, derandomize=True, database=None
)
