"""An inverted-file (IVF) index for rows of numbers.

Wide rows are first reduced by a `projection`. A coarse quantizer assigns each row to one of the `lists`: a
`kmeans` cluster for method="ivf", or an `lsh` bucket for method="lsh". One kernel, in `batch`, runs a search:

1. `scaled_codes` turns each query into bytes, and `probes` chooses its nearest lists.
2. `list_scan` estimates distances from the 8-bit codes in those lists, and fills the query's shortlist.
3. Where there is a proximity `graph`, the shortlist is extended along its edges.
4. `rerank` measures the best of the shortlist exactly.

`list_count` is Faiss's `nlist`. There is no `nprobe`: a query probes its nearest lists until they hold
`row_budget` rows, which calibration derives from the recall.

`builder` is the entry point, `training` builds or restores the parts, and `index` searches them.
"""
