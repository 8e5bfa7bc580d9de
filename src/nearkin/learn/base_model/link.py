"""The link function, which converts the base model's scores to estimates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from nearkin.learn.base_model.ridge import apply_sigmoid

FREQUENCY_SHARE = 0.01  # The class frequencies get this share, so that no class has probability 0.
CLASS_SIGNS = np.array([-1, 1], np.float32)  # The one score of two classes is the log-odds of the second.

type LinkName = Literal["identity", "log", "logit", "discriminant"]


@dataclass(frozen=True, eq=False)
class Link:
    """What the scores mean.

    identity: the targets. log: their logarithms. logit: the log-odds of the second of two classes.
    discriminant: coordinates in which each class has unit variance around its row of `class_centers`.
    With `class_offsets`, the logits are `scores @ class_centers.T + class_offsets` instead.
    """

    name: LinkName
    target_mean: np.ndarray
    class_centers: np.ndarray | None = None
    class_offsets: np.ndarray | None = None

    @property
    def is_multiplicative(self) -> bool:
        """Whether a shift of the scores multiplies the targets."""
        return self.name == "log"

    @cached_property
    def logit_offsets(self) -> np.ndarray:
        """The logits of a discriminant link at a score of 0."""
        if self.class_offsets is not None:
            return self.class_offsets
        assert self.class_centers is not None
        return np.log(self.target_mean + 1e-300) - (self.class_centers**2).sum(axis=1) / 2

    def transform_targets(self, values: np.ndarray) -> np.ndarray:
        """Return numeric targets in the unit of the scores."""
        return np.log(values) if self.is_multiplicative else values

    def compute_logits(self, scores: np.ndarray) -> np.ndarray:
        """Return the log-probability of each class, up to a constant for each row."""
        if self.class_centers is None:
            return scores * CLASS_SIGNS / 2
        logits = np.einsum("qs,cs->qc", scores, self.class_centers)
        logits += self.logit_offsets
        return logits

    def predict_targets(self, scores: np.ndarray) -> np.ndarray:
        """Return a number for each target, or a probability for each class."""
        if self.name in ("identity", "log"):
            return np.exp(scores) if self.is_multiplicative else scores
        if self.class_centers is None:
            probabilities = apply_sigmoid(scores * CLASS_SIGNS)
        else:
            logits = self.compute_logits(scores)  # The rest is in place, since classes may be many.
            logits -= logits.max(axis=1, keepdims=True)
            probabilities = np.exp(logits, out=logits)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        probabilities *= 1 - FREQUENCY_SHARE
        probabilities += FREQUENCY_SHARE * self.target_mean
        return probabilities

    def copy_shifts(self, y: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Shift `y` as `shift_targets` turned `before` into `after`."""
        return y * (after / before) if self.is_multiplicative else y + (after - before)

    def shift_targets(self, values: np.ndarray, score_shifts: np.ndarray) -> np.ndarray:
        """Return the targets that correspond to scores higher by `score_shifts`."""
        return values * np.exp(score_shifts) if self.is_multiplicative else values + score_shifts
