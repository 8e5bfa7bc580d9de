"""Two-sample tests of one column. Each takes the training values first, and says what it found."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import stats

from nearkin.columns.categories import UNSEEN_CODE
from nearkin.formatting import quote_value

MIN_EXPECTED_COUNT = 5  # below which the chi-squared approximation fails


class Finding(NamedTuple):
    statistic: float  # an effect size from 0 to 1: the fraction of the rows that would have to change
    p_value: float
    change: str


def compare_rates(old_mask: np.ndarray, new_mask: np.ndarray, description: str) -> Iterator[Finding]:
    """Fisher's exact test. A mask that is the same in all rows needs none."""
    counts = [[mask.sum(), len(mask) - mask.sum()] for mask in (old_mask, new_mask)]
    if np.all(np.sum(counts, axis=0)) and len(old_mask) and len(new_mask):
        old_rate, new_rate = old_mask.mean(), new_mask.mean()
        change = _describe_rates(description, old_rate, new_rate)
        yield Finding(abs(new_rate - old_rate), stats.fisher_exact(counts).pvalue, change)


def compare_numbers(
    old: np.ndarray, new: np.ndarray, format_value: Callable[[float], str], prefix: str = ""
) -> Iterator[Finding]:
    """Kolmogorov and Smirnov's test, and a rank test of the spread, to which the first is nearly blind."""
    if not (len(old) and len(new)):
        return
    old_summary, new_summary = (_summarize_numbers(values, format_value) for values in (old, new))
    change, result = f"{prefix}{new_summary}, against {old_summary}", stats.ks_2samp(old, new, method="asymp")
    yield Finding(result.statistic, np.nan_to_num(result.pvalue, nan=1), change)
    center = np.median(np.concatenate([old, new]))
    p_value = stats.mannwhitneyu(np.abs(old - center), np.abs(new - center)).pvalue
    yield Finding(result.statistic, np.nan_to_num(p_value, nan=1), change)


def compare_categories(old: np.ndarray, new: np.ndarray, levels: Sequence[str]) -> Iterator[Finding]:
    """A chi-squared test of the frequent categories' codes, and a test of the rate of unseen ones."""
    if not (len(old) and len(new)):
        return
    counts = np.stack([np.bincount(codes - UNSEEN_CODE, minlength=len(levels) + 1) for codes in (old, new)])
    # A category with one training row would be unseen if that row were new (Good and Turing).
    is_singleton = counts[0, old - UNSEEN_CODE] == 1
    if (is_unseen := counts[0, new - UNSEEN_CODE] == 0).mean() > is_singleton.mean():
        yield from compare_rates(is_singleton, is_unseen, "an unseen category")
    is_frequent = counts.sum(axis=0) * min(len(old), len(new)) / counts.sum() >= MIN_EXPECTED_COUNT
    is_frequent[0] = False  # The unseen categories are many rare ones.
    gaps = counts[1] / len(new) - counts[0] / len(old)
    table = np.column_stack([counts[:, is_frequent], counts[:, ~is_frequent].sum(axis=1)])
    if table[:, -1].sum() * min(len(old), len(new)) / counts.sum() < MIN_EXPECTED_COUNT:
        table = table[:, :-1]
    if table.shape[1] < 2:  # One category dominates, or there are few rows.
        mode = int(counts[0, 1:].argmax())
        yield from compare_rates(old == mode, new == mode, quote_value(levels[mode]))
        return
    code = int(np.abs(gaps[1:]).argmax())
    change = _describe_rates(quote_value(levels[code]), np.mean(old == code), np.mean(new == code))
    yield Finding(np.abs(gaps).sum() / 2, stats.chi2_contingency(table).pvalue, change)


def _describe_rates(description: str, old_rate: float, new_rate: float) -> str:
    return f"{description} in {new_rate:.1%} of rows, against {old_rate:.1%}"


def _summarize_numbers(values: np.ndarray, format_value: Callable[[float], str]) -> str:
    if values.min() == values.max():
        return f"always {format_value(values[0])}"
    low, median, high = map(format_value, np.quantile(values, [0.1, 0.5, 0.9], method="nearest"))
    return f"median {median} (80% within {low} to {high})"
