"""Duplicate detection.

`detection` is the entry point. `encoding` merges equal rows and chooses a metric for the rest, which for rows
with text is Jaccard on the key sets of `shingling`. `radius` estimates how near a duplicate is, and
`grouping` finds the connected components within that radius.
"""
