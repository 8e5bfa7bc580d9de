"""Plan the rounds in which a top-k search learns its distance bounds.

The rows are shuffled, so a prefix of them is a random sample. If it is expected to hold `e` of a query's k
nearest rows, then its neighbor of a rank well above `e` is almost surely beyond the k-th, and can be the
bound for the next, longer prefix. The rare query that ends with too few rows, or overflows its candidate
buffer, is retried with a larger safety factor. So randomness affects only the running time, never the result.
"""

from math import ceil, log, sqrt
from typing import NamedTuple

FIRST_PREFIX_LENGTH = 128  # later prefixes are multiples of this, so that they consist of whole tiles
MAX_GROWTH_FACTOR = 16


class Round(NamedTuple):
    prefix_length: int
    capacity: int  # of each query's candidate buffer
    bound_rank: int  # of the neighbor that becomes the next bound, counted from 1


def plan_rounds(row_count: int, k: int, safety_factor: int) -> list[Round]:
    """With a `safety_factor` of 1, about one query in a million fails. With a large enough one, none can."""
    ratio = row_count / FIRST_PREFIX_LENGTH
    step_count = max(0, ceil(log(ratio, MAX_GROWTH_FACTOR)))
    prefix_lengths = [FIRST_PREFIX_LENGTH * round(ratio ** (step / step_count)) for step in range(step_count)]
    rounds: list[Round] = []
    for length in [*prefix_lengths, row_count]:
        expected_count = k * length / row_count
        bound_rank = min(k, safety_factor * ceil(expected_count + 4.5 * sqrt(expected_count) + 3))
        capacity = length
        if rounds:
            growth, previous_rank = length / rounds[-1].prefix_length, rounds[-1].bound_rank
            capacity = min(
                length, safety_factor * ceil(growth * (previous_rank + 6 * sqrt(previous_rank) + 6))
            )
        rounds.append(Round(length, capacity, bound_rank))
    return rounds
