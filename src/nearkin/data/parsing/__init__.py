"""Parsing of text cells into typed values, by the same code for files and for in-memory tables.

`cells.parse_cells` detects a column's type and dispatches to `numbers`, `dates` or `times`. `lists` parses
cells that hold several values. A `Notation` records the conventions that settle ambiguous spellings:
detection fills it in from the whole column, and a query is parsed by it. Cells with two ordinary
interpretations stay text, and a `ParsingDecision` gives the cause. `numeric_labels` decides when cells that
parse as numbers are labels.

Every decision depends on all of a column's values and not on their order. A sample only rules a type out.
"""
