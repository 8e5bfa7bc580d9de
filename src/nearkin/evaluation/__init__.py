"""Unbiased scores for a table and its target.

`cross_validation.evaluate` splits the rows, runs the whole fit on each training part, tuning included, and
predicts the rest. `result.Evaluation` pools the folds into scores, a baseline and tables.
"""
