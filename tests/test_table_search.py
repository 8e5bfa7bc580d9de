"""`nk.neighbors`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin as nk


def test_neighbors_on_matrix_matches_index_and_adds_cells(penguins):
    X = np.random.default_rng(0).random((30, 3))
    distances, rows = nk.Index(X, "cosine").search(None, 2)
    result = nk.neighbors(X, k=2, metric="cosine")
    assert (result["row"].to_list(), result["distance"].to_list()) == (
        rows.ravel().tolist(),
        distances.ravel().tolist(),
    )
    assert result["neighbor.x1"].to_list() == X[rows.ravel(), 1].tolist()
    within = nk.neighbors(X, X[:4], radius=0.3, metric="euclidean")
    assert within["row"].to_list() == np.concatenate(nk.Index(X).within(X[:4], 0.3)[1]).tolist()
    in_kilos = penguins.with_columns(pl.col("body_mass_g") / 1000)
    assert nk.neighbors(in_kilos, k=1)["row"].equals(nk.neighbors(penguins, k=1)["row"])


def test_neighbors_on_normalized_embeddings_uses_raw_distances():
    X = np.random.default_rng(0).normal(size=(50, 40))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    assert nk.neighbors(X, k=3)["distance"].to_numpy() == pytest.approx(
        nk.Index(X).search(None, 3)[0].ravel(), 1e-5
    )


def test_neighbors_with_vote_setting_raises_input_error():
    with pytest.raises(nk.InputError, match="n_neighbors configures a vote"):
        nk.neighbors([[0], [1]], n_neighbors=1)


def test_neighbors_on_integer_labeled_frame_quotes_those_labels():
    frame = pd.DataFrame(np.random.default_rng(0).random((5, 2)))
    assert nk.neighbors(frame, k=1).columns[-2:] == ["neighbor.0", "neighbor.1"]
