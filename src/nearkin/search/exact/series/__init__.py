"""Exact search of series under dynamic time warping.

A query's envelope gives a lower bound on its distance to every item (`lb_keogh`). `scan` measures the items
in the order of those bounds, one in each SIMD lane, and fills only the cells of the cost matrix that can
still lead to a neighbor (`dtw`).
"""
