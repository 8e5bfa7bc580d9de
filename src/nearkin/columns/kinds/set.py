"""Sets, such as baskets and tags. A missing value is the empty set."""

from collections.abc import Iterator

import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.features.base import FeatureBudget, FittedFeatures, TermBlocks
from nearkin.columns.kinds.base import KindOptions
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind
from nearkin.columns.list_evidence import ListType, detect_list_type
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.parsing.lists import detect_separator, flatten_lists
lazy from nearkin.columns.features.terms import fit_term_features
lazy from nearkin.distances import Metric
lazy from nearkin.distances.bag_metric import is_bag_distance
lazy from nearkin.distances.sparse import SetMetric


class SetKind(StructuredKind):
    name = "set"
    expected_cells = "lists, or text such as 'milk;bread'"
    is_token_set = True
    has_sparse_features = True
    supports_shingling = True
    cell_view = "words"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        return detect_list_type(column, ListType.SET)

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        return {"separator": detect_separator(column.distinct_sample)}

    def normalize_values(self, values: pl.Series, separator: str = ",", **_: object) -> pl.Series:
        token = pl.element().str.normalize("NFKC").str.replace_all(r"\s+", " ").str.strip_chars()
        is_word = token.str.contains(r"^\D{3,}$")  # In a code, case may be significant.
        folded_token = pl.when(is_word).then(token.str.to_lowercase()).otherwise(token)
        tokens = self.convert_to_tokens(values, separator)
        spellings = flatten_lists(tokens).unique()
        folded_spellings = spellings.implode().list.eval(folded_token).explode()
        if spellings.is_empty() or spellings.equals(folded_spellings):
            return tokens
        return tokens.list.eval(pl.element().replace(spellings, folded_spellings))

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        yield MetricCandidate("Jaccard", SetMetric("jaccard"))
        yield MetricCandidate("cosine on sets", SetMetric("cosine"))

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        yield fit_term_features(self, values, budget, uses_tfidf=False)

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks:
        return [[SetMetric("cosine").extract_bags(values, f"column {values.name!r}")]]

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        return MetricCandidate(metric.name, SetMetric(metric.name)) if is_bag_distance(metric.name) else None
