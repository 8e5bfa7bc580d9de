"""Steps that count the tokens of texts, sequences and graphs, exactly as the metrics on them do."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array, hstack

from nearkin.columns import Column
from nearkin.data import TableColumn, TableLike, ingest_table
from nearkin.distances.bag_metric import BagMetric
from nearkin.distances.khop import KHop
from nearkin.distances.ragged import RaggedArray
from nearkin.distances.spectrum import Spectrum
from nearkin.distances.tfidf import TfIdf
from nearkin.errors import InputError
from nearkin.log import log_info
from nearkin.prepare.steps.per_column import ColumnStep, split_matrix_columns

type TermWeighting = Literal["tfidf", "counts"]
type Token = str | tuple[str, ...]  # a word, or consecutive symbols of a sequence

MAX_DENSE_CELLS = 500_000_000


class Vocabulary(NamedTuple):
    """The tokens that get a column."""

    metric: BagMetric  # Converts a value to a bag of weighted token keys.
    keys: np.ndarray  # ascending
    names: list[str]  # of the output columns
    unit_length: bool  # Whether each row is scaled to a Euclidean norm of 1.

    def build_matrix(self, values: pl.Series, bags: RaggedArray | None = None) -> csr_array:
        """Return a row for each value, empty if it is missing. `bags` are the non-missing values, encoded."""
        if bags is None:
            bags = self.metric.encode_items(values.drop_nulls().to_list(), f"column {values.name!r}")
        column_indices = np.searchsorted(self.keys, bags.values)
        is_known = self.keys.take(column_indices, mode="clip") == bags.values
        known = bags.filter_values(is_known)
        assert known.weights is not None
        weights = known.weights
        if self.unit_length:
            weights = weights / np.sqrt(np.bincount(known.item_indices, weights**2))[known.item_indices]
        offsets = known.offsets[np.append(0, np.cumsum(values.is_not_null().to_numpy()))]
        return csr_array((weights, column_indices[is_known], offsets), shape=(len(values), len(self.keys)))


class VocabularyStep[ColumnState](ColumnStep[pl.Series, ColumnState]):
    """A step that fits a vocabulary of the `most` tokens that occur in the most rows."""

    most: int | None

    @abstractmethod
    def _build_metric(self) -> BagMetric:
        """Return a metric with the "dot" distance, which leaves the token weights unnormalized."""

    def _extract_values(self, column: Column, cells: TableColumn, state: ColumnState | None) -> pl.Series:
        return column.normalize_cells(cells)

    def _fit_vocabulary(self, values: pl.Series, unit_length: bool) -> tuple[Vocabulary, RaggedArray]:
        """Return a vocabulary without names, and the bags of the non-missing `values`."""
        metric, bags = self._build_metric().fit_and_encode(values.drop_nulls().to_list())
        keys, row_counts = np.unique(bags.values, return_counts=True)
        if not len(keys):
            raise InputError(f"{self!r} found no tokens in column {values.name!r}. Choose another with on=.")
        if self.most is not None and len(keys) > self._check_integer("most"):
            log_info(
                f"Column {values.name!r} has {len(keys):,} tokens. Kept the {self.most:,} most frequent."
            )
            keys = np.sort(keys[np.argsort(-row_counts, kind="stable")[: self.most]])
        return Vocabulary(metric, keys, [], unit_length), bags


class CountingStep(VocabularyStep[Vocabulary]):
    """A step that creates a column for each token of the vocabulary. A missing value is 0 in all of them."""

    output_kind = "ratio"

    def sparse(self, X: TableLike) -> csr_array:
        """Compute only the new columns, as a sparse matrix of any size.

        Parameters
        ----------
        X : table
            Rows with the fit's input columns.

        Returns
        -------
        scipy.sparse.csr_array
            The columns are the keys of `origins_`, in order.
        """
        self._require_fit()
        table = self.schema_.align_table(ingest_table(X, is_query=True))
        matrices = [
            self.fitted_state_[column.name].build_matrix(
                column.normalize_cells(table.get_column(column.name))
            )
            for column in self.schema_.used_columns
        ]
        return matrices[0] if len(matrices) == 1 else hstack(matrices, format="csr")

    @property
    def _has_unit_length(self) -> bool:
        return False

    def _list_tokens(self, values: pl.Series) -> list[Token]:
        """Return the tokens of `values`, each as a value of its own. Empty if tokens have no text form."""
        return []

    def _fit_column(self, column: Column, values: pl.Series) -> Vocabulary:
        return self._fit_named_vocabulary(values)[0]

    def _transform_column(self, column: Column, values: pl.Series, vocabulary: Vocabulary) -> list[pl.Series]:
        return _build_dense_columns(values, vocabulary, None)

    def _fit_transform_column(self, column: Column, values: pl.Series) -> tuple[Vocabulary, list[pl.Series]]:
        vocabulary, bags = self._fit_named_vocabulary(values)
        return vocabulary, _build_dense_columns(values, vocabulary, bags)

    def _fit_named_vocabulary(self, values: pl.Series) -> tuple[Vocabulary, RaggedArray]:
        vocabulary, bags = self._fit_vocabulary(values, self._has_unit_length)
        # A key is a hash, so its token is recovered from the first row that contains it.
        occurrences = pl.DataFrame({"key": bags.values, "row": bags.item_indices}).unique("key", keep="first")
        rows = occurrences.filter(pl.col("key").is_in(pl.Series(vocabulary.keys).implode()))["row"].unique()
        texts = self._map_keys_to_tokens(values.drop_nulls().gather(rows))
        names = [f"{values.name}={texts.get(key) or f'#{key:x}'}" for key in vocabulary.keys.tolist()]
        return vocabulary._replace(names=names), bags

    def _map_keys_to_tokens(self, values: pl.Series) -> dict[int, str]:
        """Return the text of each token in `values` by its key. Of equivalent tokens, the smallest."""
        tokens = sorted(set(self._list_tokens(values)), reverse=True)
        if not tokens:
            return {}
        bags = self._build_metric().encode_items(tokens)
        (indices,) = np.nonzero(bags.lengths == 1)
        texts = (
            token if isinstance(token, str) else " ".join(token) for token in (tokens[i] for i in indices)
        )
        return dict(zip(bags.values[bags.offsets[indices]].tolist(), texts, strict=True))


@dataclass(eq=False, repr=False)
class Terms(CountingStep):
    """Convert text to a column for each word, named `column=word`.

    Parameters
    ----------
    weights : {"tfidf", "counts"}, default="tfidf"
        The values: TF-IDF, scaled so that each row has a Euclidean norm of 1, or occurrence counts.
    most : int or None, default=1000
        The maximum number of words for each input column; those in the most rows are kept. None keeps all.
    on, columns
        See `Step`.

    Examples
    --------
    >>> Terms("counts", on="note").fit_transform({"note": ["Red oak, red elm", "oak"]})["note=red"].to_list()
    [2.0, 0.0]
    """

    default_kinds = ("text",)

    weights: TermWeighting = "tfidf"
    most: int | None = 1000

    @property
    def _has_unit_length(self) -> bool:
        return self.weights == "tfidf"

    def _build_metric(self) -> BagMetric:
        self._check_choice("weights", get_args(TermWeighting.__value__))
        return TfIdf(idf=self.weights == "tfidf", distance="dot")

    def _list_tokens(self, values: pl.Series) -> list[Token]:
        words = values.alias("").str.to_lowercase().str.extract_all(r"[\p{L}\p{M}\p{N}]+")
        return words.explode().drop_nulls().unique().to_list()


@dataclass(eq=False, repr=False)
class Spectra(CountingStep):
    """Convert sequences to their p-spectra: the count of each substring of `p` symbols.

    Parameters
    ----------
    p : int, default=3
        The substring length, in characters or tokens.
    most : int or None, default=1000
        The maximum number of substrings for each input column, as in `Terms`.
    on, columns
        See `Step`.

    Examples
    --------
    >>> sorted(Spectra(2, on="dna").fit_transform({"dna": ["GAGA", "GG"]}).to_dicts()[0].items())
    [('dna=AG', 1.0), ('dna=GA', 2.0), ('dna=GG', 0.0)]
    """

    default_kinds = ("sequence", "string")

    p: int = 3
    most: int | None = 1000

    def _build_metric(self) -> BagMetric:
        return Spectrum(self.p, normalize=False)

    def _list_tokens(self, values: pl.Series) -> list[Token]:
        sequences = (value if isinstance(value, str) else tuple(value) for value in values.to_list())
        return [
            sequence[start : start + self.p]
            for sequence in sequences
            for start in range(len(sequence) - self.p + 1)
        ]


@dataclass(eq=False, repr=False)
class Neighborhoods(CountingStep):
    """Convert graphs to the counts of their nodes' neighborhoods (Weisfeiler-Lehman subtree features).

    A column is named by a hash of the neighborhood's labels and structure, which is the same in every table.

    Parameters
    ----------
    hops : int, default=2
        The maximum radius of a neighborhood. All radii from 0 are counted.
    most : int or None, default=1000
        The maximum number of neighborhoods for each input column, as in `Terms`.
    on, columns
        See `Step`.
    """

    default_kinds = ("graph",)

    hops: int = 2
    most: int | None = 1000

    def _build_metric(self) -> BagMetric:
        return KHop(self.hops, distance="dot")


def _build_dense_columns(
    values: pl.Series, vocabulary: Vocabulary, bags: RaggedArray | None
) -> list[pl.Series]:
    if len(values) * len(vocabulary.keys) > MAX_DENSE_CELLS:
        raise InputError(
            f"{len(values):,} rows of {len(vocabulary.keys):,} counts exceed the limit of "
            f"{MAX_DENSE_CELLS:,} dense cells. Lower most=, reduce text with LSA, or in Python call "
            "fit(X).sparse(X)."
        )
    matrix = vocabulary.build_matrix(values, bags).astype(np.float32)
    return split_matrix_columns(vocabulary.names, matrix.toarray(order="F"))
