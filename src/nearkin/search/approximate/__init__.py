"""Approximate search, in which the recall is the only setting.

`collection` wraps an exact collection of any family, and falls back on it wherever calibration does not hold.
`manager` keeps an index up to date with that collection, and `calibration` finds the smallest search budget
that reaches the recall. `monitor` raises it for queries that need more. An approximate method implements the
`protocols`:

    ivf/         rows of numbers, by k-means ("ivf") or locality-sensitive hashing ("lsh")
    minhash/     sets under Jaccard ("lsh")
"""
