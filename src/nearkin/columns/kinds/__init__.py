"""The column kinds, one per file.

`base.Kind` declares the capabilities and the encoding of a scalar kind, and `structured.StructuredKind`
adds the metrics of a kind whose cells are more than one number. `registry` lists the kinds in the order in
which inference asks them.
"""
