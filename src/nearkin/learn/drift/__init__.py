"""Compare new rows with a model's training rows.

two_sample.py   the tests of one column
joint.py        the test of whole rows, by their nearest-neighbor distances
detection.py    runs them, corrects for their number, and ranks the columns
"""
