"""Models and table indexes whose rows stay on the workers of a Dask cluster.

One worker runs the ordinary fit on a `sample` of the `examples`. `fit` then replaces that model's training
rows with all of them: the index is sharded, and the arrays that a vote reads are fetched by row number
(`remote_array`). Voting itself is unchanged, so rows that tie share their votes across shards.
"""

from nearkin.distributed.fit import fit_on_cluster
from nearkin.distributed.predict import predict_partitions
from nearkin.distributed.table_index import build_table_index

__all__ = ["build_table_index", "fit_on_cluster", "predict_partitions"]
