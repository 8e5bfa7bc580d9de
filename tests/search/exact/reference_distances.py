"""Textbook definitions of the distances between ragged items. Nothing here comes from nearkin."""

import math
from collections import Counter
from itertools import zip_longest

import numpy as np


def count_mismatches(a, b):
    return sum(x != y for x, y in zip_longest(a, b))


def compute_hamming(a, b):
    return count_mismatches(a, b) / max(len(a), len(b), 1)


def compute_dtw(a, b, window=None):
    a, b = (np.reshape(series, (len(series), -1)) for series in (a, b))
    costs = ((a[:, None] - b) ** 2).sum(axis=2).tolist()
    band = math.inf if window is None else max(window, abs(len(a) - len(b)))
    previous_row = [0] + [math.inf] * len(b)
    for i in range(len(a)):
        row = [math.inf]
        for j in range(len(b)):
            predecessor = min(previous_row[j], previous_row[j + 1], row[j])
            row.append(costs[i][j] + predecessor if abs(i - j) <= band else math.inf)
        previous_row = row
    return math.sqrt(previous_row[-1])


def count_ngrams(sequence, n):
    return Counter(tuple(sequence[start : start + n]) for start in range(len(sequence) - n + 1))


def make_count_matrix(counters):
    """Return a dense matrix with a row for each counter and a column for each term."""
    terms = list({term: None for counter in counters for term in counter}) or [0]
    return np.array([[counter[term] for term in terms] for counter in counters], float)


def compute_distance_matrix(queries, items, compute_distance):
    return np.array([[compute_distance(query, item) for item in items] for query in queries], float)
