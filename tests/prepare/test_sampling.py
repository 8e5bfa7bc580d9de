"""Each sampler's inclusion frequencies, against the exact probabilities."""

import datetime
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.prepare import sample

TRIAL_COUNT = 300
WEIGHTS = [1, 2, 0, 8, 4, 1]
TABLE = pl.DataFrame(
    {
        "row": range(6),
        "weight": WEIGHTS,
        "tree": ["oak", "Oak ", "oak", "oak", "elm", None],
        "day": [datetime.date(2024, 1, day) for day in (9, 1, 5, 3, 7, 9)],
    }
)


def compute_inclusion_probabilities(weights, size):
    """Enumerate the sequences of `size` draws, each in proportion to the remaining `weights`."""
    weights, probabilities = np.array(weights, float), np.zeros(len(weights))
    for order in map(list, permutations(range(len(weights)), size)):
        remaining_weights = weights.sum() - np.cumsum(weights[order]) + weights[order]
        probabilities[order] += np.prod(weights[order] / remaining_weights)
    return probabilities


@pytest.mark.parametrize(
    ("is_streamed", "options", "expected"),
    [
        (False, {}, [0.5] * 6),
        (True, {}, [0.5] * 6),
        (True, {"by": "tree"}, [0.5] * 6),
        (False, {"by": "tree", "balanced": True}, [0.25] * 4 + [1, 1]),
        (True, {"weight": "weight"}, compute_inclusion_probabilities(WEIGHTS, 3)),
        (True, {"half_life": 1}, compute_inclusion_probabilities(2.0 ** np.arange(6), 3)),
        (False, {"half_life": 2, "time": "day"}, compute_inclusion_probabilities([16, 1, 4, 2, 8, 16], 3)),
    ],
    ids=["uniform", "reservoir", "stratified", "balanced", "weighted", "recent rows", "recent dates"],
)
def test_sample_inclusion_frequencies_match_probabilities(is_streamed, options, expected):
    counts, expected = np.zeros(6), np.array(expected).clip(0, 1)
    for seed in range(TRIAL_COUNT):
        rows = sample(TABLE.iter_slices(4) if is_streamed else TABLE, 3, random_state=seed, **options)["row"]
        assert len(rows) == 3 and (rows.diff().drop_nulls() > 0).all()
        counts[rows] += 1
    standard_errors = np.sqrt(expected * (1 - expected) / TRIAL_COUNT)
    assert (np.abs(counts / TRIAL_COUNT - expected) <= 3.5 * standard_errors).all()


def test_sample_by_strata_meets_quotas_for_any_batch_size():
    table = pl.DataFrame({"row": range(10_000), "tree": ["oak"] * 9000 + ["elm"] * 970 + ["ash"] * 30})
    stratified = sample(table, 1000, by="tree")
    assert dict(stratified["tree"].value_counts().rows()) == {"oak": 900, "elm": 97, "ash": 3}
    assert sample(table.iter_slices(333), 1000, by="tree").equals(stratified)
    balanced = sample(table, 0.023, by="tree", balanced=True)
    assert dict(balanced["tree"].value_counts().rows()) == {"oak": 100, "elm": 100, "ash": 30}


def test_sample_with_short_half_life_does_not_overflow():
    assert sample(pl.DataFrame({"row": range(100_000)}), 5, half_life=0.01)["row"].min() == 99_995


def test_sample_larger_than_input_returns_all_rows_typed(tmp_path, caplog):
    TABLE.write_csv(tmp_path / "table.csv")
    assert sample(tmp_path / "table.csv", 10).equals(nk.read(tmp_path / "table.csv"))
    assert "only 6 can be drawn" in caplog.text
    assert sample(TABLE[:0], 3, by="tree").equals(TABLE[:0])


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (0, {}, "size of a sample"),
        (2.5, {}, "size of a sample"),
        (2, {"balanced": True}, "needs groups"),
        (2, {"time": "day"}, "half-life"),
        (2, {"weight": "tree"}, "not numbers"),
        (2, {"weight": "debt"}, "Row 1 has a weight of -1"),
    ],
)
def test_sample_with_invalid_options_raises(size, options, message):
    with pytest.raises(nk.InputError, match=message):
        sample(TABLE.with_columns(debt=-pl.col("row")), size, **options)
