"""Forward selection of the columns under which rows best predict each other."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nearkin.columns import Schema, Target, Task, list_kinds
from nearkin.data import ColumnLike, Table, ingest_column
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.log import log_info
from nearkin.prepare.column_distances import ColumnDistances, sample_rows_by_content
from nearkin.prepare.steps.base import OutputColumns, Step
from nearkin.progress import track_progress
from nearkin.validation.leave_one_out import score_distance_matrix

MAX_ROWS, MAX_QUERIES = 1500, 750
MAX_DEFAULT_NEIGHBORS = 15
SHORTLIST_SIZE = 16  # After the first round, only the columns with the largest recent gains are rescored.
MIN_GAIN = 0.003
MIN_INFORMATIVE_SCORE = 0.05  # If no column reaches it alone, pairs are scored.
MAX_PAIRED_PARTS = 32


@dataclass(eq=False, repr=False)
class Select(Step[dict[str, float]]):
    """Keep the columns that best predict `y`, adding one at a time by leave-one-out score.

    The vote is among up to 1,500 rows. If no column helps alone, selection starts from the best pair among
    up to 32 columns.

    The score is R² for numbers, and the Brier skill score for classes. It guided the selection, so it is
    optimistic. For an unbiased score, evaluate a model with `prepare=[Select()]`.

    Parameters
    ----------
    count : int, optional
        The number of columns to keep. By default, selection stops when no column improves the score.
    n_neighbors : int, optional
        The number of rows that vote. By default, the square root of the row count, up to 15.
    task : {"classification", "regression"}, optional
        By default, the values of `y` decide.
    on, columns
        See `Step`.

    Attributes
    ----------
    scores_ : dict
        The selected columns in order of selection, each with the score after adding it.

    Examples
    --------
    >>> table = {"noise": [1.5, 0.5, 0.2, 1.1] * 5, "size": [row / 2 for row in range(20)]}
    >>> Select().fit_transform(table, ["small"] * 10 + ["large"] * 10).columns
    ['size']
    """

    default_kinds, output_kind = tuple(kind.name for kind in list_kinds() if not kind.is_ignored), None
    changes_values = False
    count: int | None = None
    n_neighbors: int | None = None
    task: Task | None = None

    @property
    def scores_(self) -> dict[str, float]:
        return self.fitted_state_

    def _fit_state(self, schema: Schema, table: Table, y: ColumnLike | None) -> dict[str, float]:
        y = None if y is None else ingest_column(y)
        if y is None or len(y) != len(table):
            raise InputError(
                f"Select needs a target for each row; got {0 if y is None else len(y):,} for "
                f"{format_count(len(table), 'row')}. Give --target (in Python, y)."
            )
        schema, target = Schema(schema.used_columns), Target.infer(y, self.task)
        values, is_classification = target.encode_values(y), target.task == "classification"
        if not (is_labeled := ~np.isnan(values)).all():
            table, values = table.select_rows(is_labeled), values[is_labeled]
        rows = sample_rows_by_content(
            schema, table, MAX_ROWS, targets=values, is_classification=is_classification
        )
        values, default_k = values[rows], min(MAX_DEFAULT_NEIGHBORS, round(len(rows) ** 0.5))
        k = default_k if self.n_neighbors is None else self._check_integer("n_neighbors")
        if len(rows) <= k or np.ptp(values) == 0:
            raise InputError(
                f"Select needs more rows than neighbors, and targets that differ; got "
                f"{format_count(len(rows), 'row')}, n_neighbors={k} and "
                f"{format_count(len(np.unique(values)), 'distinct target')}. Add rows."
            )
        if is_classification:
            outputs = values[:, None] == np.unique(values)
        else:
            outputs = (values[:, None] - values.mean()) / np.ptp(values)
        distances = ColumnDistances(schema, table.select_rows(rows), MAX_QUERIES)
        max_count = None if self.count is None else self._check_integer("count")
        scores = _select_forward(distances, outputs.astype(np.float32), k, max_count)
        column_text = format_count(table.column_count, "column")
        log_info(f"Kept {len(scores):,} of {column_text}: {format_list(scores, max_count=20)}.")
        return scores

    def _compute_outputs(self, schema: Schema, table: Table, state: dict[str, float]) -> OutputColumns:
        return {name: [table.get_column(name).values] for name in state}


def _select_forward(
    distances: ColumnDistances, outputs: np.ndarray, k: int, max_count: int | None
) -> dict[str, float]:
    # Equal gains go to the earlier part, so the parts are ordered by content. Names only order duplicates.
    parts = sorted(
        range(len(distances.parts)),
        key=lambda part: (round(float(distances.compute_part(part).mean()), 4), distances.parts[part]),
    )
    gains = dict.fromkeys(parts, np.inf)
    scores: dict[str, float] = {}
    selected_distances, score, rescores_all = np.zeros((), np.float32), 0.0, True
    with track_progress("Choosing columns") as advance:
        while gains and len(scores) < (max_count or np.inf):
            candidates = sorted(gains, key=gains.__getitem__, reverse=True)[
                : None if rescores_all else SHORTLIST_SIZE
            ]
            for part in candidates:
                gains[part] = (
                    score_distance_matrix(distances.compute_part(part) + selected_distances, outputs, k)
                    - score
                )
                advance(1)
            best = max(candidates, key=gains.__getitem__)
            is_uninformative = not scores and max_count != 1 and gains[best] < MIN_INFORMATIVE_SCORE
            if is_uninformative and (pair := _find_informative_pair(distances, candidates, outputs, k)):
                best, gains[pair[1]] = pair[0], np.inf  # The next round's shortlist starts with the other.
            if scores and max_count is None and gains[best] < MIN_GAIN:
                if len(candidates) == len(gains):
                    break
                rescores_all = True  # A column that was useless alone may help now.
                continue
            selected_distances = distances.compute_part(best) + selected_distances
            score, rescores_all = score + gains.pop(best), False
            scores |= dict.fromkeys(distances.parts[best], score)
    return scores


def _find_informative_pair(
    distances: ColumnDistances, parts: list[int], outputs: np.ndarray, k: int
) -> tuple[int, int] | None:
    """Return the best pair of `parts`, if it predicts `outputs`, as the inputs of an exclusive or do."""
    squares = {part: distances.compute_part(part) for part in parts[:MAX_PAIRED_PARTS]}
    scores = {
        (first, second): score_distance_matrix(squares[first] + squares[second], outputs, k)
        for first, second in combinations(squares, 2)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best is not None and scores[best] >= MIN_INFORMATIVE_SCORE else None
