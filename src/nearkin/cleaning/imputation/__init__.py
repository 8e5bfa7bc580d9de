"""Nearest-neighbor imputation.

`model` decides which cells are missing, and how each column is predicted. `donors` imputes a table of scalar
columns with a metric for each column, starting from the estimates of `gaussian`. `nan_euclidean` does so with
one metric for all. `output` writes the imputed values into a copy of the caller's table, in its own types and
notation.
"""
