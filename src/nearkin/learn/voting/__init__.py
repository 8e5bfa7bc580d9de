"""The weighted vote of a query's neighbors.

    index.py   VotingIndex: the embedded training rows with their targets, in a search index
    ties.py    search_with_ties: the k nearest points, plus all that tie with the k-th
    radius.py  iter_radius_neighbors: all points within a radius
    rule.py    VotingRule.count_votes: kernel weights, shrinkage toward the prior, and tie-breaking

Counting is separate from searching, so prediction, tuning and imputation share one implementation.
"""
