"""Levenshtein search: building and searching together."""

import numpy as np

from benchmarks.checks import expect_peer_distances
from benchmarks.contenders import use_nearkin
from benchmarks.environment import get_thread_count
from benchmarks.harness import Case
from benchmarks.strings_data import load_words, make_dna, make_typos

K = 5


def search_rapidfuzz(items, queries):
    from rapidfuzz import process
    from rapidfuzz.distance import Levenshtein

    matcher = process.Matcher(items, scorer=Levenshtein.distance)
    return matcher.topk(queries, k=K, workers=get_thread_count()).scores


def make_word_typos():
    words = load_words()
    return words, make_typos(words, 2000, max_edits=2)


def make_names():
    """Return runs of capitalized words, of 26 to 34 characters."""
    words = [word for word in load_words() if word.istitle() and word.isalpha()]
    rng = np.random.default_rng(0)
    word_indices, lengths = rng.integers(len(words), size=(50_000, 6)), rng.integers(26, 35, 50_000)
    names = [
        " ".join(words[index] for index in row)[:length]
        for row, length in zip(word_indices, lengths, strict=True)
    ]
    return names, make_typos(names, 1000, max_edits=4)


def make_random_dna():
    return make_dna(2000, 1000), make_dna(50, 1000, seed=1)


def make_related_dna():
    """Return families of about twenty, as in a collection of one gene from many species."""
    mutants = make_typos(make_dna(100, 1000), 2050, max_edits=60, alphabet="ACGT")
    return mutants[:2000], mutants[2000:]


CASES = [
    Case(
        f"{name}, k={K}",
        make_data,
        use_nearkin(K, "levenshtein"),
        {"RapidFuzz": search_rapidfuzz},
        expect_peer_distances(),
        target,
        rounds=2,
    )
    for name, make_data, target in [
        ("2,000 typos among 348,454 words", make_word_typos, 4),
        ("1,000 among 50,000 names of 30 characters", make_names, 2),
        ("50 among 2,000 random strands of 1,000 bases", make_random_dna, 2),
        ("50 among 2,000 related strands of 1,000 bases", make_related_dna, 2),
    ]
]
