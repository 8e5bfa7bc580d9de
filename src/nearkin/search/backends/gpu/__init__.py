"""Exact search on a GPU, in Triton. `docs/error-bounds.md` has the proof of exactness.

`collection` is the entry point, and the only module that can be imported without PyTorch. `device` moves rows
to and from the GPU. `engine` shuffles the rows, and learns each query's distance bound from longer and longer
prefixes of them (`rounds`). In each round:

1. A filter records the `candidates` that may lie within the bound: `tensor_core_filter` where the metric
   allows it, and otherwise `direct_scan`.
2. `rerank` computes their distances in float64, and ranks them.

The kernels that compute distances are generated from the metric's own definition (`codegen`, `reductions`).
"""
