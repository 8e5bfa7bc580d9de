"""Exact search in memory, with one package per item family.

`dense` searches rows of numbers. `strings`, `series` and `sparse` store items of varying length, and share
`ragged`. `composite` searches items whose distance is a weighted sum over parts from the other families.
"""
