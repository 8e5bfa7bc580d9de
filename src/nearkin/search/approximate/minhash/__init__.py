"""Approximate search under the Jaccard distance, by MinHash.

Under a random hash function, two sets have the same minimum with a probability equal to their Jaccard
similarity. A set's signature holds one byte of its minimum under each of 128 hash functions (`signatures`).
Sets whose signatures agree at a few given positions are candidates (`forest`), and candidates are measured
exactly. `builder` and `index` connect this to the calibration of approximate search.
"""
