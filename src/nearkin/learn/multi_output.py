"""Several columns of classes, such as the labels of a multilabel target, predicted from one search.

The model is a regression on indicator columns, whose estimates are the probabilities. An output of two
classes has one indicator, for the second class. Any other output has one for each class.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from nearkin.arrays.rows import is_matrix
from nearkin.columns import Target, Task
from nearkin.columns.categories import UNSEEN_CODE
from nearkin.data import Table, TableColumn, ingest_column
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.settings import Label, Settings
from nearkin.learn.training.targets import DensifiedTargets, TargetSchema, TargetsLike, ingest_targets
from nearkin.learn.voting.rule import VoteResult, select_tie_winners
from nearkin.log import log_warnings
from nearkin.validation.ties import TIE_TOLERANCE

MIN_CONTINUOUS_COUNT = 10  # Up to this many distinct numbers are labels, however few the rows.

type OutlierLabels = Sequence[Label] | None  # one for each output


@dataclass(frozen=True, eq=False)
class MultiOutputSchema(TargetSchema):
    """`columns` are the outputs. The inherited interface describes the indicator columns."""

    is_sparse: bool  # whether `y` was a sparse matrix, so that predictions are one too

    @classmethod
    def from_table(cls, y: Table) -> Self:
        """Fit the classes of each column of `y`. Unnamed columns are called y0, y1 and so on."""
        targets = [Target.infer(column, "classification") for column in _list_outputs(y)]
        for name, target in zip(y.column_names if y.has_names else range(len(targets)), targets, strict=True):
            if target.column.dtype == "float" and len(target.classes) > max(MIN_CONTINUOUS_COUNT, len(y) / 2):
                raise InputError(
                    f"Unknown label type: column {name!r} of `y` is continuous, with {len(target.classes):,} "
                    "distinct values. Predict it with nk.Regressor, or --task regression."
                )
        log_warnings(note for target in targets for note in target.notes)
        if not y.has_names:
            targets = [
                replace(target, column=replace(target.column, name=f"y{index}"))
                for index, target in enumerate(targets)
            ]
        return cls(tuple(targets), False, isinstance(y, DensifiedTargets))

    @property
    def classes(self) -> np.ndarray:
        return np.empty(0)

    @property
    def names(self) -> list[str]:
        return [
            target.name if len(target.classes) <= 2 else f"{target.name}_{target.column.levels[code]}"
            for target in self.columns
            for code in _list_indicated_codes(target)
        ]

    def check_settings(self, settings: Settings) -> None:
        """Raise an InputError for an option that needs a single column of classes."""
        for name in ("class_weight", "decision_threshold", "pos_label"):
            if (value := getattr(settings, name)) is not None:
                self.check_single_output(f"{name}={value!r}")

    def check_single_output(self, option: str) -> None:
        raise InputError(
            f"{option} needs one column of classes, but the target has {len(self.columns):,}: "
            f"{format_list(self.output_names)}. Fit a model for each."
        )

    def encode_codes(self, y: TargetsLike, row_count: int) -> np.ndarray:
        """Return a class code for each row and output: NaN if missing, and `UNSEEN_CODE` for a new label."""
        y = ingest_targets(y)
        outputs = _list_outputs(y) if isinstance(y, Table) else [y]
        if len(outputs) != len(self.columns):
            raise InputError(
                f"`y` has {format_count(len(outputs), 'column')}, but the fit had {len(self.columns)}. "
                "Pass the same targets."
            )
        if isinstance(y, Table) and y.has_names and set(y.column_names) == set(self.output_names):
            outputs = [y.get_column(name) for name in self.output_names]
        codes = np.array(
            [target.encode_values(output) for target, output in zip(self.columns, outputs, strict=True)]
        ).T
        if len(codes) != row_count:
            raise InputError(
                f"The data has {format_count(row_count, 'row')}, but the target has {len(codes):,}. "
                "Pass one target for each row."
            )
        self.report_unlabeled_rows(int(np.isnan(codes).any(axis=1).sum()))
        return codes

    def encode_values(self, y: TargetsLike, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        codes = self.encode_codes(y, row_count)
        if (is_unseen := codes == UNSEEN_CODE).any():
            row, output = np.argwhere(is_unseen)[0]
            target = self.columns[output]
            raise InputError(
                f"Row {row} of `y` has a label in {target.name!r} other than {format_list(target.classes)}. "
                "A model of several outputs gains a class only from a new fit."
            )
        pairs = zip(self.columns, codes.T, strict=True)
        indicators = np.array(
            [output == code for target, output in pairs for code in _list_indicated_codes(target)]
        )
        return np.ascontiguousarray(indicators.T, np.float64), ~np.isnan(codes).any(axis=1)

    def count_classes(self, indicators: np.ndarray) -> list[np.ndarray]:
        """Return, for each output, the number of rows of each class."""
        totals = indicators.sum(axis=0)
        counts = np.split(totals, self._bounds[1:-1])
        return [
            np.append(len(indicators) - count, count) if len(target.classes) == 2 else count
            for target, count in zip(self.columns, counts, strict=True)
        ]

    def filter_classes(
        self, keep_masks: Sequence[np.ndarray], indicators: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Return the schema of the classes in each output's mask, and `indicators` under that schema."""
        targets = tuple(map(Target.filter_classes, self.columns, keep_masks, strict=True))
        blocks = [
            self._expand_indicators(indicators, output)[:, keep_masks[output]][
                :, _list_indicated_codes(target)
            ]
            for output, target in enumerate(targets)
        ]
        return replace(self, columns=targets), np.hstack(blocks)

    def split_probabilities(
        self, estimates: np.ndarray, outlier_labels: OutlierLabels = None
    ) -> list[np.ndarray]:
        """Return the probabilities of each output. Rows of NaN had no neighbor, and get `outlier_labels`."""
        # A learned metric adjusts the neighbors' indicators, which may then leave [0, 1] or not sum to 1.
        indicators, is_empty = estimates.clip(0, 1), np.isnan(estimates[:, 0])
        outputs = []
        for output, target in enumerate(self.columns):
            probabilities = self._expand_indicators(indicators, output)
            if len(target.classes) != 2:
                totals = probabilities.sum(axis=1, keepdims=True)
                np.divide(probabilities, totals, out=probabilities, where=np.abs(totals - 1) > TIE_TOLERANCE)
            if outlier_labels is not None:
                probabilities[is_empty] = target.classes == outlier_labels[output]
            outputs.append(probabilities)
        return outputs

    def decode_labels(self, estimates: np.ndarray, outlier_labels: OutlierLabels = None) -> list[np.ndarray]:
        """Return the most probable labels of each output. Rows of NaN get `outlier_labels`."""
        columns, is_empty = np.ascontiguousarray(estimates.T), np.isnan(estimates[:, 0])
        outputs = []
        for output, (start, stop) in enumerate(pairwise(self._bounds)):
            classes = self.columns[output].classes
            is_binary = len(classes) == 2
            codes = (columns[start] > 0.5).view(np.int8) if is_binary else columns[start:stop].argmax(axis=0)
            if outlier_labels is not None and outlier_labels[output] not in classes.tolist():
                classes, codes = (
                    np.append(classes, outlier_labels[output]),
                    np.where(is_empty, len(classes), codes),
                )
            elif outlier_labels is not None:
                codes = np.where(is_empty, classes.tolist().index(outlier_labels[output]), codes)
            outputs.append(classes.take(codes))
        return outputs

    def decode_estimates(self, estimates: np.ndarray, outlier_labels: OutlierLabels = None) -> np.ndarray:
        """Return the labels as a matrix like `y`. Outputs of different types give one of objects."""
        outputs = self.decode_labels(estimates, outlier_labels)
        labels = np.array(outputs, None if len({output.dtype.kind for output in outputs}) == 1 else object).T
        return csr_array(labels) if self.is_sparse else labels

    def tabulate_estimates(
        self, estimates: np.ndarray, outlier_labels: OutlierLabels = None
    ) -> dict[str, np.ndarray | pl.Series]:
        """Return `prediction_<output>` for each output, followed by each `p_<output>_<label>`."""
        labels = self.decode_labels(estimates, outlier_labels)
        columns: dict[str, np.ndarray | pl.Series] = {
            f"prediction_{name}": ingest_column(values).values
            for name, values in zip(self.output_names, labels, strict=True)
        }
        for target, probabilities in zip(
            self.columns, self.split_probabilities(estimates, outlier_labels), strict=True
        ):
            for level, values in zip(target.column.levels, probabilities.T, strict=True):
                columns[f"p_{target.name}_{level}"] = values
        return columns

    def find_most_frequent_labels(self, target_mean: np.ndarray) -> list[Label]:
        return [labels.tolist()[0] for labels in self.decode_labels(target_mean[None])]

    def break_ties(self, votes: VoteResult, target_mean: np.ndarray) -> None:
        """Where an output's classes tie, move `votes.estimates` by one ulp in favor of the winner."""
        estimates, neighborhoods = votes.estimates, votes.neighborhoods
        has_half = (np.abs(estimates - 0.5) <= TIE_TOLERANCE).any(axis=0)
        for output in np.flatnonzero(has_half[self._bounds[:-1]] | (np.diff(self._bounds) > 1)).tolist():
            probabilities = self._expand_indicators(estimates, output)
            max_probabilities = probabilities.max(axis=1)
            is_tied = probabilities >= max_probabilities[:, None] * (1 - TIE_TOLERANCE)
            (queries,) = np.nonzero(is_tied.sum(axis=1) > 1)
            is_member = self._expand_indicators(neighborhoods.values, output, queries) > TIE_TOLERANCE
            is_member &= neighborhoods.weights[queries, :, None] > 0
            class_distances = np.where(is_member, neighborhoods.distances[queries, :, None], np.inf).min(
                axis=1
            )
            winners = select_tie_winners(
                is_tied[queries], class_distances, self._expand_indicators(target_mean, output)
            )
            if probabilities.shape[1] == 2:
                estimates[queries, self._bounds[output]] = np.nextafter(0.5, winners)
            else:
                estimates[queries, self._bounds[output] + winners] = np.nextafter(
                    max_probabilities[queries], np.inf
                )

    @cached_property
    def _bounds(self) -> np.ndarray:
        """Output i has the indicator columns `_bounds[i]:_bounds[i + 1]`."""
        return np.cumsum([0, *(len(_list_indicated_codes(target)) for target in self.columns)])

    def _expand_indicators(
        self, indicators: np.ndarray, output: int, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return a value for each class of `output`, along the last axis."""
        values = indicators[..., self._bounds[output] : self._bounds[output + 1]][rows]
        return (
            np.concatenate([1 - values, values], axis=-1)
            if len(self.columns[output].classes) == 2
            else values
        )


def infer_target_schema(y: TargetsLike, task: Task | None) -> TargetSchema:
    """Like `TargetSchema.infer`, but also for several columns of classes."""
    y = ingest_targets(y)
    if (
        task == "classification"
        and isinstance(y, Table)
        and (y.source.shape[1] if is_matrix(y.source) else y.column_count) > 1
    ):
        return MultiOutputSchema.from_table(y)
    return TargetSchema.infer(y, task)


def _list_indicated_codes(target: Target) -> range:
    return range(len(target.classes) == 2, len(target.classes))


def _list_outputs(y: Table) -> list[np.ndarray | TableColumn]:
    """Return the columns of `y`. Those of a plain matrix stay arrays, which are faster to encode."""
    return (
        list(np.ascontiguousarray(y.source.T))
        if type(y.source) is np.ndarray and is_matrix(y.source)
        else list(y)
    )
