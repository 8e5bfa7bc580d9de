"""Collections whose items are outside main memory: in a file (`disk`), on a cluster (`dask`) or on a `gpu`.

Each searches its rows in blocks and merges the results by (distance, row), so it returns exactly what an
in-memory collection would. `blocked_rows` holds what the first two share.
"""
