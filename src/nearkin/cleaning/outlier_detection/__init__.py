"""Outlier detection. `density` scores points in an index; `model` encodes a table and flags its rows."""
