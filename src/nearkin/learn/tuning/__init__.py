"""Tuning and calibration of the vote, on training rows that are queried as if they were new.

out_of_fold.py   the neighbors of held-out rows, under an encoder that never saw their targets
grid_search.py   k, the kernel, its bandwidth and the shrinkage, all scored from that one search
calibration.py   conformal intervals, label sets and the far flag, from the same neighbors
forward.py       both again for `time_column`, on later rows from fits on earlier rows
lead_time.py     for how long after the last row a date helps, from held-out rows with earlier dates
bounds.py        the range that a numeric target can take
tuner.py         Tuner: runs these steps for the fit, for late calibration and for out-of-fold prediction
"""
