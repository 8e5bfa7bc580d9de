"""Boost the trees: stop early on the first folds, and then fit all rows with as many rounds."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from nearkin.kernels.threads import map_items, map_slices, raise_if_cancelled
from nearkin.learn.base_model.additive import AdditiveModel, compute_out_of_fold_scores
from nearkin.learn.base_model.cycles import Cycle, CycleArrays
from nearkin.learn.base_model.parts import (
    CrossFitted,
    FeatureRows,
    PartProblem,
    list_validation_folds,
)
from nearkin.learn.base_model.screening import ColumnScreening
from nearkin.learn.base_model.trees.categories import (
    MAX_RAW_CATEGORIES,
    MAX_TESTED_ROWS,
    CategoryStatistics,
    select_keys,
)
from nearkin.learn.base_model.trees.inputs import TreeInputs
from nearkin.learn.base_model.trees.lightgbm import (
    BoostingRows,
    load_library,
    open_booster,
    parse_forest,
)
from nearkin.learn.base_model.trees.model import BoostedTrees
from nearkin.learn.base_model.trees.objective import Objective, define_objective
from nearkin.log import log_warning
from nearkin.validation.targets import WeightedTargets

MIN_ROWS = 400
MAX_CLASSES, MAX_CLASS_INPUTS = 10, 400  # The second limits classes times inputs.
MAX_COLUMNS = 128
MAX_FOLDS = 5
LEARNING_RATE = 0.16  # of the fold models
MAX_TREES = 600  # of the final model, which every prediction evaluates
MIN_ROUNDS, MAX_FOLD_ROUNDS = 10, 160
TYPICAL_ROUNDS = 50  # A budget of fewer rounds raises the learning rate.
MAX_TREE_CELLS = 300_000_000  # rows times inputs times trees
CHECK_INTERVAL, EARLY_STOPPING_ROUNDS = 5, 15
FINAL_ROUND_FACTOR = 1.2  # All rows support more rounds than a fold's.
MAX_STEP_REDUCTION = 4  # The final model takes smaller steps, which averages out the column sampling.
INPUT_FRACTION, MIN_INPUTS_PER_TREE = 0.4, 4  # A conjunction needs all its inputs in one tree.
TREE_PARAMETERS = {
    "min_data_in_leaf": 10,
    "lambda_l2": 3,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,  # Sorting all rows for so few bins may take as long as the trees.
    "num_leaves": 16,  # At most 32: `Forest` has one bit of a uint32 mask for each leaf.
}


class _Boosting(NamedTuple):
    """The result of one run of LightGBM."""

    inputs: TreeInputs
    model_text: str
    validation_losses: list[float]  # after every `CHECK_INTERVAL` rounds


@dataclass(frozen=True, eq=False)
class _Trainer:
    """What the runs of LightGBM on different folds share."""

    numbers: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    objective: Objective
    raw_columns: np.ndarray
    cycles: CycleArrays
    key_columns: np.ndarray

    @property
    def max_rounds(self) -> int:
        statistic_count = len(self.key_columns) * (self.objective.statistic_targets.shape[1] + 1)
        cell_count = len(self.numbers) * (len(self.raw_columns) + len(self.cycles.columns) + statistic_count)
        return max(MIN_ROUNDS, min(MAX_TREES, MAX_TREE_CELLS // cell_count) // self.objective.output_count)

    def boost_trees(
        self, held_out_fold: int | None, round_count: int, learning_rate: float, stops_early: bool = False
    ) -> _Boosting:
        rows, losses = self.folds != held_out_fold, []
        numbers, weights = self.numbers[rows], self.weights[rows]
        statistics, row_statistics = CategoryStatistics.fit(
            self.key_columns, numbers, self.objective.statistic_targets[rows], weights, self.folds[rows]
        )
        inputs, validation = TreeInputs(self.raw_columns, self.cycles, statistics), None
        training = BoostingRows(
            inputs.build_matrix(numbers, row_statistics), self.objective.labels[rows], weights
        )
        if stops_early:
            validation = BoostingRows(
                inputs.build_matrix(self.numbers[~rows]), self.objective.labels[~rows], self.weights[~rows]
            )
        parameters = {
            **TREE_PARAMETERS,
            **self.objective.parameters,
            "learning_rate": learning_rate,
            "feature_fraction": min(1, max(INPUT_FRACTION, MIN_INPUTS_PER_TREE / len(training.inputs))),
            "seed": held_out_fold or 0,
        }
        with open_booster(parameters, training, validation) as booster:
            for completed in range(1, round_count + 1):
                raise_if_cancelled()
                booster.add_round()
                if stops_early and completed % CHECK_INTERVAL == 0:
                    losses.append(booster.compute_validation_loss())
                    if completed - CHECK_INTERVAL * (np.argmin(losses) + 1) >= EARLY_STOPPING_ROUNDS:
                        break
            return _Boosting(inputs, booster.export_model(), losses)

    def build_model(self, boosting: _Boosting, round_count: int) -> BoostedTrees:
        objective = self.objective
        forest = parse_forest(boosting.model_text, objective.output_count, round_count)
        return BoostedTrees(objective.link, boosting.inputs, forest, objective.scale, objective.offset)


class CrossFittedTrees:
    """Trains the trees of `validation_folds` at once, and all others on demand."""

    optimism = 0.0

    def __init__(self, trainer: _Trainer, validation_folds: list[int], thread_count: int) -> None:
        max_rounds = min(trainer.max_rounds, MAX_FOLD_ROUNDS)
        self._trainer, self._thread_count = trainer, thread_count
        self._learning_rate = LEARNING_RATE * max(1, sqrt(TYPICAL_ROUNDS / max_rounds))

        def boost_fold(index: slice) -> _Boosting:
            fold = validation_folds[index.start]
            return trainer.boost_trees(fold, max_rounds, self._learning_rate, stops_early=True)

        trials = map_slices(boost_fold, len(validation_folds), 1, thread_count, "Boosting trees")
        self._round_count = _select_round_count([trial.validation_losses for trial in trials])
        self._fold_models = {
            fold: trainer.build_model(trial, self._round_count)
            for fold, trial in zip(validation_folds, trials, strict=True)
        }

    @cached_property
    def full_model(self) -> BoostedTrees:
        equivalent_rounds = FINAL_ROUND_FACTOR * self._round_count
        round_count = min(ceil(MAX_STEP_REDUCTION * equivalent_rounds), self._trainer.max_rounds)
        learning_rate = self._learning_rate * equivalent_rounds / round_count
        # A booster has one thread, so the fold that calibration will request is trained meanwhile.
        jobs = [
            partial(self._train_model, None, round_count, learning_rate),
            partial(self.get_fold_model, int(self._trainer.folds.max())),
        ]
        return map_items(lambda job: job(), jobs, self._thread_count)[0]

    def get_fold_model(self, fold: int) -> BoostedTrees:
        if (fold := fold % MAX_FOLDS) not in self._fold_models:
            self._fold_models[fold] = self._train_model(fold, self._round_count, self._learning_rate)
        return self._fold_models[fold]

    def _train_model(self, held_out_fold: int | None, round_count: int, learning_rate: float) -> BoostedTrees:
        boosting = self._trainer.boost_trees(held_out_fold, round_count, learning_rate)
        return self._trainer.build_model(boosting, round_count)


def fit_boosted_trees[Rows: FeatureRows](
    problem: PartProblem[Rows],
    category_counts: np.ndarray,
    cycles: tuple[Cycle, ...],
    screening: ColumnScreening,
    additive: CrossFitted[AdditiveModel] | None,
) -> list[CrossFittedTrees]:
    """Return the trees, or nothing where they are not worth their cost."""
    numbers, targets, folds = problem.features.numbers, problem.targets, problem.folds % MAX_FOLDS
    columns = np.sort(np.argsort(-screening.z_scores, kind="stable")[:MAX_COLUMNS])
    if additive is None or not _is_suitable(targets, folds, len(columns) + len(cycles)):
        return []
    try:
        load_library()
    except OSError as error:
        log_warning(
            f"Fitting without boosted trees, which may be less accurate, since LightGBM cannot be loaded "
            f"({error}). It needs OpenMP: `apt install libgomp1` on Debian, `brew install libomp` on macOS."
        )
        return []
    trainer = _Trainer(
        numbers,
        targets.weights / targets.weights.mean(),
        folds,
        define_objective(targets, problem.link_name),
        columns[category_counts[columns] <= MAX_RAW_CATEGORIES],
        CycleArrays.from_cycles(cycles),
        select_keys(numbers, category_counts, columns, _compute_residuals(problem, additive)),
    )
    validation_folds = sorted({fold % MAX_FOLDS for fold in list_validation_folds(problem.folds)})
    return [CrossFittedTrees(trainer, validation_folds, problem.thread_count)]


def _is_suitable(targets: WeightedTargets, folds: np.ndarray, input_count: int) -> bool:
    """One input needs no trees. Each class needs its own, and neighbors do better with many classes."""
    min_training_rows = len(folds) - np.bincount(folds).max()
    if len(folds) < MIN_ROWS or min_training_rows < MIN_ROWS // 2 or input_count < 2:
        return False
    if not targets.class_count:
        return targets.values.shape[1] == 1
    return targets.class_count <= min(MAX_CLASSES, MAX_CLASS_INPUTS // input_count)


def _select_round_count(fold_losses: list[list[float]]) -> int:
    """Minimize the total loss. A fold that has stopped keeps its last trees, and so its last loss."""
    check_count = max(map(len, fold_losses))
    totals = sum(np.pad(losses, (0, check_count - len(losses)), "edge") for losses in fold_losses)
    return CHECK_INTERVAL * (int(np.argmin(totals)) + 1)


def _compute_residuals[Rows: FeatureRows](
    problem: PartProblem[Rows], additive: CrossFitted[AdditiveModel]
) -> np.ndarray:
    """Return the additive model's standardized out-of-fold errors. Of classes, the first row's is used."""
    rows = np.arange(min(len(problem.folds), MAX_TESTED_ROWS))
    targets, link = problem.targets.take_rows(rows), additive.full_model.link
    scores = compute_out_of_fold_scores(additive, problem.features.numbers, rows, problem.folds[rows])
    if targets.class_count:
        label = targets.values[0]
        return (targets.values == label) - link.predict_targets(scores)[:, label]
    transformed = targets._replace(values=link.transform_targets(targets.values))
    return ((transformed.values - scores) / transformed.compute_std())[:, 0]
