"""The targets in LightGBM's terms, which depend on neither the labels' spelling nor the target's unit."""

from typing import NamedTuple

import numpy as np

from nearkin.learn.base_model.link import Link, LinkName
from nearkin.learn.base_model.screening import renumber_classes
from nearkin.learn.base_model.trees.lightgbm import Parameters
from nearkin.validation.targets import WeightedTargets

MAX_CLASS_STATISTICS = 3
LABEL_RESOLUTION = 2.0**-14  # Rounding removes the last bits, which depend on the target's unit.
TWEEDIE_POWER = 1.3  # Unlike the squared error of logarithms, this loss estimates the mean.


class Objective(NamedTuple):
    """The trees' sums become scores under `link` as `scale * sums + offset`."""

    parameters: Parameters
    labels: np.ndarray
    statistic_targets: np.ndarray  # the columns to average within categories
    link: Link
    scale: float = 1.0
    offset: float = 0.0

    @property
    def output_count(self) -> int:
        """The number of trees in a round."""
        return 1 if self.link.class_centers is None else len(self.link.class_centers)


def define_objective(targets: WeightedTargets, link_name: LinkName) -> Objective:
    link = Link(link_name, targets.compute_mean())
    return (
        _define_class_objective(targets, link)
        if targets.class_count
        else _define_numeric_objective(targets, link)
    )


def _define_class_objective(targets: WeightedTargets, link: Link) -> Objective:
    (labels, _, class_count), new_codes = renumber_classes(targets)
    frequent_classes = np.argsort(-np.bincount(labels), kind="stable")[
        : min(class_count - 1, MAX_CLASS_STATISTICS)
    ]
    indicators = (labels[:, None] == frequent_classes) * 1.0
    if class_count == 2:
        return Objective({"objective": "binary"}, labels, indicators, link, 1.0 if new_codes[1] else -1.0)
    link = Link(link.name, link.target_mean, np.eye(class_count)[new_codes], np.zeros(class_count))
    return Objective({"objective": "multiclass", "num_class": class_count}, labels, indicators, link)


def _define_numeric_objective(targets: WeightedTargets, link: Link) -> Objective:
    mean, std = float(link.target_mean[0]), float(targets.compute_std()[0])
    y = targets.values / mean if link.is_multiplicative else (targets.values - mean) / std
    y = np.round(y / LABEL_RESOLUTION) * LABEL_RESOLUTION
    if link.is_multiplicative:
        parameters: Parameters = {"objective": "tweedie", "tweedie_variance_power": TWEEDIE_POWER}
        return Objective(parameters, y[:, 0], y, link, offset=float(np.log(mean)))
    return Objective({"objective": "l2"}, y[:, 0], y, link, std, mean)
