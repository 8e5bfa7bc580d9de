"""Restrict which stored rows a query may have as neighbors: `where`, `match_columns` and `exclude_self`.

`options` holds what the caller asked for, and `stored` resolves that against the stored rows to a
`selection`. `voting` searches exactly within a selection, and `calibration` widens the intervals for what it
costs.
"""
