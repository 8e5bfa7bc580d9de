"""The heuristics that locate a table in a text file or a sheet. All such formats share them.

    lines -> dialect -> splitting -> Grid -> body -> RawBatch
                 `-> first rows -> detection (preamble, header) -> Layout

- `dialect` detects the separator and the quoting, and `splitting` applies them to a whole file, in blocks
  that `row_boundaries` cuts. `numeric_columns` lets it convert numbers on the way.
- `detection` decides from the first rows where the data starts and what the columns are called. `preamble`
  recognizes titles and comments, `header` whether there is a header, and `headings` its further rows.
- `body` drops the rows and columns that are not data, and records each as `SkippedRows`. It asks `totals` and
  `footer`. A row that has an ordinary interpretation as data is never dropped.
- `numbered_lines` serves the formats that have one record per line and no columns.
"""
