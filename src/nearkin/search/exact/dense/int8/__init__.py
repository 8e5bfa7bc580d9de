"""A scan that bounds every distance from 8-bit codes, and measures only the rows that it cannot rule out.

`quantizers` encode rows and queries, with the error bounds from `rounding`. `panels` holds the codes in the
layout of a tile, and `scan` runs the filter.
"""
