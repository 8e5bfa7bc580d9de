"""Words, texts and DNA for the cases."""

import numpy as np

from benchmarks.environment import get_system_path


def load_words():
    return (
        get_system_path("/usr/share/dict/american-english-huge", "wamerican-huge").read_text("utf-8").split()
    )


def load_glosses(with_examples=True):
    """Return the definitions in Princeton University's WordNet, in random order."""
    paths = get_system_path("/usr/share/wordnet", "wordnet-base").glob("data.*")
    lines = (line for path in paths for line in path.read_text("latin-1").splitlines())
    glosses = (line.split(" | ")[1] for line in lines if " | " in line)
    texts = sorted({(gloss if with_examples else gloss.split(";")[0]).strip() for gloss in glosses})
    return [texts[index] for index in np.random.default_rng(0).permutation(len(texts))]


def make_typos(texts, count, max_edits, alphabet="abcdefghijklmnopqrstuvwxyz"):
    """Return `count` random texts, each after 1 to `max_edits` insertions, deletions or substitutions."""
    rng, typos = np.random.default_rng(1), []
    for index in rng.integers(len(texts), size=count):
        text = texts[index]
        for _ in range(rng.integers(1, max_edits + 1)):
            position = rng.integers(max(1, len(text)))
            deleted, inserted = [(0, 1), (1, 0), (1, 1)][rng.integers(3)]
            text = (
                text[:position]
                + inserted * alphabet[rng.integers(len(alphabet))]
                + text[position + deleted :]
            )
        typos.append(text)
    return typos


def make_dna(count, length, seed=0):
    codes = np.random.default_rng(seed).choice(np.frombuffer(b"ACGT", np.uint8), (count, length))
    return [row.tobytes().decode() for row in codes]
