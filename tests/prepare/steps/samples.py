"""Seeded tables that the tests of the steps share."""

import numpy as np
import polars as pl

_rng = np.random.default_rng(0)

NUMBERS = _rng.lognormal(size=(200, 5)) @ _rng.uniform(0.1, 1, (5, 5)) * [1, 10, 100, 0.1, 5]
WORDS = [f"word{number}" for number in range(40)] + ["café", "naïve"]
TEXTS = [" ".join(_rng.choice(WORDS, _rng.integers(5, 12))) for _ in range(60)]
SERIES = _rng.normal(size=(60, 32)).cumsum(axis=1)
MIXED_TABLE = pl.DataFrame(
    {
        "id": range(60),
        "kg": [None, *NUMBERS[:59, 0]],
        "cm": NUMBERS[:60, 1],
        "tree": [*_rng.choice(["oak", "elm", "ash"], 59), None],
        "note": [*TEXTS[:59], None],
        "dna": [None] + ["".join(_rng.choice(list("ACGT"), 30)) for _ in range(59)],
        "pulse": [*SERIES[:59].tolist(), None],
        "latitude": _rng.uniform(-80, 80, 60),
        "longitude": _rng.uniform(-180, 180, 60),
    }
)
