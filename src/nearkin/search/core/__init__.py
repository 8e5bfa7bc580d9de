"""The parts of a search that do not depend on the type of the items.

    Collection.search(request, criterion) -> run_search -> Searcher.search_batch, once per batch of queries

A `request` holds the queries and the allowed rows. Its `criteria` are top-k or a radius, and each knows how
to select, merge and assemble its `results`, so one code path serves both. Each concern has one module:

    driver, batching    order the queries, split them into batches and run those on threads
    snapshot, row_ids   add and remove rows atomically, under stable ids
    segments            index appended rows without rebuilding the older ones
    self_exclusion      remove each query's own row from its neighbors
    blocks              search a sub-collection whose result is merged with others
    registry            find the `collection` class for a metric and the `options`

Small jobs use `numpy_searcher` (see `compilation`). Only `kernel_searcher` and `collectors` need kernels.
"""
