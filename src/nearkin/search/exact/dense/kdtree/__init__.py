"""An eight-way k-d tree. `cells` partitions its top levels, `splitting` the rest, and `tree` searches it.

`layout` declares its arrays, and `node_filter` rules out most rows of the lowest nodes from byte codes.
"""
