"""Exact search over rows that stay on the workers of a Dask cluster.

A Dask collection's `partitions` are repartitioned into equal `shards`, each with an index of its own. Queries
go to every shard, and the partial results are merged in a tree (`collection`). All work is done in Dask
`tasks`, so the scheduler recomputes whatever a lost worker held.
"""
