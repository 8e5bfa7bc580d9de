"""NumPy-only helpers that search and learning share.

`rows` counts and selects rows in any container, `runs` handles runs of equal keys, `hashing` hashes rows and
shuffles them by content, and `distinct` groups equal rows.
"""
