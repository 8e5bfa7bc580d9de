"""What the searches of strings, series and sparse rows share: all three store their items in a `RaggedArray`.

`collection` stores the items, keeps them in segments, and runs small jobs in NumPy. A family supplies one
`RaggedMethod` (`method`), which indexes one segment. `searcher` connects those methods to the search driver,
and their kernels report distances to a `ResultSink` (`sink`).
"""
