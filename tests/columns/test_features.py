"""The features of structured kinds, against naive calculations."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from nearkin.columns.features.base import FeatureBudget
from nearkin.columns.features.convolutions import INT32_BLOCK_STEPS
from nearkin.columns.kinds.sequence import SequenceKind
from nearkin.columns.kinds.series import SeriesKind
from nearkin.columns.kinds.set import SetKind
from nearkin.columns.kinds.text import TextKind
from nearkin.data.parsing.lists import group_into_lists

BUDGET = FeatureBudget(max_term_count=10_000, thread_count=1)


def build_series_column(arrays):
    return group_into_lists(pl.Series(np.concatenate(arrays)), np.array(list(map(len, arrays))))


def compute_gram_matrix(features):
    """Unlike the features, it does not depend on the order of the terms."""
    return (features @ features.T).toarray()


def pool_group_naively(steps, groups, group):
    """Return the fractions and the moments of one group of kernels, by `np.correlate`."""
    signal, dilation = steps[:, groups.channels[group]] @ groups.signs[group], groups.dilations[group]
    signal = np.diff(signal) if groups.uses_differences[group] else signal
    if not len(signal):
        return np.zeros((2, groups.thresholds[group].size))
    is_padded = groups.is_padded[group] or len(signal) <= 8 * dilation
    outputs = []
    for taps in groups.taps[group]:
        kernel = np.zeros(8 * dilation + 1)
        kernel[::dilation], kernel[taps * dilation] = -1, 2
        outputs.append(np.correlate(np.pad(signal, 4 * dilation * is_padded), kernel))
    is_above = np.array(outputs)[:, None] > groups.thresholds[group][:, :, None]
    count = is_above.shape[2]
    divisor = max(1, count * (groups.reference_lengths[group] or len(signal)) / len(signal))
    positions = (np.arange(count) - (count - 1) / 2) / count
    return np.stack([is_above.sum(axis=2).ravel(), (is_above @ positions).ravel()]) / divisor


@pytest.mark.parametrize("length", [1, 2, 9, 37, INT32_BLOCK_STEPS + 100])
def test_convolution_features_any_query_length_match_correlation(length):
    rng = np.random.default_rng(0)
    training = build_series_column(
        [rng.normal(5, [1, 30, 2], (size, 3)) for size in rng.integers(20, 60, 12)]
    )
    ((extractor, _, _),) = SeriesKind().fit_features(training, BUDGET)
    query = rng.normal(5, [1, 30, 2], (length, 3))
    features = extractor.extract_features(SeriesKind(), build_series_column([query]), 1)
    actual = (features * extractor.feature_stds).reshape(2, len(extractor.groups.dilations), -1)
    steps = (query - extractor.channel_means) / extractor.channel_stds
    for group in range(0, actual.shape[1], 23):
        expected = pool_group_naively(steps, extractor.groups, group)
        np.testing.assert_allclose(actual[:, group], expected, rtol=1e-3, atol=1e-4 * max(1, length / 40))


def test_convolution_thresholds_split_the_training_outputs_at_uniform_quantiles():
    rng = np.random.default_rng(0)
    column = build_series_column(list(rng.normal(size=(30, 100, 1)).cumsum(axis=1)))
    ((extractor, features, fraction_count),) = SeriesKind().fit_features(column, BUDGET)
    fractions = (features * extractor.feature_stds)[:, :fraction_count].mean(axis=0)
    np.testing.assert_allclose(np.quantile(fractions, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)


def test_text_features_match_scikit_learn():
    texts = ["the cat sat on the cat", "a dog sat", "the dog and the cat", "no pets here"]
    ((_, features, _),) = TextKind().fit_features(pl.Series(texts), BUDGET)
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", sublinear_tf=True).fit_transform(texts)
    characters = TfidfVectorizer(analyzer="char", ngram_range=(3, 4), sublinear_tf=True).fit_transform(
        [f" {text} " for text in texts]
    )
    expected = compute_gram_matrix(words) + compute_gram_matrix(characters)
    np.testing.assert_allclose(compute_gram_matrix(features), expected, atol=1e-6)


def test_sequence_features_of_one_length_count_matches_by_position():
    sequences = ["MKVLA", "MKALA", "LAMKV"]
    _, (_, features, _) = SequenceKind().fit_features(pl.Series(sequences), BUDGET)
    grams = [{(i, text[i : i + size]) for size in (1, 2) for i in range(6 - size)} for text in sequences]
    assert compute_gram_matrix(features).tolist() == [[len(a & b) for b in grams] for a in grams]


def test_term_features_over_budget_keep_the_most_frequent_terms_without_splitting_ties():
    baskets = [["milk", "tea", "jam"], ["milk", "tea", "rye"], ["milk", "oil"], ["milk", "jam"], []]
    ((_, features, _),) = SetKind().fit_features(pl.Series(baskets), BUDGET._replace(max_term_count=4))
    counts = Counter(item for basket in baskets for item in basket)
    assert sorted(features.sum(axis=0)) == sorted(count for count in counts.values() if count > 1)
