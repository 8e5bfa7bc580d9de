"""Documents in a natural language. A missing value is the empty text."""

from collections.abc import Iterator
from typing import ClassVar

import polars as pl

from nearkin.columns.evidence import MAX_FEW_CATEGORIES, ColumnEvidence, compute_mean, sample_distinct_values
from nearkin.columns.features.base import FeatureBudget, FittedFeatures, TermBlocks
from nearkin.columns.kinds.base import CellView
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.name_hints import ends_with_keyword
lazy from nearkin.columns.features.terms import fit_term_features
lazy from nearkin.distances import Metric, resolve_metric
lazy from nearkin.distances.tfidf import TfIdf, normalize_texts, tokenize_characters, tokenize_words
lazy from nearkin.distances.token_hashing import hash_ngrams

_MIN_SENTENCE_WORDS = 5
_MAX_CHARACTER_NGRAM_LENGTH = 500  # In longer texts they cost much and add little to the words.
_TEXT_KEYWORDS = (
    "text title description comment review message summary note body content abstract headline tweet"
)
_UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"


class TextKind(StructuredKind):
    name = "text"
    expected_cells = "text"
    is_natural_language = True
    has_characters = True
    has_sparse_features = True
    supports_shingling = True
    cell_view: ClassVar[CellView] = "words"
    primary_metric = "tfidf"
    secondary_metrics = ("levenshtein", "spectrum")
    adaptable_metrics: ClassVar[tuple[str, ...]] = ("cosine", "jaccard", "tfidf", "spectrum", "levenshtein")

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if not column.is_varied_text:
            return None
        distinct_count, row_count = column.distinct_count, column.present_count
        if distinct_count <= max(2, min(row_count / 2, 5 * MAX_FEW_CATEGORIES)):
            return None
        if ends_with_keyword(column.name, "address street url email path") and not column.is_only_feature:
            return None
        sample = column.distinct_sample.alias("")
        word_count = compute_mean(
            sample.str.count_matches(r"\S*\w\S*") + sample.str.count_matches(_UNSPACED_SCRIPTS) / 2
        )
        if word_count >= _MIN_SENTENCE_WORDS and (distinct_count > row_count / 10 or column.is_only_feature):
            return "free text, several words long"
        if (
            word_count >= 2
            and distinct_count > row_count / 2
            and ends_with_keyword(column.name, _TEXT_KEYWORDS)
        ):
            return "free text, by its name and its many different values"
        if word_count >= 3 and distinct_count > MAX_FEW_CATEGORIES and column.is_only_feature:
            return "phrases, and there is nothing else to measure"
        return None

    def normalize_values(self, values: pl.Series, **_: object) -> pl.Series:
        return self.convert_to_text(values)

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        words = MetricCandidate("cosine on the TF-IDF of words", TfIdf("words"))
        trigrams = MetricCandidate("cosine on the TF-IDF of character trigrams", TfIdf("characters"))
        yield from (words, trigrams) if _has_word_spacing(values) else (trigrams, words)

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        if not _has_word_spacing(values):
            min_size, max_size = 1, 3
        elif compute_mean(values.str.len_chars()) > _MAX_CHARACTER_NGRAM_LENGTH:
            min_size, max_size = 1, 0
        else:
            min_size, max_size = (3, 4) if self.is_natural_language else (2, 4)
        options = {"min_characters": min_size, "max_characters": max_size}
        yield fit_term_features(self, values, budget, options, uses_tfidf=True)

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks:
        """Return words with their pairs, and character n-grams."""
        texts = normalize_texts(values.to_list())
        words, characters = tokenize_words(texts), tokenize_characters(texts)
        sizes = range(term_options["min_characters"], term_options["max_characters"] + 1)
        return [[words, hash_ngrams(words, 2)], [hash_ngrams(characters, size) for size in sizes]]

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        if metric.name not in self.adaptable_metrics:
            return None
        return MetricCandidate(metric.name, resolve_metric(metric, values))

    def get_max_trial_rows(self, values: pl.Series) -> int:
        return int(min(6000, max(500, 2e6 / (1 + compute_mean(values.str.len_bytes())))))


def _has_word_spacing(values: pl.Series) -> bool:
    sample = sample_distinct_values(values)
    return (
        compute_mean(sample.str.count_matches(_UNSPACED_SCRIPTS)) <= compute_mean(sample.str.len_chars()) / 4
    )
