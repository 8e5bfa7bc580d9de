"""Tell lookalikes, such as relatives or the volumes of a series, from copies with errors.

Errors strike a copy's fields independently. So the number of copies with several unrelated fields follows
from the numbers with none and with one, and any more such pairs are different entities.
"""

from collections.abc import Callable

import numpy as np

from nearkin.cleaning.linkage.fields import CoordinateField, Field, TextField
from nearkin.data.name_hints import ends_with_keyword, split_name, suggests_identifier
from nearkin.formatting import format_count, format_list
from nearkin.log import log_warning

MAX_WORD_SIMILARITY, MAX_CODE_SIMILARITY = 0.4, 0.6  # of unrelated values. Dates share digits by chance.
MAX_COORDINATE_SIMILARITY = 0.4
MAX_ERROR_RATE = 5  # fields per copy
TOLERANCE_FACTOR, TOLERANCE_FRACTION = 3, 0.02  # Some copies are worse than others.
PENALTY_STEP, MAX_PENALTY = 2, 60
CHANCE_SIMILARITY_RATE = 0.05
MIN_REPORTED_FRACTION = 0.2
GLOBAL_KEY_KEYWORDS = "isbn issn ssn ean upc gtin doi vin iban"  # One entity has the same in every source.
_PERSONAL_WORDS = {"first", "given", "forename", "firstname", "last", "surname", "lastname"}
_BOOKKEEPING_WORDS = {
    "created",
    "updated",
    "modified",
    "timestamp",
    "source",
    "url",
    "note",
    "notes",
    "comment",
}

type InferProbabilities = Callable[[np.ndarray], np.ndarray]  # from a change to each pair's log-odds


def compute_conflict_penalties(
    similarities: np.ndarray,
    fields: list[Field],
    infer_probabilities: InferProbabilities,
    copy_count: int = 0,
) -> np.ndarray:
    """Return the change to each pair's log-odds. `copy_count` exact copies are not among the pairs."""
    weights = np.array([_get_conflict_weight(field) for field in fields], np.uint8)
    are_words = [isinstance(field, TextField) and field.has_words for field in fields]
    limits = np.where(are_words, MAX_WORD_SIMILARITY, MAX_CODE_SIMILARITY)
    if weights.sum() <= 1:  # With nothing but a name, equal names in distant places are branches of a chain.
        are_coordinates = np.array([isinstance(field, CoordinateField) for field in fields], bool)
        weights[are_coordinates], limits[are_coordinates] = 2, MAX_COORDINATE_SIMILARITY
    is_conflict, penalties = similarities < limits, np.zeros(len(similarities), np.float32)
    counts = np.minimum(is_conflict @ weights, 2)
    probabilities = first_probabilities = infer_probabilities(penalties)
    for _ in range(MAX_PENALTY // PENALTY_STEP):
        clean_count, single_count, multiple_count = np.bincount(counts, probabilities, 3)
        clean_count += copy_count + 1
        rate = min(MAX_ERROR_RATE, single_count / clean_count)  # of a Poisson distribution
        expected_count = min(clean_count * (np.expm1(rate) - rate), single_count)
        if multiple_count <= TOLERANCE_FACTOR * expected_count + TOLERANCE_FRACTION * clean_count + 0.4:
            break
        # Among many lookalikes, a few have similar values in one of their differing fields by chance.
        includes_single = clean_count < single_count < CHANCE_SIMILARITY_RATE * multiple_count
        penalties[counts >= (1 if includes_single else 2)] -= PENALTY_STEP
        probabilities = infer_probabilities(penalties)
    is_rejected = (first_probabilities > 0.5) & (probabilities <= 0.5) & (counts > 1)
    if is_rejected.sum() > MIN_REPORTED_FRACTION * (first_probabilities > 0.5).sum():
        rates = is_conflict[is_rejected].mean(axis=0) * (weights > 0)
        names = [field.name for field, rate in zip(fields, rates, strict=True) if rate >= rates.max() / 2]
        log_warning(
            f"Did not match {format_count(int(is_rejected.sum()), 'similar pair')} with unrelated values in "
            f"{format_list(names)}. If one entity may differ there, use --drop (in Python, columns=)."
        )
    return penalties


def _get_conflict_weight(field: Field) -> int:
    if not isinstance(field, TextField) or field.is_long:
        return 0
    if ends_with_keyword(field.name, GLOBAL_KEY_KEYWORDS):
        return 2
    words = set(split_name(field.name))
    if suggests_identifier(field.name) or words & _BOOKKEEPING_WORDS:
        return 0
    return int(field.is_identifying or bool(words & _PERSONAL_WORDS))
