"""Describe a table before a fit.

`table_profile.profile` collects four independent analyses: `statistics` of each column, `associations`
between pairs of columns, `leakage` of the target, and `nearness` diagnostics of the distances between rows.
Every fit also runs the leakage check, so this package imports nothing by itself.
"""
