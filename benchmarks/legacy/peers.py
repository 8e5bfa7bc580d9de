"""The functions that run in the worker process. Both processes import this module, so peers load lazily."""

from importlib import import_module
from itertools import groupby

import numpy as np

EMBEDDING_BATCH_SIZE = 64

_scann_searchers = {}


def build_scann(name, items, k, is_cosine, leaf_count, dimensions_per_block, thread_count):
    import scann

    builder = scann.scann_ops_pybind.builder(items, k, "dot_product" if is_cosine else "squared_l2")
    builder = builder.tree(
        leaf_count, 10, training_sample_size=50_000, spherical=is_cosine, quantize_centroids=True
    )
    searcher = builder.score_ah(dimensions_per_block, 0.2 if is_cosine else np.nan).reorder(50).build()
    searcher.set_num_threads(thread_count)
    _scann_searchers[name] = searcher


def search_scann(name, queries, k, rerank_count, probe_count):
    searcher = _scann_searchers[name]
    return searcher.search_batched_parallel(queries, k, rerank_count, probe_count, batch_size=500)[0]


def search_intelex(items, queries, k):
    from sklearnex.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(items).kneighbors(queries)


def search_sparse_cosine(library, items, queries, k, thread_count):
    """Return the k smallest cosine distances of unit rows, by `sp_matmul_rs` or `sparse_dot_topn`."""
    top = import_module(library).sp_matmul_topn(
        queries, items.T.tocsr(), k, sort=True, n_threads=thread_count
    )
    products = np.zeros((queries.shape[0], k))
    products[np.arange(k) < np.diff(top.indptr)[:, None]] = top.data
    return 1 - products


def embed_tokens(model_path, token_ids):
    """Return the mean-pooled output of an ONNX encoder for each list of token ids."""
    import onnxruntime

    model = onnxruntime.InferenceSession(model_path)
    vectors = {}
    rows_by_length = sorted(range(len(token_ids)), key=lambda row: len(token_ids[row]))
    for _, group in groupby(
        rows_by_length, lambda row: len(token_ids[row])
    ):  # Equal lengths need no padding.
        rows = list(group)
        for start in range(0, len(rows), EMBEDDING_BATCH_SIZE):
            batch_rows = rows[start : start + EMBEDDING_BATCH_SIZE]
            ids = np.array([token_ids[row] for row in batch_rows])
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
            vectors.update(zip(batch_rows, model.run(None, inputs)[0].mean(axis=1), strict=True))
    return np.array([vectors[row] for row in range(len(token_ids))])
