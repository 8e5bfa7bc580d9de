"""A scan for distances on zeros and ones, in which one instruction processes a bit of many rows.

`planes` stores each column as a vector of bits, `counters` adds such vectors, and `scan` is the search.
"""
