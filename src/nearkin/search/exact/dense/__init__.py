"""Exact search among rows of numbers in memory.

`collection` sends small jobs to `numpy_searcher`, which prunes by a matrix product (`prefilter`) or by boxes
(`leaf_scan`), and the others to the compiled `searcher`. For each of the `segments` of the rows, the
`planner` chooses a method: `direct_scan`, the scan behind an `int8` filter, the same after a `projection`,
the 16-bit `grid_scan`, or a `kdtree`. A method only rules rows out. All remaining `candidates` are measured
by one formula, so every method returns the same result, bit for bit.
docs/error-bounds.md has the proofs.
"""
