"""Exact search of composite items, such as a table's numbers beside its text.

The distance is a weighted sum over parts, each stored in a collection of its own family (`parts`).
Where one family's search can do the whole job, `delegation` uses it. `threshold` measures only the rows that
some index of `sources` finds near. `scan` sums the parts' lower bounds for all rows, and refines the
candidates that remain. `collection` chooses among them.
"""
