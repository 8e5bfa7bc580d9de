"""Column lookup by name, tolerant of case and word separators."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl

from nearkin.data.parsing.notation import fold_text
from nearkin.errors import InputError
from nearkin.formatting import format_list


def match_columns(names: Iterable[str], requested_names: Iterable[str]) -> dict[str, str]:
    """Map each requested name to an equal name, or else to the only unmatched one that normalizes alike."""
    available, requested_names = set(names), list(requested_names)
    matches = {name: name for name in requested_names if name in available}
    if len(matches) < len(requested_names):
        unmatched: dict[str, list[str]] = {}
        for name in available - matches.keys():
            unmatched.setdefault(_normalize_name(name), []).append(name)
        for name in requested_names:
            if name not in matches and len(unmatched.get(_normalize_name(name), ())) == 1:
                matches[name] = unmatched.pop(_normalize_name(name))[0]
    return matches


def find_column(names: Sequence[str], reference: str) -> str:
    """Resolve `reference`, which is a name, "first", "last" or a zero-based index, to one of `names`.

    >>> find_column(["Age", "Sex"], "age"), find_column(["Age", "Sex"], "last")
    ('Age', 'Sex')
    """
    if matches := match_columns(names, [reference]):
        return matches[reference]
    index = {"first": "0", "last": "-1"}.get(reference, reference)
    if re.fullmatch(r"-?[0-9]{1,6}", index) and -len(names) <= int(index) < len(names):
        return names[int(index)]
    if similar_names := difflib.get_close_matches(reference, names, n=3):
        advice = f"Did you mean {format_list(similar_names, 'or')}?"
    else:
        advice = f"The columns are {format_list(names, max_count=20)}."
    raise InputError(f"There is no column {reference!r}. {advice}")


def rename_series(values: pl.Series, name: str) -> pl.Series:
    """Name `values` for messages. A space is appended to "*" or "^x$", which Polars treats as patterns."""
    return values.alias(name + " " * (name == "*" or name.endswith("$")))


@lru_cache(maxsize=4096)
def _normalize_name(name: str) -> str:
    """Fold case, and treat a dot (as R writes) or an underscore between words as a space."""
    return fold_text(re.sub(r"(?<=\w)[._](?=\w)", " ", name))
