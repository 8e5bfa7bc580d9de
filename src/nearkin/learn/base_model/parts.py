"""The interface of a part of the base model.

A part is any model of the target that can be fitted without each fold. `stacking` weights the parts by their
out-of-fold scores, so a part need not calibrate its scale, and one that adds nothing is dropped.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, Self

import numpy as np

from nearkin.learn.base_model.link import Link, LinkName
from nearkin.validation.targets import WeightedTargets

VALIDATION_ROW_COUNT = 5000


class FeatureRows(Protocol):
    """What the base model itself needs of a `FeatureMatrix`. A part may use all of it."""

    @property
    def numbers(self) -> np.ndarray: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray | slice) -> Self: ...


class ModelPart[Rows](Protocol):
    """A fitted part. A row's results must not depend on the other rows."""

    @property
    def link(self) -> Link:
        """For more than two classes, the part's logits are `scores @ class_centers.T + class_offsets`."""

    @property
    def columns(self) -> np.ndarray:
        """The indices of the part's input columns in the encoder's `column_names`."""

    def compute_scores(self, features: Rows) -> np.ndarray:
        """Return float64 scores: one for each target, one for two classes, or any number for more classes."""

    def compute_score_changes(self, first: Rows, second: Rows) -> np.ndarray:
        """Return, for each pair of rows and each of `columns`, the norm of the change in the scores."""


class CrossFitted[Model](NamedTuple):
    """The model of all rows, and for each fold the model of the other folds."""

    full_model: Model
    get_fold_model: Callable[[int], Model]
    optimism: float = 0.0  # the out-of-fold log-likelihood that is due to choices made on all rows


class CrossFittedPart[Rows](Protocol):
    """A `CrossFitted` part. `full_model` may be lazy: only a part that earns a weight needs it."""

    @property
    def full_model(self) -> ModelPart[Rows]: ...

    @property
    def get_fold_model(self) -> Callable[[int], ModelPart[Rows]]: ...

    @property
    def optimism(self) -> float: ...


class PartProblem[Rows](NamedTuple):
    """The shuffled rows that a part is fitted on."""

    features: Rows
    targets: WeightedTargets
    folds: np.ndarray
    link_name: LinkName  # With "log", the scores must estimate the logarithms of the targets.
    thread_count: int


type PartFitter[Rows] = Callable[[PartProblem[Rows]], Iterable[CrossFittedPart[Rows]]]


def list_validation_folds(folds: np.ndarray) -> list[int]:
    """Return the first folds, up to `VALIDATION_ROW_COUNT` rows. A part may fit the others lazily."""
    labels, sizes = np.unique(folds, return_counts=True)
    return labels[np.cumsum(sizes) - sizes < VALIDATION_ROW_COUNT].tolist()
