"""Every near-duplicate pair by MinHash LSH: hashing, building and searching together."""

from functools import partial
from zlib import crc32

import numpy as np

import nearkin as nk
from benchmarks.harness import Case, WithSetup
from benchmarks.strings_data import load_glosses, make_dna, make_typos

RADIUS, RECALL = 0.3, 0.95
BAND_COUNT, BAND_SIZE = (
    8,
    3,
)  # The fewest hashes that find 95% of the pairs at the radius, with few false ones.
GRAM_LENGTH = 12


def make_shingles():
    """Return the three-word shingles of 20,000 paragraphs, of which half are edited copies."""
    glosses = load_glosses()
    originals = [" ".join(glosses[start : start + 10]) for start in range(0, 100_000, 10)]
    word_lists = (text.split() for text in originals + make_typos(originals, 10_000, max_edits=10))
    sets = [{" ".join(words[start : start + 3]) for start in range(len(words) - 2)} for words in word_lists]
    return sets, "jaccard"


def make_strands():
    originals = make_dna(2500, 1000)
    mutants = make_typos(originals, 2500, max_edits=20, alphabet="ACGT")
    return originals + mutants, f"spectrum:p={GRAM_LENGTH},distance=jaccard"


def search_nearkin(items, metric):
    index = nk.Index(items, metric, method="lsh", recall=RECALL)
    rows = index.within(radius=RADIUS)[1]
    assert index.method_ == "lsh"
    return rows


def split_into_grams(text):
    return [text[start : start + GRAM_LENGTH] for start in range(len(text) - GRAM_LENGTH + 1)]


def set_up_datasketch(hash_options, index_options, items, _):
    """Its candidates are not verified by their true distances."""
    from datasketch import MinHash, MinHashLSH

    def search(get_members):
        signatures = MinHash.bulk(get_members(), **hash_options)
        index = MinHashLSH(**index_options)
        for row, signature in enumerate(signatures):
            index.insert(row, signature, check_duplication=False)
        return [index.query(signature) for signature in signatures]

    if isinstance(items[0], str):
        texts = [item.encode() for item in items]
        return partial(search, lambda: map(split_into_grams, texts))
    sets = [{member.encode() for member in item} for item in items]
    return partial(search, lambda: sets)


def check_recall(actual, reference, items, metric):
    expected = nk.Index(items, metric).within(radius=RADIUS)[1]
    pair_count = sum(map(len, expected))
    hit_count, reference_hit_count = (
        sum(map(len, map(np.intersect1d, expected, rows))) for rows in (actual, reference)
    )
    assert sum(map(len, actual)) == hit_count, "a row is beyond the radius"
    assert hit_count / pair_count >= RECALL
    return f"recall {reference_hit_count / pair_count:.3f} (nearkin {hit_count / pair_count:.3f})"


TUNED_HASHING = {"num_perm": BAND_COUNT * BAND_SIZE, "hashfunc": crc32}
TUNED_INDEX = {"num_perm": BAND_COUNT * BAND_SIZE, "params": (BAND_COUNT, BAND_SIZE)}
PEERS = {
    "datasketch, tuned": WithSetup(partial(set_up_datasketch, TUNED_HASHING, TUNED_INDEX)),
    "datasketch's defaults": WithSetup(partial(set_up_datasketch, {}, {"threshold": 1 - RADIUS})),
}
CASES = [
    Case(
        f"MinHash, {name}, Jaccard within {RADIUS}",
        make_data,
        search_nearkin,
        PEERS,
        check_recall,
        10,
        rounds=1,
    )
    for name, make_data in [
        ("20,000 sets of shingles", make_shingles),
        (f"{GRAM_LENGTH}-grams of 5,000 strands of 1,000 bases", make_strands),
    ]
]
