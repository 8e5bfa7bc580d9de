import numpy as np
import pytest


@pytest.fixture(scope="module")
def table():
    """400 rows in which `kg`, `change` and `risk` are associated, and so are `tree` and `leaf`."""
    rng, row_count = np.random.default_rng(0), 400
    kg = rng.lognormal(size=row_count)
    tree_codes = rng.integers(0, 4, row_count)
    return {
        "kg": kg,
        "change": -3 * kg + rng.normal(size=row_count),
        "risk": np.array(["low", "medium", "high"])[np.searchsorted([0.7, 1.5], kg)],
        "tree": np.array(["oak", "elm", "ash", "fir"])[tree_codes],
        "leaf": np.where((tree_codes < 3) ^ (rng.random(row_count) < 0.02), "broad", "needle"),
        "plot": rng.integers(0, 100, row_count).astype(str).astype(object) + "p?",
        "noise": rng.random(row_count),
    }
