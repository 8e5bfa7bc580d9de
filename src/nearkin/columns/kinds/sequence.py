"""Sequences of symbols: DNA, proteins, and lists of events. A missing value is the empty sequence."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from nearkin.columns.evidence import ColumnEvidence, compute_mean, sample_distinct_values
from nearkin.columns.features.base import FeatureBudget, FittedFeatures, TermBlocks
from nearkin.columns.kinds.base import KindOptions
from nearkin.columns.kinds.string import get_max_levenshtein_rows
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind
from nearkin.columns.list_evidence import ListType, detect_list_type
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.name_hints import ends_with_keyword
from nearkin.data.parsing.lists import detect_separator, flatten_lists
from nearkin.formatting import format_count
from nearkin.log import log_warning
lazy from nearkin.columns.features.terms import fit_term_features
lazy from nearkin.distances import Metric
lazy from nearkin.distances.bag_metric import is_bag_distance
lazy from nearkin.distances.hamming import Mismatches
lazy from nearkin.distances.minkowski import Euclidean
lazy from nearkin.distances.ragged import RaggedArray
lazy from nearkin.distances.spectrum import Spectrum
lazy from nearkin.distances.strings import Levenshtein, to_string_metric
lazy from nearkin.distances.token_hashing import (
    apply_splitmix64,
    encode_sequences,
    hash_ngrams,
    hashes_to_keys,
)

_MAX_LEVENSHTEIN_LENGTH = 3000
_MAX_ALIGNED_LENGTH = 5000
_MIN_POSITION_WEIGHT = 1e-3  # Relative to the largest weight: enough to break ties.
_AMINO_ACIDS = r"^[ACDEFGHIKLMNPQRSTVWYX*-]+$"


class SequenceKind(StructuredKind):
    """A normalized value is a string of letters or, if the options have a separator, a list of tokens."""

    name = "sequence"
    expected_cells = "letters or lists of tokens"
    has_characters = True
    cell_view = "symbols"
    primary_metric = "spectrum"
    secondary_metrics = ("levenshtein", "tfidf")

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if not column.is_varied_text:
            return detect_list_type(column, ListType.SEQUENCE)
        sample = column.distinct_sample.alias("")
        if compute_mean(sample.str.contains(r"^[A-Za-z*.-]+$")) < 0.95:
            if reason := detect_list_type(column, ListType.SEQUENCE):
                return reason
            suggests_tokens = ends_with_keyword(column.name, "sequence seq event call syscall trace")
            has_tokens = suggests_tokens and compute_mean(sample.str.count_matches(r"[^\s|;,]+")) >= 5
            return "tokens, and its name says so" if has_tokens else None
        mean_length = compute_mean(sample.str.len_bytes())
        if mean_length >= 8 and _are_nucleotides(sample):
            return "the letters of DNA or RNA"
        if mean_length >= 4 and ends_with_keyword(column.name, "sequence seq peptide dna rna"):
            return "letters, and its name says so"
        has_enough_letters = mean_length >= 25 or (mean_length >= 8 and len(sample) > 20)
        is_mostly_distinct = column.distinct_count > column.present_count / 2
        if (
            has_enough_letters
            and is_mostly_distinct
            and compute_mean(sample.str.contains(_AMINO_ACIDS)) > 0.95
        ):
            return "the letters of amino acids"
        return None

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        sample = column.distinct_sample.alias("")
        if sample.dtype.is_nested():
            return {"separator": ","}
        sample = sample.cast(pl.String)
        has_tokens = compute_mean(sample.str.contains(r"^\[|[\s|;,]")) > 0.5
        return {"separator": detect_separator(sample)} if has_tokens else {"bases": _are_nucleotides(sample)}

    def normalize_values(
        self, values: pl.Series, separator: str | None = None, bases: bool = False, **_: object
    ) -> pl.Series:
        if separator is not None:
            return self.convert_to_tokens(values, separator)
        letters = self.convert_to_text(values)
        # In DNA, lowercase only marks repeat regions.
        return letters.alias("").str.to_uppercase().alias(values.name) if bases else letters

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        mean_length = compute_mean(self.compute_sizes(values.alias("")))
        if values.dtype != pl.String:
            gram_sizes = [2, 1, 3]
        elif not _are_nucleotides(sample_distinct_values(values)):
            gram_sizes = [3, 2, 1]
        else:  # In long DNA, short k-mers have about the same frequencies in every sequence.
            gram_sizes = [3, 5, 8] if mean_length < 100 else [6, 3, 10]
        if target is not None:
            yield from self._propose_aligned_metrics(values, target)
        for gram_size in [size for size in gram_sizes if 2 * size <= mean_length] or [1]:
            yield MetricCandidate(f"cosine on the {gram_size}-spectrum", Spectrum(p=gram_size))
        if mean_length <= _MAX_LEVENSHTEIN_LENGTH:
            yield MetricCandidate("Levenshtein", Levenshtein())

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        is_dna = values.dtype == pl.String and _are_nucleotides(sample_distinct_values(values))
        options = {"min_size": 3 if is_dna else 1, "max_size": 6 if is_dna else 3, "is_aligned": False}
        yield fit_term_features(self, values, budget, options, uses_tfidf=True)
        lengths = self.compute_sizes(values.alias(""))
        lengths = lengths.filter(lengths > 0)
        if lengths.n_unique() == 1 and lengths[0] <= _MAX_ALIGNED_LENGTH:
            options = {"min_size": 1, "max_size": 3 if is_dna else 2, "is_aligned": True}
            yield fit_term_features(self, values, budget, options, uses_tfidf=False)

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks:
        """Return k-mers, which in aligned sequences are specific to their position."""
        sequences = encode_sequences(values, f"column {values.name!r}")
        sizes = range(term_options["min_size"], term_options["max_size"] + 1)
        grams = [hash_ngrams(sequences, size) for size in sizes]
        return [list(map(_attach_positions, grams)) if term_options["is_aligned"] else grams]

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        if metric.name in ("hamming", "mismatches"):
            return MetricCandidate(metric.name, to_string_metric(metric))
        if is_bag_distance(metric.name) and metric.name in ("cosine", "jaccard"):
            return MetricCandidate(f"{metric.name} on the 3-spectrum", Spectrum(distance=metric.name))
        if metric.name in ("spectrum", "levenshtein") or (
            metric.name == "tfidf" and values.dtype == pl.String
        ):
            return MetricCandidate(metric.name, metric)
        return None

    def extract_items(
        self,
        values: pl.Series,
        positions: int = 0,
        alphabet: Sequence[str] = (),
        effects: np.ndarray | None = None,
        **_: object,
    ) -> pl.Series | np.ndarray:
        """Return the sequences or, given `positions`, the code or effects of each position's symbol."""
        if not positions:
            return values
        codes = self._encode_positions(values, positions, alphabet)
        return (
            codes
            if effects is None
            else effects[np.arange(positions), codes.astype(np.intp)].reshape(len(values), -1)
        )

    def get_max_trial_rows(self, values: pl.Series) -> int:
        return get_max_levenshtein_rows(
            self.compute_sizes(values.alias("")).clip(upper_bound=_MAX_LEVENSHTEIN_LENGTH)
        )

    def _encode_positions(
        self, values: pl.Series, position_count: int, alphabet: Sequence[str]
    ) -> np.ndarray:
        """Return a matrix of symbol codes from 1. An unknown symbol, or a position past the end, is 0."""
        lengths = self.compute_sizes(values.alias("")).to_numpy().astype(np.int64)
        if mismatch_count := int(((lengths != position_count) & (lengths > 0)).sum()):
            log_warning(
                f"Column {values.name!r} has {format_count(mismatch_count, 'sequence')} of another length "
                f"than the {position_count:,} positions of the fit. They are compared from their start."
            )
        symbol_indices = (
            _flatten_symbols(values).cast(pl.Enum(alphabet), strict=False).to_physical().cast(pl.Int32)
        )
        codes = np.append(symbol_indices.fill_null(-1).to_numpy() + 1, 0)  # Index -1 selects the appended 0.
        positions, starts = np.arange(position_count), np.cumsum(lengths) - lengths
        flat_indices = np.where(positions < lengths[:, None], starts[:, None] + positions, -1)
        return codes.astype(np.uint8 if len(alphabet) < 256 else np.float32)[flat_indices]

    def _propose_aligned_metrics(
        self, values: pl.Series, target: TargetStatistics
    ) -> Iterator[MetricCandidate]:
        """For sequences of one length, weight each position by the target variance that it explains."""
        lengths = self.compute_sizes(values.alias(""))
        lengths = lengths.filter(lengths > 0)
        if lengths.n_unique() != 1 or lengths[0] > _MAX_ALIGNED_LENGTH:
            return
        alphabet = _flatten_symbols(values).unique().sort().to_list()
        codes = self._encode_positions(values, lengths[0], alphabet)
        explained = np.array(
            [target.compute_explained_variance(position_codes) for position_codes in codes.T]
        )
        if explained.max() > 0:
            options = {"positions": lengths[0], "alphabet": alphabet}
            weights = np.maximum(explained / explained.max(), _MIN_POSITION_WEIGHT)
            yield MetricCandidate(
                "a weighted mismatch per position", Mismatches(weights**0.75), options, uses_target=True
            )
            options = options | {"effects": target.compute_code_effects(codes, len(alphabet) + 1)}
            yield MetricCandidate(
                "what each position's symbol says of the target", Euclidean(), options, uses_target=True
            )


def _are_nucleotides(values: pl.Series) -> bool:
    nucleotide_count = compute_mean(values.str.count_matches("(?i)[ACGTUN-]"))
    return nucleotide_count >= 0.95 * compute_mean(values.str.len_chars())


def _attach_positions(grams: RaggedArray) -> RaggedArray:
    """Return keys that differ for the same n-gram at different positions."""
    positions = np.arange(len(grams.values)) - grams.offsets[grams.item_indices]
    hashes = apply_splitmix64(apply_splitmix64(grams.values) + positions.astype(np.uint64))
    return RaggedArray(grams.offsets, hashes_to_keys(hashes))


def _flatten_symbols(values: pl.Series) -> pl.Series:
    return flatten_lists(values.alias("").str.split("") if values.dtype == pl.String else values)
