"""Which of two classes is the positive one, and from which probability it is predicted."""

from dataclasses import dataclass
from math import isclose

import numpy as np

from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list, quote_value
from nearkin.learn.settings import Settings
from nearkin.learn.training.targets import TargetSchema
from nearkin.learn.tuning.out_of_fold import OutOfFoldNeighbors
from nearkin.learn.voting.rule import VotingRule
from nearkin.log import log_warning
from nearkin.validation.thresholds import PROBABILITY_DECIMALS, ThresholdCriterion, ThresholdCurve


@dataclass(frozen=True)
class DecisionRule:
    """The result of `pos_label` and `decision_threshold`."""

    positive_code: int
    threshold: float | None  # With None, the more probable class is predicted.

    def decide_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a class code for each row of `probabilities`."""
        if self.threshold is None:
            return probabilities.argmax(axis=-1)
        is_positive = probabilities[..., self.positive_code].round(PROBABILITY_DECIMALS) >= self.threshold
        return np.where(is_positive, self.positive_code, 1 - self.positive_code)


def check_two_classes(target_schema: TargetSchema, settings: Settings) -> None:
    """Raise an InputError if `settings` has an option that needs two classes, and the target has not."""
    class_count = len(target_schema.classes)
    for name in ("decision_threshold", "pos_label"):
        if class_count != 2 and (value := getattr(settings, name)) is not None:
            actual = f"has {format_list(target_schema.classes)}" if class_count else "is a number"
            raise InputError(f"{name}={value!r} needs exactly two classes, but the target {actual}. Omit it.")


def find_rarer_class(class_totals: np.ndarray) -> int:
    """Return the code of the rarer of two classes, or 1 if they are equally frequent."""
    return int(class_totals[1] <= class_totals[0] or isclose(class_totals[0], class_totals[1]))


def resolve_positive_code(target_schema: TargetSchema, settings: Settings, class_totals: np.ndarray) -> int:
    """Return the code of `settings.pos_label`, or else of the rarer class."""
    check_two_classes(target_schema, settings)
    if settings.pos_label is None:
        if settings.decision_threshold is not None and isclose(class_totals[0], class_totals[1]):
            log_warning(
                "The classes are equally frequent, so `decision_threshold` applies to "
                f"{quote_value(target_schema.classes.tolist()[1])}. Set `pos_label` to choose the class."
            )
        return find_rarer_class(class_totals)
    (code,) = target_schema.columns[0].encode_values([settings.pos_label])
    if not code >= 0:
        raise InputError(
            f"pos_label is {settings.pos_label!r}, but the classes are {format_list(target_schema.classes)}."
        )
    return int(code)


def tune_threshold(
    criterion: ThresholdCriterion,
    positive_code: int,
    neighbors: OutOfFoldNeighbors | None,
    rule: VotingRule,
    class_weights: np.ndarray | None,
    slot_counts: np.ndarray | None = None,
) -> float:
    """Choose the threshold on the held-out queries of `neighbors`, which count by their sample weights."""
    class_count = 0 if neighbors is None else len(np.unique(neighbors.query_targets.values))
    if neighbors is None or class_count < 2:
        raise InputError(
            f"decision_threshold={criterion.objective.value!r} is chosen on held-out rows of both classes, "
            f"but those have {format_count(class_count, 'label')}. Add rows, or pass a probability."
        )
    codes, weights, _ = neighbors.query_targets
    is_positive = codes == positive_code
    true_probabilities = neighbors.count_votes(rule, 0.0, slot_counts).estimates[:, 0]
    curve = ThresholdCurve.from_rows(
        is_positive,
        np.where(is_positive, true_probabilities, 1 - true_probabilities),
        weights if class_weights is None else weights / class_weights[codes],
    )
    return curve.choose_threshold(criterion)
