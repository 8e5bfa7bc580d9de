"""Exact search of bags of weighted keys: sparse rows, sets, texts, spectra and graphs.

An inverted index lists the items that hold each key (`postings`). A query sums its overlap with them on a
float32 `sketch`, which rules most of them out (`scan`), and the rest are measured in float64
(`pair_distance`). Overlaps of small sets are counted in bytes instead (`small_sets`). `inverted_index`
chooses between the two, and builds what each needs.
"""
