"""Names and single words. A missing value is the empty string."""

from collections.abc import Iterator

import polars as pl

from nearkin.columns.evidence import MAX_FEW_CATEGORIES, ColumnEvidence, compute_mean
from nearkin.columns.kinds.structured import MetricCandidate
from nearkin.columns.kinds.text import TextKind
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.name_hints import ends_with_keyword
lazy from nearkin.distances.strings import Levenshtein
lazy from nearkin.distances.tfidf import TfIdf


class StringKind(TextKind):
    name = "string"
    is_natural_language = False
    is_short_string = True
    has_sparse_features = False
    cell_view = "characters"
    primary_metric = "levenshtein"
    secondary_metrics = ("spectrum", "tfidf")
    adaptable_metrics = (*TextKind.adaptable_metrics, "hamming", "mismatches")

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if not column.is_varied_text or column.distinct_count <= column.present_count / 2:
            return None
        has_many_values = (
            column.distinct_count > MAX_FEW_CATEGORIES or column.distinct_count == column.present_count > 3
        )
        if column.is_only_feature and (has_many_values or ends_with_keyword(column.name, "string word line")):
            return "names or words, and there is nothing else to measure"
        return None

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        yield MetricCandidate("Levenshtein", Levenshtein())
        yield MetricCandidate("cosine on the TF-IDF of character pairs", TfIdf("characters", size=2))
        yield MetricCandidate("cosine on the TF-IDF of character trigrams", TfIdf("characters"))

    def get_max_trial_rows(self, values: pl.Series) -> int:
        return get_max_levenshtein_rows(values.str.len_chars())


def get_max_levenshtein_rows(lengths: pl.Series) -> int:
    """Return the size of a trial under Levenshtein, whose cost is quadratic in the length."""
    return int(min(4000, max(60, 2e5 / (1 + compute_mean(lengths)))))
