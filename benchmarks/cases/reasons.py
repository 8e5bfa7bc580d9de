"""Contributions and filtered predictions, against a plain prediction by the same model."""

from functools import cache, partial

import numpy as np

from benchmarks.accuracy import fit_nearkin
from benchmarks.cases.learning import split_public_table
from benchmarks.harness import Case

TABLES = ("california_housing", "diamonds")
ROW_COUNT, ALLOWED_FRACTION = 8000, 0.01


@cache
def fit_model(name: str):
    X, y, is_classification, queries, _ = split_public_table(name, ROW_COUNT)
    return (
        fit_nearkin(X, y, is_classification),
        queries,
        np.random.default_rng(0).random(len(X)) < ALLOWED_FRACTION,
    )


def check_sums(contributions, predictions, *_):
    np.testing.assert_allclose(contributions.sum_horizontal(), predictions, rtol=1e-9, atol=1e-9)


def check_filter(predictions, _, model, queries, mask):
    lines = model.explain(queries[:50], None, where=mask)
    assert mask[lines["row"].drop_nulls()].all()
    np.testing.assert_allclose(
        np.bincount(lines["query"], lines["weight"] * lines["value"]), predictions[:50]
    )


PEERS = {"predict": lambda model, queries, _: model.predict(queries)}
CASES = [
    case
    for name in TABLES
    for case in (
        Case(
            f"contributions, {name}",
            partial(fit_model, name),
            lambda model, queries, _: model.predict_contributions(queries),
            PEERS,
            check_sums,
            target=0.2,
        ),
        Case(
            f"predict from {ALLOWED_FRACTION:.0%} of the rows, {name}",
            partial(fit_model, name),
            lambda model, queries, mask: model.predict(queries, where=mask),
            PEERS,
            check_filter,
            target=1,
        ),
    )
]
