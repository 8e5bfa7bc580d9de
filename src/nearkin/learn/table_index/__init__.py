"""Neighbor search over a table, with no target.

searcher.py     TableSearcher: queries to a table of neighbors. `nk.neighbors` needs nothing else
model_search.py the same, among a model's training rows
queries.py      accept queries that omit columns;  vector_queries.py: a fast path for vectors
matches.py      search within a filter's rows and a query's columns, through cached indexes
results.py      the table of neighbors
state.py        IndexedTable: the immutable state of `nk.TableIndex`;  saved_form.py: as a file holds it
updates.py      add and remove rows, and decide when to fit again
fitting.py      fit the encoder on the stored rows, and decide which columns are stored
new_rows.py     convert added cells to the stored dtypes, and give new categories codes
segments.py     stored rows that an update does not copy
"""
