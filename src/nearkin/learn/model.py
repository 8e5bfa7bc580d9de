"""The state of a fitted model. `fit.py` creates it, and `predict.py` predicts with it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np

from nearkin.arrays.hashing import combine_hashes
from nearkin.columns import Schema, Target
from nearkin.data import InputLike, ingest_input
from nearkin.data.hashing import HashableRows, compute_row_hashes
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.kernels.blas import limit_blas_threads
from nearkin.learn.base_model.link import Link
from nearkin.learn.base_model.marginal import FoldCoefficients
from nearkin.learn.decision import DecisionRule, find_rarer_class
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.metadata import Provenance, compute_content_hash
from nearkin.learn.multi_output import MultiOutputSchema
from nearkin.learn.outlier_label import append_label, resolve_outlier_labels
from nearkin.learn.plan import FitPlan
from nearkin.learn.settings import Label, Settings
from nearkin.learn.training.stored_rows import is_storable
from nearkin.learn.training.targets import TargetSchema
from nearkin.learn.training.training_set import LabeledRows, TrainingSet
from nearkin.learn.tuning.calibration import Calibration
from nearkin.learn.tuning.tuner import Tuner
from nearkin.learn.voting.index import VotingIndex
from nearkin.learn.voting.rule import VotingRule
from nearkin.storage import load_object


@dataclass(eq=False, repr=False)
class Model:
    """What `fit_model` returns, and what a model file holds."""

    settings: Settings
    target_schema: TargetSchema
    encoder: Encoder
    voting_rule: VotingRule
    adjustment: float  # the fraction of the base model's difference by which a neighbor's target is shifted
    voting_index: VotingIndex
    training_set: TrainingSet
    target_mean: np.ndarray  # the frequency of each class, or the mean of each target
    class_weights: np.ndarray | None
    unit_weight: float  # the training weight that counts as 1 in a vote
    importances: np.ndarray  # for each input column
    calibration: Calibration | None  # A fit that tunes nothing defers it to `get_calibration`.
    plan: FitPlan | None  # None if nothing was tuned, and in version-1 files
    # The rows that the last fit saw of each class, and of each column's categories, that `add` introduced.
    added_class_counts: dict[str, int] = field(default_factory=dict)
    added_category_counts: dict[str, np.ndarray] = field(default_factory=dict)
    fold_coefficients: FoldCoefficients | None = None  # None without an additive model, and before version 3
    provenance: Provenance | None = None  # None before version 3
    # Of the linear models, for each row at the fit. Only masks need them, so a table of one column has none.
    held_out_scores: np.ndarray | None = None
    decision_rule: DecisionRule | None = None  # None without `decision_threshold` and `pos_label`

    def __repr__(self) -> str:
        return f"<Model of {format_list(self.target_schema.output_names)}, {len(self.training_set):,} rows>"

    @property
    def schema(self) -> Schema | None:
        return self.encoder.schema

    @property
    def target(self) -> Target:
        """The first target column."""
        return self.target_schema.columns[0]

    @property
    def class_frequencies(self) -> np.ndarray | None:
        """The weighted frequency of each class, or None in regression."""
        return self.target_mean if len(self.target_schema.classes) else None

    @property
    def link(self) -> Link | None:
        """The base model's link function, unless classes were added that the base model lacks."""
        link = self.encoder.link
        return link if link and len(link.target_mean) == len(self.target_mean) else None

    @property
    def positive_code(self) -> int | None:
        """The code of `pos_label`, or of the rarer class. None unless there are two classes."""
        if len(self.target_schema.classes) != 2:
            return None
        if self.decision_rule:
            return self.decision_rule.positive_code
        return find_rarer_class(self.target_mean / (1 if self.class_weights is None else self.class_weights))

    @property
    def decision_threshold(self) -> float | None:
        """The probability from which the positive class is predicted, if one was given or chosen."""
        return self.decision_rule.threshold if self.decision_rule else None

    @cached_property
    def outlier_labels(self) -> list[Label] | None:
        """For each output, the label of a query that has no training row within the radius."""
        # A class of weight 0 has no rows, and so a frequency of 0 with any divisor.
        weights = 1 if self.class_weights is None else np.where(self.class_weights > 0, self.class_weights, 1)
        return resolve_outlier_labels(
            self.settings.outlier_label, self.target_schema, self.target_mean / weights
        )

    @cached_property
    def prediction_schema(self) -> TargetSchema:
        """`target_schema`, with `outlier_label` as a class. It decodes the result of `decide_classes`."""
        if self.outlier_labels is None or self.class_frequencies is None:
            return self.target_schema
        return append_label(self.target_schema, self.outlier_labels[0])

    def decide_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the code of the predicted class for each row of `probabilities`."""
        rule = self.decision_rule
        codes = rule.decide_classes(probabilities) if rule else probabilities.argmax(axis=-1)
        if self.prediction_schema is self.target_schema:
            return codes
        return np.where(probabilities.any(axis=-1), codes, probabilities.shape[-1])

    def decode_estimates(self, estimates: np.ndarray) -> np.ndarray:
        """Convert probabilities to labels, or give numbers the shape that `y` had."""
        if isinstance(self.target_schema, MultiOutputSchema):
            return self.target_schema.decode_estimates(estimates, self.outlier_labels)
        if len(classes := self.prediction_schema.classes):
            return classes[self.decide_classes(estimates)]
        return estimates[:, 0] if self.target_schema.is_one_dimensional else estimates

    def describe_settings(self) -> dict[str, Any]:
        """Return the settings in effect, whether given or tuned."""
        kernel, radius, decision = self.voting_rule.kernel, self.voting_rule.radius, {}
        if self.decision_threshold is not None:
            label = self.target_schema.labels[self.positive_code or 0]
            decision = {"decision_threshold": self.decision_threshold, "pos_label": label}
        return {
            "metric": self.encoder.metric_description,
            "scale": self.settings.scale,
            **(
                {"n_neighbors": self.voting_rule.k}
                if radius is None
                else {"n_neighbors": None, "radius": radius}
            ),
            "weights": kernel if isinstance(kernel, str) else getattr(kernel, "__name__", "a function"),
            "shrinkage": round(self.voting_rule.shrinkage, 6),
            "adjustment": round(self.adjustment, 3),
            "plan": asdict(self.plan) if self.plan else None,
            **decision,
        }

    def describe_metadata(self) -> dict[str, Any]:
        """Return what `Classifier.metadata_` documents."""
        provenance = asdict(self.provenance or Provenance())
        user_metadata, names = provenance.pop("user_metadata"), self.target_schema.output_names
        return {
            "task": self.target_schema.task,
            "target": names[0] if len(names) == 1 else list(names),
            "row_count": len(self.training_set),
            "content_hash": self._content_hash,
            **provenance,
            **user_metadata,
        }

    def with_user_metadata(self, metadata: Mapping[str, object]) -> Self:
        return replace(self, provenance=(self.provenance or Provenance()).add_user_metadata(metadata))

    @cached_property
    def _content_hash(self) -> str:
        stored = self.training_set
        parts: list[HashableRows] = [
            stored.target_values.reshape(len(stored), -1).astype(float),
            stored.weights[:, None],
        ]
        if stored.items is not None and is_storable(stored.items):  # Otherwise saving would change the hash.
            parts.append(stored.get_rows())
        settings = self.describe_settings() | {"classes": self.target.column.levels}
        return compute_content_hash(combine_hashes(*map(compute_row_hashes, parts)), settings)

    def extract_features(self, X: InputLike) -> Features:
        return self.encoder.extract_features(ingest_input(X, is_query=True), self.settings.thread_count)

    def embed_rows(self, features: Features) -> Embedding:
        return self.encoder.embed_rows(features, self.settings.thread_count)

    def get_calibration(self) -> Calibration:
        """Return the calibration. If the fit deferred it, run that stage now, on the stored training set."""
        if self.calibration is None and self.training_set.items is not None:
            class_count = len(self.target_schema.classes)
            rows = LabeledRows.from_training_set(self.training_set, class_count, self.class_weights)
            tuner = Tuner.from_features(rows, self.extract_features(rows.data), self.schema, self.settings)
            with limit_blas_threads():
                self.calibration = tuner.tune_and_calibrate(self.encoder, rule=self.voting_rule)[1]
        if self.calibration is None and self.settings.radius is not None:
            raise InputError(
                "Intervals and label sets need training rows that have another within "
                f"radius={self.settings.radius:g}, to hold them out. Increase the radius."
            )
        if self.calibration is None:
            raise InputError(
                "Intervals, label sets and the far flag need more than one distinct row or group, to hold "
                "one out. Add training rows."
            )
        return self.calibration

    def to_storable(self) -> Model:
        """Return a copy without this machine's device and threads, or items that no file can hold."""
        model = replace(self, settings=replace(self.settings, device="cpu", n_jobs=None))
        items = self.training_set.items
        if items is not None and not is_storable(items):
            with suppress(InputError):  # Without the items it could not be computed later.
                model.calibration = self.get_calibration()
            model.training_set = replace(self.training_set, items=None)
        return model

    def with_search_options(self, **options: Any) -> Self:
        """Return this model with other options for its index, such as `device` or `recall`."""
        if all(getattr(self.settings, name) == value for name, value in options.items()):
            return self
        settings = replace(self.settings, **options)
        index = self.voting_index.index.with_options(**settings.search_options)
        return replace(self, settings=settings, voting_index=replace(self.voting_index, index=index))


def load_model(path: str | PathLike[str]) -> Model:
    """Load a file that must hold a classifier or a regressor."""
    if not isinstance(model := load_object(path), Model):
        raise InputError(f"{path} holds no model that predicts. Pass a file that `nearkin fit` wrote.")
    return model
