"""Exact search of strings and token lists, under the Levenshtein and Hamming distances.

The items are sorted by length into blocks of 64, and lengths and symbol signatures rule most of them out
(`sorted_strings`). Myers's bit-parallel algorithm measures the rest: one pair at a time (`myers`), or a whole
block with one item in each SIMD lane (`blocks`). `scan` combines these into the search.
"""
